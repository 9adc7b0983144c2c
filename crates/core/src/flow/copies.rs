//! Is any copy of a job left?

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use crate::Result;
use crate::model::names::Names;
use crate::model::time;
use crate::model::wire::{Job, Message};
use crate::topology::{Connection, Stream};

const PAGE: usize = 1000;
/// By how much the clocks of a cluster's servers may differ.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// Looks for jobs in the streams through which they travel.
pub struct Copies {
    inbox: Stream,
    schedule: Stream,
    names: Arc<Names>,
}

impl Copies {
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

    /// The ids of those of `jobs` that a later copy follows. None was stored before `since`, by the broker's clock.
    ///
    /// It reads their queues from that time on, so it is for the few jobs that a crash has left in doubt.
    pub async fn with_successor(&self, jobs: &[&Job], since: i64) -> Result<HashSet<Bytes>> {
        let queues = BTreeSet::from_iter(jobs.iter().map(|job| self.names.queue(&job.queue)));
        let waiting = jobs.iter().map(|job| self.names.waiting(&format!("{}.*", job.uuid())));
        let in_schedule = Vec::from_iter(waiting.chain([self.names.due()]));
        let since = time::timestamp(since - time::after(0, CLOCK_SKEW)).unwrap_or_default();
        let (sought, mut found) =
            (HashMap::<_, _>::from_iter(jobs.iter().map(|job| (&job.id, job))), HashSet::new());
        // A resend's second copy follows only its own kind, since it may yet be dropped.
        let follows = |copy: &Job, job: &Job| {
            (copy.replay, copy.step) > (job.replay, job.step) && (job.unclaimed || !copy.unclaimed)
        };
        for (stream, filters) in [(&self.inbox, Vec::from_iter(queues)), (&self.schedule, in_schedule)] {
            let end = stream.info().await?.state.last_seq;
            for filter in filters {
                let mut page = Vec::from_iter(stream.first_since(&filter, since).await?);
                while let Some(last) = page.last().map(|last| last.sequence) {
                    let copies = page.into_iter().filter_map(|message| Job::decode(message.payload).ok());
                    let later =
                        copies.filter(|copy| sought.get(&copy.id).is_some_and(|job| follows(copy, job)));
                    found.extend(later.map(|copy| copy.id));
                    if found.len() == sought.len() {
                        return Ok(found);
                    }
                    page = if last < end {
                        stream.scan_to_end(&filter, last + 1, PAGE).await?
                    } else {
                        Vec::new()
                    };
                }
            }
        }
        Ok(found)
    }
}
