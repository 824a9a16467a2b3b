//! What scripts written for `fleet apply` pass to `apply`, beyond the flags that stand in for a GitRepo.

use std::path::PathBuf;

use clap::{Arg, ArgAction, Args};

use crate::api::Reason;
use crate::api::keys::LOCAL_NAMESPACE;
use crate::cli::output;
use crate::error_handling::{Failure, Result};

#[derive(Debug, Args)]
#[command(next_help_heading = "As in fleet apply")]
pub(crate) struct FleetFlags {
    /// Say on standard error which Bundles were found, and where they go
    #[arg(long)]
    debug: bool,
    #[arg(long, hide = true)]
    debug_level: Option<i64>,
    #[arg(short, long, hide = true)]
    file: Option<PathBuf>,
    /// Bundles are made one at a time, which is within any limit.
    #[arg(long, hide = true, allow_negative_numbers = true)]
    bundle_creation_max_concurrency: Option<i64>,
    #[arg(long, hide = true)]
    imagescan_enabled: bool,
}

impl FleetFlags {
    /// Refuses what cannot be done, and warns of what has no effect.
    pub(crate) fn check(&self) -> Result<()> {
        // Fleet takes the flag, and then fails on any file.
        if self.file.is_some() {
            let message = "--file is not supported; name an options file with --bundle-file, \
                           or store a finished Bundle with kubectl apply";
            return Err(Failure::new(Reason::Unsupported, message));
        }
        if self.debug && self.debug_level.is_some_and(|level| level > 0) {
            output::print_warning("--debug-level has no effect: there is one level of detail");
        }
        if self.imagescan_enabled {
            output::print_warning("--imagescan-enabled has no effect: a folder with imageScans is Unsupported");
        }
        if variable("FLEET_JSON_OUTPUT").is_some_and(|value| parse_bool(&value) == Ok(true)) {
            output::print_warning("FLEET_JSON_OUTPUT has no effect: failures are printed as text");
        }
        Ok(())
    }

    pub(crate) fn debug(&self, text: &str) {
        if self.debug {
            output::print_note(&format!("debug: {text}"));
        }
    }
}

/// Lets a switch take a value, as Go's do: `--paused=true`.
pub(crate) fn with_optional_value(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
    arg.value_parser(parse_bool).default_value("false").default_missing_value("true").hide_default_value(true)
}

fn parse_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("write it as true or false"),
    }
}

/// An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Fleet cannot tell `-n fleet-local` from no flag, so `NAMESPACE` overrides that too. Doing otherwise would move
/// a script's Bundles.
pub(crate) fn namespace(flag: Option<&str>) -> String {
    match (flag.filter(|name| !name.is_empty()), variable("NAMESPACE")) {
        (Some(LOCAL_NAMESPACE), Some(name)) if name != LOCAL_NAMESPACE => {
            output::print_warning(&format!("NAMESPACE={name} overrides -n {LOCAL_NAMESPACE}, as in fleet apply"));
            name
        }
        (Some(name), _) => name.into(),
        (None, name) => name.unwrap_or_else(|| LOCAL_NAMESPACE.into()),
    }
}

/// How many times to run, while another writer gets in the way.
pub(crate) fn attempts() -> usize {
    let Some(text) = variable("FLEET_APPLY_CONFLICT_RETRIES") else { return 1 };
    text.parse().unwrap_or_else(|_| {
        output::print_warning(&format!("FLEET_APPLY_CONFLICT_RETRIES is {text:?}, which is no count; trying once"));
        1
    })
}
