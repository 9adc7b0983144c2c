use jetjobs_core::Result;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use super::require;

/// The `[log]` section.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Log {
    /// A level, or a filter such as `warn,jetjobs=debug`. `RUST_LOG` wins over it.
    pub level: String,
    /// How lines are written.
    pub format: LogFormat,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// For people.
    Text,
    /// One flat JSON object a line.
    Json,
}

impl Default for Log {
    fn default() -> Self {
        Self { level: "info".to_owned(), format: LogFormat::Text }
    }
}

impl Log {
    pub(super) fn check(&self) -> Result<()> {
        // The filter would take a misspelt level for a module's name, and log nothing.
        let has_level =
            |part: &str| part.rsplit('=').next().is_some_and(|level| level.parse::<LevelFilter>().is_ok());
        let is_filter = !self.level.is_empty() && EnvFilter::builder().parse(&self.level).is_ok();
        require(
            "level",
            is_filter && self.level.split(',').all(has_level),
            "expected off, error, warn, info, debug or trace, or a filter such as warn,jetjobs=debug",
        )
    }
}
