//! Reading and waiting: what is asked of collectors and workers, and their side of it.

mod desk;
mod ended;
mod queries;
mod roster;
mod spent;

pub use desk::Desk;
pub use ended::Announcer;
pub use queries::Queries;
pub use roster::{Roster, RunningJob, WorkerInfo};
pub use spent::SpentCheck;
