//! What the collector does for held jobs besides deciding: keeping their time, counting them and answering for them.

pub mod answers;
mod clock;
pub mod crowding;

pub use clock::keep_time;
