//! What a status says while things go wrong, as Rancher and the command line show it.
