//! Charts: where they are, which version, and their archives.

pub mod archive;
pub mod version;
