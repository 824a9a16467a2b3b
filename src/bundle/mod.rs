//! Turns a file tree into Bundles.

pub mod content;
pub mod values;
