//! The rules of a job's life, as pure functions: [`decide`] for workers, [`apply`] for the store, and
//! [`next`] for whoever moves a job.

pub mod next;
mod record;
mod verdict;

pub use record::{MAX_RUNS, apply, is_spent};
pub use verdict::{Ending, Retry, Verdict, decide, is_suspect, timeout};
