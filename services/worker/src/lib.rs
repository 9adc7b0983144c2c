//! The stock jetjobs worker: built-in, command, resident and HTTP handlers.
