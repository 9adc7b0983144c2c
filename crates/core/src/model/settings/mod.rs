//! Settings as users write them, in files and in JSON.

mod backoff;
mod batch;
mod debounce;
mod limits;
mod queue;
mod units;

pub use backoff::Backoff;
pub use batch::Batch;
pub use debounce::Debounce;
pub use limits::{Limits, Room};
pub use queue::{OnDead, Policy, QueueRecord, QueueSettings, check_concurrency};
pub(crate) use queue::{check_max_attempts, check_timeout};
pub use units::{ByteSize, Period, Rate};
