//! The stock jetjobs worker.

use std::process::ExitCode;

fn main() -> ExitCode {
    jetjobs_runtime::main("jetjobs-worker", jetjobs_worker::run)
}
