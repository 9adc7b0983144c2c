//! What users do to jobs: submit, cancel, signal, hasten and replay them.

mod admission;
mod control;
mod crowding;
mod fingerprint;
mod keyed;
mod keys;
mod outbox;
mod replay;
mod submitter;
mod workflows;

pub use admission::Admission;
pub use control::Control;
pub use crowding::noted_crowding;
pub use keys::Keys;
pub use outbox::Relayed;
pub use replay::Replay;
pub use submitter::{Origin, Submitted, Submitter};
