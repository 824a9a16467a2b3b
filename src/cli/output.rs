//! Standard output and error. Colour is dropped under `NO_COLOR` and in a pipe.

use std::io::{ErrorKind, Write};

use anstyle::AnsiColor;

use crate::api::Reason;
use crate::error_handling::{Failure, Result, presentable};

/// Prints text that may hold colours. A reader that has gone, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    written(anstream::stdout().write_all(text.as_bytes()))
}

/// Prints data byte for byte.
pub fn print_data(text: &str) -> Result<()> {
    written(std::io::stdout().write_all(text.as_bytes()))
}

/// Prints YAML documents.
pub fn print_documents(documents: &[serde_json::Value]) -> Result<()> {
    documents.iter().try_for_each(|document| print_data(&format!("---\n{}", crate::yaml::to_string(document))))
}

pub fn print_failure(failure: &Failure) {
    let style = AnsiColor::Red.on_default().bold();
    // With standard error gone, there is nowhere left to complain.
    let _ = writeln!(anstream::stderr(), "{style}error{style:#}[{}]: {failure}", failure.reason);
}

pub fn print_warning(text: &str) {
    let style = AnsiColor::Yellow.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{style}warning{style:#}: {}", presentable(text));
}

fn written(result: std::io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(Reason::StorageUnavailable, format!("cannot write to standard output: {error}")))
        }
        Ok(()) | Err(_) => Ok(()),
    }
}
