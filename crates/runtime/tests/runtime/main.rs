//! Configuration and probes. Signals, exit statuses and export are tested with the worker's binary.
#![allow(clippy::unwrap_used)]

mod config;
mod documentation;
mod ops;
