//! Running the gate: it decides in the transaction that changes its jobs, and what it releases is published after.

pub mod answers;
mod clock;
mod crowding;
mod deciding;
mod keeper;
mod releases;
mod slots;

pub use clock::keep_time;
pub use deciding::{Decided, decide, rules};
pub use keeper::Keeper;
pub use releases::repeat_releases;
