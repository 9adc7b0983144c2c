//! What every service keeps a current copy of: the queues' settings, and the cancellations.

mod cancellations;
mod settings;

pub use cancellations::Cancellations;
pub use settings::{Queue, Queues, Settings};
