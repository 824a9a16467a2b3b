//! Encrypted files and signed commits.

mod agents;
mod commands;
mod decrypting;
mod guide;
mod planted;
mod quoting;
mod signatures;
