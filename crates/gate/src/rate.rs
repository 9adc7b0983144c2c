use serde::{Deserialize, Serialize};

use crate::{MILLISECOND, Time};

/// A worker reports a start within 250 ms, and the gate hears of it soon after.
const HEARD_WITHIN: Time = 350 * MILLISECOND;

/// So many starts in so much time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub starts: u32,
    pub per: Time,
}

impl Rate {
    pub fn interval(self) -> Time {
        (self.per / Time::from(self.starts.max(1))).max(1)
    }

    /// How many jobs must be sent and not heard of to keep this rate up. Any more could only start in a rush.
    pub(crate) fn most_sent(self) -> i64 {
        HEARD_WITHIN / self.interval() + 1
    }
}
