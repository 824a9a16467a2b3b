//! Standard output and error. Colour is dropped under `NO_COLOR` and in a pipe.

use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use clap::ValueEnum;

use crate::api::Reason;
use crate::error_handling::{Failure, Result, presentable};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BUSY: Style = AnsiColor::Blue.on_default();
pub const BOLD: Style = Style::new().bold();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Text from a cluster or a file, as one line that cannot steer the terminal.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub fn styled(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{}{style:#}", plain(&text.to_string()))
}

/// `1 cluster`, `2 clusters`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    print_data(&format!("{value:#}\n"))
}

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
    print_data(&as_documents(documents))
}

pub fn as_documents(documents: &[serde_json::Value]) -> String {
    documents.iter().map(|document| format!("---\n{}", crate::yaml::to_string(document))).collect()
}

/// A line of progress, which stays out of the data on standard output.
pub fn print_note(text: &str) {
    let _ = writeln!(anstream::stderr(), "{}", plain(text));
}

pub fn print_failure(failure: &Failure) {
    let style = BAD.bold();
    // With standard error gone, there is nowhere left to complain.
    let _ = writeln!(anstream::stderr(), "{style}error{style:#}[{}]: {failure}", failure.reason);
}

pub fn print_warning(text: &str) {
    let style = DOUBTFUL.bold();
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
