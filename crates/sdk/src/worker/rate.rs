//! A queue's rate across all workers: they book starts on one shared timetable.

use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::model::settings::Rate;
use jetjobs_core::model::time;
use jetjobs_core::retry::Pause;
use jetjobs_core::topology::Bucket;

pub(super) struct Rates(pub(super) Bucket);

impl Rates {
    /// Books the next `starts` of `queue`, and says how long it is until they may be used.
    pub(super) async fn book(&self, queue: &str, rate: Rate, starts: u32) -> Result<Duration> {
        let mut pause = Pause::default();
        loop {
            let entry = self.0.get(queue).await?;
            let booked_until = entry.as_ref().and_then(|entry| booked_until(&entry.payload, rate));
            let now = time::now();
            let from = booked_until.unwrap_or(0).max(now);
            let value = format!("{rate} {}", time::after(from, rate.interval().saturating_mul(starts)));
            if self.0.swap(queue, entry.map_or(0, |entry| entry.sequence), value.into()).await?.is_some() {
                return Ok(time::between(time::now(), from));
            }
            pause.wait().await;
        }
    }
}

/// Bookings made at another rate do not count: raising 1/h must not wait out the hour.
fn booked_until(value: &[u8], rate: Rate) -> Option<i64> {
    let (booked_at, until) = str::from_utf8(value).ok()?.split_once(' ')?;
    (booked_at.parse() == Ok(rate)).then(|| until.parse().ok()).flatten()
}
