//! The pipeline as separate processes, under faults. The harness is described in `src/lib.rs`.
#![allow(clippy::unwrap_used)]

mod flow;
mod control;
mod cron;
mod sdk;
mod traces;
