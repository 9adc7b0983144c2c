//! The rules of a job's life, as pure functions: [`decide`] and [`leftover()`] for workers, [`apply`] for the
//! store, and [`next`] for whoever moves a job.

mod leftover;
pub mod next;
mod record;
mod verdict;

pub use leftover::{Leftover, is_spent, leftover, outline};
pub use record::{MAX_RUNS, apply};
pub use verdict::{Ending, Retry, Verdict, decide, is_suspect, timeout};
