use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::cron::{Overlap, Schedule, ScheduleInfo};

/// Every schedule.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Schedules {
    /// By name.
    pub schedules: Vec<ScheduleInfo>,
}
