//! Is any copy of a job left?

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use uuid::Uuid;

use crate::{
    Result,
    model::{
        names::Names,
        time,
        wire::{Job, Message},
    },
    topology::{Connection, Stream},
};

const PAGE: usize = 1000;
/// By how much the clocks of a cluster's servers may differ.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Looks for jobs in the streams through which they travel.
pub struct Copies {
    inbox: Stream,
    schedule: Stream,
    names: Arc<Names>,
}

impl Copies {
    /// The copies in a pipeline.
    pub fn new(connection: &Connection) -> Self {
        Self {
            inbox: connection.inbox(),
            schedule: connection.schedule(),
            names: Arc::clone(connection.names()),
        }
    }

    /// Whether a copy of job `id` may be left, given that none entered `queue` after `written_until`.
    ///
    /// It is quick, and errs towards yes. It looks in the order in which a copy travels, so that none slips past.
    pub async fn may_remain(&self, id: Uuid, queue: &str, written_until: i64) -> Result<bool> {
        for subject in [self.names.waiting(&format!("{id}.*")), self.names.due()] {
            if self.schedule.next(&subject, 1).await?.is_some() {
                return Ok(true);
            }
        }
        let oldest = self.inbox.next(&self.names.queue(queue), 1).await?;
        Ok(oldest.is_some_and(|oldest| oldest.stored_at() <= written_until))
    }

    /// Those of `jobs` that no later copy follows. None was stored before `since`, by the broker's clock.
    ///
    /// It reads their queues to the end, so it is for the few jobs that a crash has left in doubt.
    pub async fn without_successor<'a>(&self, jobs: Vec<&'a Job>, since: i64) -> Result<Vec<&'a Job>> {
        let queues = BTreeSet::from_iter(jobs.iter().map(|job| self.names.queue(&job.queue)));
        let waiting = jobs.iter().map(|job| self.names.waiting(&format!("{}.*", job.uuid())));
        let places = queues.into_iter().map(|queue| (&self.inbox, queue));
        let places: Vec<_> =
            places.chain(waiting.chain([self.names.due()]).map(|it| (&self.schedule, it))).collect();

        let since = time::timestamp(since - time::after(0, CLOCK_SKEW)).unwrap_or_default();
        let mut latest: HashMap<Bytes, (u32, u32)> =
            jobs.iter().map(|job| (job.id.clone(), (0, 0))).collect();
        for (stream, filter) in places {
            let mut page = Vec::from_iter(stream.first_since(&filter, since).await?);
            while let Some(last) = page.last().map(|last| last.sequence) {
                for copy in page.into_iter().filter_map(|message| Job::decode(message.payload).ok()) {
                    if let Some(latest) = latest.get_mut(&copy.id) {
                        *latest = (copy.replay, copy.step).max(*latest);
                    }
                }
                page = stream.scan_to_end(&filter, last + 1, PAGE).await?;
            }
        }
        Ok(jobs.into_iter().filter(|job| latest[&job.id] <= (job.replay, job.step)).collect())
    }
}
