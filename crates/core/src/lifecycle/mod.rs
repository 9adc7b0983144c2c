//! The rules of a job's life, as pure functions: [`decide`] and [`leftover()`] for workers, [`apply`] for the
//! store, [`held`] between the store and the gate, [`workflow`] for graphs of jobs, and [`next`] for whoever moves a job.

pub mod held;
mod history;
mod leftover;
mod loss;
pub mod next;
mod record;
pub mod steps;
mod verdict;
pub mod workflow;

pub use history::{MAX_RUNS, merge_runs};
pub use leftover::{Leftover, is_overtaken, is_spent, is_untouched, leftover, outline};
pub use loss::{lose, lose_forgotten, recall, replace};
pub use record::apply;
pub use verdict::{Ending, Retry, Verdict, decide, is_last_attempt, is_suspect, last_attempt, timeout};
