//! Plain data: the wire format, names and settings, what users submit and what they see.

pub mod info;
pub mod names;
mod nats;
pub mod settings;
mod submission;
pub mod time;
pub mod wire;

pub use nats::Nats;
pub use submission::{Start, Submission};
