//! Real servers on loopback for the end-to-end tests, the demo and the benchmark.
