//! The stock worker's handlers, with real processes, endpoints and a broker.
#![allow(clippy::unwrap_used)]

mod builtin;
mod command;
mod http;
mod python;
mod resident;
mod rig;
mod service;
mod telemetry;
