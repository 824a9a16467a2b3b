//! A script named `helm` that notes each call and then becomes the real one.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{folder_with, tool};

pub struct CountingHelm {
    /// A value for `PATH` that finds it first.
    pub path: String,
    calls: PathBuf,
}

impl CountingHelm {
    pub async fn new() -> Result<Self> {
        let found = tool("sh").args(["-c", r#"command -v helm && echo "$PATH""#]).stdout().await?;
        let (real, path) = found.trim().split_once('\n').context("helm is not on PATH")?;
        let folder = folder_with([("calls", "")])?;
        let (script, calls) = (folder.join("helm"), folder.join("calls"));
        std::fs::write(&script, format!("#!/bin/sh\necho \"$1\" >>'{}'\nexec '{real}' \"$@\"\n", calls.display()))?;
        std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
        Ok(Self { path: format!("{}:{path}", folder.display()), calls })
    }

    pub fn renders(&self) -> Result<usize> {
        Ok(std::fs::read_to_string(&self.calls)?.lines().filter(|subcommand| *subcommand != "version").count())
    }
}
