//! JetStream, as the pipeline uses it. Nothing here knows what a job is.
//!
//! These are plain requests on an async-nats connection. Its JetStream layer folds together errors
//! that the pipeline must tell apart, and prefetches messages whose leases are already running.

mod bucket;
mod connection;
mod mirror;
mod nats;
mod publish;
mod pull;
mod retry;
mod streams;

pub use bucket::Bucket;
pub use connection::{Broker, BrokerError, code};
pub(crate) use mirror::{Mirrored, mirror};
pub use nats::Nats;
pub use publish::Confirmation;
pub use pull::{Delivery, Pull, Puller, Receipt};
pub use retry::Pause;
pub(crate) use streams::absent_on;
pub use streams::{ConsumerInfo, Position, Stored, StreamInfo, StreamState};
