//! The offline commands, and the connection to the cluster.
