//! A whole pipeline in this process: `jetjobs demo`, `dev`, and the broker that they run.

pub mod broker;
pub mod demo;
pub mod dev;
mod stack;
mod tour;

use jetjobs_runtime::config::Log;
use jetjobs_runtime::{Config, Telemetry};

/// Starts logs at `level`, unless the configuration has an opinion.
fn start_telemetry(config: &Config, level: &str) -> anyhow::Result<Telemetry> {
    let mut log = config.log.clone();
    if log.level == Log::default().level {
        log.level = level.to_owned();
    }
    Telemetry::start("jetjobs", &log)
}
