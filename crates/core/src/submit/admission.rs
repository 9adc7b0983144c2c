//! The bounds that no stream can enforce without evicting, checked before a job is let in.

use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::settings::Limits;
use crate::model::wire::Job;
use crate::topology::{Connection, Stream};
use crate::{Error, Result};

/// How long one look at the streams serves. Other submitters can overshoot a bound by this much work.
const FRESH: Duration = Duration::from_secs(1);

pub(super) struct Admission {
    /// The schedule, the dead letters and the events; then the others that count towards storage.
    streams: [Stream; 5],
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

impl Admission {
    pub(super) fn new(connection: &Connection) -> Self {
        let bodies = connection.objects().stream;
        let streams =
            [connection.schedule(), connection.dlq(), connection.results(), connection.inbox(), bodies];
        Self { streams, levels: Mutex::default(), measuring: tokio::sync::Mutex::default() }
    }

    pub(super) async fn admit(&self, job: &Job, limits: &Limits) -> Result<()> {
        match self.admit_by_last_look(job, limits) {
            Some(answer) => answer,
            None => Box::pin(self.look_and_admit(job, limits)).await,
        }
    }

    async fn look_and_admit(&self, job: &Job, limits: &Limits) -> Result<()> {
        let _turn = self.measuring.lock().await;
        loop {
            if let Some(answer) = self.admit_by_last_look(job, limits) {
                return answer;
            }
            let levels = self.measure().await;
            let life = if levels.is_ok() { FRESH } else { FRESH / 10 };
            *self.levels.lock() = Some((Instant::now() + life, levels));
        }
    }

    fn admit_by_last_look(&self, job: &Job, limits: &Limits) -> Option<Result<()>> {
        let mut levels = self.levels.lock();
        let (_, levels) = levels.as_mut().filter(|(until, _)| Instant::now() < *until)?;
        Some(match levels {
            Ok(levels) => levels.take(job, limits),
            Err(error) => Err(error.clone()),
        })
    }

    async fn measure(&self) -> Result<Levels> {
        let infos = try_join_all(self.streams.iter().map(Stream::info)).await?;
        let [scheduled, dead, results] = std::array::from_fn(|index| infos[index].state.messages);
        Ok(Levels { scheduled, dead, results, bytes: infos.iter().map(|info| info.state.bytes).sum() })
    }
}

impl Levels {
    fn take(&mut self, job: &Job, limits: &Limits) -> Result<()> {
        let is_delayed = job.must_wait();
        let bytes = self.bytes + job.payload_size();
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
