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

use crate::exit::{Misuse, exit_code};
use crate::terminal;

/// Diagnosis and repair of any JetStream consumer.
#[derive(clap::Subcommand)]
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
    pub async fn run(self, json: bool) -> anyhow::Result<ExitCode> {
        match self {
            Self::Doctor(args) => args.run(json).await,
            Self::Rescue(args) => args.run(json).await,
            Self::Guard(args) => args.run(json).await,
            Self::Rewind(args) => args.run(json).await,
        }
    }
}

/// Watching is for minutes. The limit keeps a slip such as `10h` for `10s` from hanging a check.
fn watch_time(text: &str) -> Result<std::time::Duration, String> {
    let duration =
        text.parse::<jetjobs_core::model::settings::Period>().map_err(|error| error.to_string())?.0;
    if duration > std::time::Duration::from_hours(2) { Err("at most 2h".to_owned()) } else { Ok(duration) }
}
