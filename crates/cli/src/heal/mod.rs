//! The commands that talk straight to a NATS server, about any JetStream stream. They need no pipeline.

mod connection;
mod context;
pub mod dlq;
mod doctor;
mod guard;
mod moves;
mod rescue;
mod rewind;

use std::process::ExitCode;

pub use connection::Connection;
use jetjobs_doctor::Error;

use crate::{
    exit::{Misuse, exit_code},
    terminal,
};

/// Diagnosis and repair of any JetStream consumer.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Find what is wrong with any JetStream stream or consumer. Only reads
    Doctor(doctor::Args),
    /// List the messages that a consumer gave up on, and replay or dead-letter them while it runs
    Rescue(rescue::Args),
    /// Stay up, and dead-letter whatever a consumer gives up on
    Guard(guard::Args),
    /// Have a durable consumer read retained history again
    Rewind(rewind::Args),
}

impl Command {
    /// Runs the command. It reports its own failures, so that each gets the right exit code.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        conclude(match self {
            Self::Doctor(args) => args.run().await,
            Self::Rescue(args) => args.run().await,
            Self::Guard(args) => args.run().await,
            Self::Rewind(args) => args.run().await,
        })
    }
}

fn conclude(result: anyhow::Result<ExitCode>) -> anyhow::Result<ExitCode> {
    result.or_else(|error| {
        terminal::say(format!("error: {error:#}"));
        let misuse = error.is::<Misuse>()
            || matches!(error.downcast_ref(), Some(Error::InvalidName(_) | Error::NotFound(_)));
        Ok(ExitCode::from(if misuse { 2 } else { 1 }))
    })
}

/// Watching is for minutes. The limit keeps a slip such as `10h` for `10s` from hanging a check.
fn watch_time(text: &str) -> Result<std::time::Duration, String> {
    let duration = text.parse::<jetjobs_core::settings::Period>().map_err(|error| error.to_string())?.0;
    if duration > std::time::Duration::from_hours(2) { Err("at most 2h".to_owned()) } else { Ok(duration) }
}
