//! The rules of a job's life, as pure functions: [`decide`] for workers, [`apply`] for the store.

mod record;
mod verdict;

pub use record::{MAX_RUNS, apply};
pub use verdict::{Ending, MAX_TRIALS, Retry, Verdict, decide, is_suspect, timeout};
