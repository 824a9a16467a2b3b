//! One slow or greedy source holds up no other.
