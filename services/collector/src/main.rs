//! The collector as a service of its own.

use std::process::ExitCode;

fn main() -> ExitCode {
    jetjobs_runtime::main("jetjobs-collector", jetjobs_collector::run)
}
