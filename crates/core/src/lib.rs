//! What every part of jetjobs shares: the wire format, the lifecycle rules, the topology, and the
//! steps that move a job from one stream to the next.
//!
//! Applications use the `jetjobs` crate. This one is its engine, and only what that crate
//! re-exports is a stable interface.

pub mod broker;
pub mod crash;
mod error;
pub mod info;
pub mod lifecycle;
pub mod names;
pub mod pipeline;
pub mod settings;
mod submission;
pub mod time;
pub mod trace;
pub mod wire;

pub use error::{Error, Result};
pub use pipeline::Pipeline;
pub use submission::{Start, Submission};
