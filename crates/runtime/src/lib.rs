//! What every jetjobs service needs around its work: configuration, logs, traces, metrics, health
//! probes and an ordered shutdown.
//!
//! ```no_run
//! use jetjobs_runtime::Config;
//! use tokio_util::sync::CancellationToken;
//!
//! async fn run(_config: Config, shutdown: CancellationToken) -> anyhow::Result<()> {
//!     shutdown.cancelled().await;
//!     Ok(())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     jetjobs_runtime::main("my-service", run)
//! }
//! ```

pub mod config;
mod health;
mod loopback;
pub mod ops;
mod service;
mod signals;
mod telemetry;

pub use config::{Config, ConfigError, Secret};
pub use health::Health;
pub use loopback::{is_loopback, reachable};
pub use service::{STOPPING_MARGIN, Service, main, main_with_args};
pub use signals::shutdown_on_signal;
pub use telemetry::Telemetry;
