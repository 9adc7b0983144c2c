//! The bounds that no stream can enforce without evicting, checked before a job is let in.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Pipeline;
use crate::{Error, Result, settings::Limits, wire::Job};

/// How long one look at the streams serves. Other submitters can overshoot a bound by this much work.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Admission {
    /// A failure is kept too, so that a crowd of submits does not queue up to time out in turn.
    levels: Mutex<Option<(Instant, Result<Levels>)>>,
    measuring: tokio::sync::Mutex<()>,
}

struct Levels {
    scheduled: u64,
    dead: u64,
    results: u64,
    bytes: u64,
}

impl Pipeline {
    pub(super) async fn admit(&self, job: &Job) -> Result<()> {
        match self.admit_by_last_look(job) {
            Some(answer) => answer,
            None => Box::pin(self.look_and_admit(job)).await,
        }
    }

    async fn look_and_admit(&self, job: &Job) -> Result<()> {
        let _turn = self.0.admission.measuring.lock().await;
        loop {
            if let Some(answer) = self.admit_by_last_look(job) {
                return answer;
            }
            let levels = self.measure().await;
            let life = if levels.is_ok() { FRESH } else { FRESH / 10 };
            *self.0.admission.levels.lock() = Some((Instant::now() + life, levels));
        }
    }

    fn admit_by_last_look(&self, job: &Job) -> Option<Result<()>> {
        let mut levels = self.0.admission.levels.lock();
        let (_, levels) = levels.as_mut().filter(|(until, _)| Instant::now() < *until)?;
        Some(match levels {
            Ok(levels) => levels.take(job, &self.settings().borrow().limits),
            Err(error) => Err(error.clone()),
        })
    }

    async fn measure(&self) -> Result<Levels> {
        let names = self.names();
        let state = async |stream: &str| self.broker().stream_info(stream).await.map(|info| info.state);
        let bodies = self.bodies_stream();
        let (inbox, schedule, results, dlq, bodies) = tokio::try_join!(
            state(&names.inbox),
            state(&names.schedule),
            state(&names.results),
            state(&names.dlq),
            state(&bodies),
        )?;
        Ok(Levels {
            scheduled: schedule.messages,
            dead: dlq.messages,
            results: results.messages,
            bytes: [inbox, schedule, results, dlq, bodies].iter().map(|state| state.bytes).sum(),
        })
    }
}

impl Levels {
    fn take(&mut self, job: &Job, limits: &Limits) -> Result<()> {
        let is_delayed = job.must_wait();
        let bytes = self.bytes + job.payload.as_ref().map_or(0, |payload| payload.size());
        let problem = if self.results >= limits.results {
            format!("the collector is {} batches behind (limits.results)", self.results)
        } else if self.dead >= limits.dead {
            format!("there are {} dead letters (limits.dead): replay or purge some", self.dead)
        } else if is_delayed && self.scheduled >= limits.scheduled {
            format!("{} jobs are waiting for their time (limits.scheduled)", self.scheduled)
        } else if bytes > limits.storage.0 {
            format!("the pipeline's streams would hold more than {} (limits.storage)", limits.storage)
        } else {
            self.scheduled += u64::from(is_delayed);
            self.bytes = bytes;
            return Ok(());
        };
        Err(Error::Full(problem))
    }
}
