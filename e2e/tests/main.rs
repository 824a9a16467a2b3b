//! End-to-end tests: the real binary against a real API server and a real git server.
//!
//! They are one program, so that they share those servers.

mod harness;
