//! Structured logs on standard error, redacted line by line.

use std::io::Write;

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

use crate::error_handling::redact;

#[derive(Debug, Args)]
pub struct LogArgs {
    /// The least important level to log: error, warn, info or debug
    #[arg(long, env = "PLIMSOLL_LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,
    #[arg(long, env = "PLIMSOLL_LOG_FORMAT", value_enum, default_value_t = Format::Json)]
    log_format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Json,
    Text,
}

impl LogArgs {
    pub fn start(&self) {
        // Libraries stay silent: their messages quote whole objects, Secrets included.
        let filter = EnvFilter::new(format!("off,plimsoll={}", self.log_level));
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| Redacting);
        match self.log_format {
            Format::Json => logs.json().flatten_event(true).init(),
            Format::Text => logs.with_ansi(false).init(),
        }
        std::panic::set_hook(Box::new(|panic| tracing::error!("a bug: {panic}")));
    }
}

/// Each write is one whole line of the log.
struct Redacting;

impl Write for Redacting {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        std::io::stderr().write_all(redact(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
