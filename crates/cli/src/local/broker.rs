use std::process::ExitCode;

use jetjobs_local_nats::Binary;
use serde_json::json;

use crate::terminal::{self, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fetch nats-server, unless a recent one is installed
    Install,
    /// Print the path of the nats-server that `demo` and `dev` run; NATS_SERVER_BIN overrides it
    Path,
}

impl Command {
    pub async fn run(self, json: bool) -> anyhow::Result<ExitCode> {
        let binary = match self {
            Self::Install => Binary::find().await?,
            Self::Path => Binary::locate().await?,
        };
        let (path, version, source) =
            (binary.path.to_string_lossy(), binary.version.to_string(), binary.source);
        if json {
            terminal::json(&json!({"path": path, "version": version, "source": source.to_string()}))?;
        } else {
            say(format!("nats-server {version}, from {source}"));
            terminal::line(path)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
