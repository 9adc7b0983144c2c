//! The connection to a pipeline, and its streams and consumers by role.
//!
//! A service opens a [`Connection`], makes from it the handles that its work needs, and keeps only those.

mod advisories;
pub mod checks;
mod clock;
mod config;
mod connection;
mod consumers;
mod dial;
mod epoch;
mod replicas;
mod reservations;
mod storage;
mod streams;

pub use advisories::{Advisories, Advisory};
pub use connection::Connection;
pub use consumers::Consumer;
pub use epoch::{Epoch, Epochs};
/// Each of these reaches one stream, bucket, subject or message, or nothing at all.
pub use jetjobs_jetstream::{
    Bucket, Call, Calls, Delivery, Headers, Link, Pull, Puller, Receipt, Stored, Stream, Swaps, Topic, Walk,
    info::{ConsumerInfo, StreamInfo, StreamState},
};
pub use reservations::Bounded;
pub use storage::{Capacity, Usage, stored_room};
pub use streams::{Plan, Streams};
