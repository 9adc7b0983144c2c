//! Exit statuses: 0 is fine, 1 means that a job, row or check failed, and 2 that the call was wrong.

use std::{io, process::ExitCode};

use jetjobs_doctor::Error::{InvalidName, NotFound};

use crate::{api, terminal::say};

/// The call was wrong, as opposed to something having failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(pub String);

pub fn exit_code(fine: bool) -> ExitCode {
    if fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Tells the user about `error`, and gives the status that it calls for.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` has seen enough.
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    format!("error: {error:#}").lines().for_each(say);
    let is_misuse = error.is::<Misuse>()
        || error.is::<jetjobs_runtime::ConfigError>()
        || matches!(error.downcast_ref::<jetjobs_doctor::Error>(), Some(InvalidName(_) | NotFound(_)))
        || error.downcast_ref().is_some_and(api::Error::is_misuse);
    ExitCode::from(if is_misuse { 2 } else { 1 })
}
