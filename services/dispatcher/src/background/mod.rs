//! What the dispatcher does unasked. Every step is safe to take twice, so any number of
//! dispatchers do it side by side with no leader.

mod backstop;
mod cancellations;
mod feeds;
mod forwarder;
mod overdue;
mod sweep;
mod vigil;

pub(crate) use feeds::forward;
pub(crate) use forwarder::Forwarder;
pub(crate) use sweep::sweep;
