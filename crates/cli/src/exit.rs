//! Exit statuses: 0 is fine, 1 means that a job, row or check failed, and 2 that the call was wrong.

use std::process::ExitCode;

/// The call was wrong, as opposed to something having failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(pub String);

pub fn exit_code(fine: bool) -> ExitCode {
    if fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
