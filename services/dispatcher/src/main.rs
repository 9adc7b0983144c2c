//! The `jetjobs-dispatcher` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    jetjobs_runtime::main("jetjobs-dispatcher", jetjobs_dispatcher::run)
}
