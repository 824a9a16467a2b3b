//! The offline commands, and the connection to the cluster.

mod credentials;
mod lint;
mod pull_requests;
mod watches;
