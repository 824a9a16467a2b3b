//! What is applied, and when it counts as healthy.
