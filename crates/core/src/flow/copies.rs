//! Is any copy of a job left?

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use uuid::Uuid;

use super::intake::{decode_envelope, decode_queued};
use crate::Result;
use crate::model::names::Names;
use crate::model::time;
use crate::model::wire::{Job, Message};
use crate::topology::{Connection, Delivery, Stream, Walk};

const PAGE: usize = 1000;
/// Up to this many jobs are looked up in the schedule one by one. For more, it is read whole.
const FEW: usize = 256;
/// A search reads on to the end that a stream has by then, this many times, since jobs move to the end.
const LAPS: usize = 3;
/// By how much the clocks of a cluster's servers may differ.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// Looks for jobs in the streams through which they travel.
pub struct Copies {
    inbox: Stream,
    schedule: Stream,
    names: Arc<Names>,
}

/// How many jobs the streams hold.
pub struct Holdings {
    pub by_queue: BTreeMap<String, u64>,
    pub in_schedule: u64,
}

impl Copies {
    pub fn new(connection: &Connection) -> Self {
        Self {
            inbox: connection.inbox(),
            schedule: connection.schedule(),
            names: Arc::clone(connection.names()),
        }
    }

    pub async fn count(&self) -> Result<Holdings> {
        let depths = self.inbox.subjects(&self.names.queue("*")).await?;
        let by_queue = depths.into_iter().map(|(subject, jobs)| (Names::queue_of(&subject).to_owned(), jobs));
        let alarms = self.schedule.subjects(&self.names.alarm(">")).await?.len() as u64;
        let in_schedule = self.schedule.info().await?.state.messages.saturating_sub(alarms);
        Ok(Holdings { by_queue: by_queue.collect(), in_schedule })
    }

    /// When the oldest message of `queue` was stored.
    pub async fn oldest_in(&self, queue: &str) -> Result<Option<i64>> {
        Ok(self.inbox.next(&self.names.queue(queue), 1).await?.map(|oldest| oldest.stored_at()))
    }

    /// When the oldest of the jobs that wait to be forwarded fell due.
    pub async fn oldest_due(&self) -> Result<Option<i64>> {
        Ok(self.schedule.next(&self.names.scheduled("due.>"), 1).await?.map(|oldest| oldest.stored_at()))
    }

    /// Takes the jobs that have a copy out of `sought`, whose jobs are all of `queues`.
    ///
    /// It looks in the order in which a copy travels, but a job can still move past it. So whoever acts on
    /// what is left searches twice, and then catches up with the events.
    pub async fn search<T>(&self, sought: &mut HashMap<Uuid, T>, queues: &BTreeSet<String>) -> Result<()> {
        self.search_where(sought, queues, |_, _| true).await
    }

    /// The same, but a job's earlier copies do not count. One of those may still be waiting for its ack.
    pub async fn search_current(
        &self,
        sought: &mut HashMap<Uuid, &Job>,
        queues: &BTreeSet<String>,
    ) -> Result<()> {
        self.search_where(sought, queues, |job, copy| (copy.replay, copy.step) >= (job.replay, job.step))
            .await
    }

    async fn search_where<T>(
        &self,
        sought: &mut HashMap<Uuid, T>,
        queues: &BTreeSet<String>,
        counts: Counts<T>,
    ) -> Result<()> {
        try_join_all([&self.inbox, &self.schedule].map(Stream::confirm_leader)).await?;
        // First as well as last, since it is quick and may spare us a long queue.
        self.search_schedule(sought, counts).await?;
        for queue in queues {
            strike(sought, counts, &self.inbox, self.names.queue(queue), decode_queued).await?;
        }
        self.search_schedule(sought, counts).await
    }

    async fn search_schedule<T>(&self, sought: &mut HashMap<Uuid, T>, counts: Counts<T>) -> Result<()> {
        if sought.len() > FEW {
            return strike(sought, counts, &self.schedule, self.names.scheduled(">"), decode_envelope).await;
        }
        let looks = sought
            .keys()
            .copied()
            .map(|id| async move { self.schedule.next(&self.names.any_waiting(id), 1).await });
        for message in try_join_all(Vec::from_iter(looks)).await?.into_iter().flatten() {
            let copy = decode_envelope(&Delivery::from_stored(&self.schedule, message));
            copy.iter().for_each(|copy| strike_one(sought, counts, copy));
        }
        strike(sought, counts, &self.schedule, self.names.scheduled("due.>"), decode_envelope).await
    }

    /// Calls `each` with every page of the jobs that the streams hold.
    pub async fn read_all<F>(&self, each: impl Fn(Vec<Job>) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let in_schedule = (&self.schedule, self.names.scheduled(">"), decode_envelope as Decode);
        for (stream, filter, decode) in [in_schedule, (&self.inbox, self.names.queue("*"), decode_queued)] {
            let mut walk = Walk::begin(stream, filter, None).await?;
            while let Some(page) = walk.page().await? {
                let jobs =
                    page.into_iter().flat_map(|message| decode(&Delivery::from_stored(stream, message)));
                each(Vec::from_iter(jobs)).await?;
            }
        }
        Ok(())
    }

    /// Whether a copy of job `id` may be left, given that none entered `queue` after `written_until`.
    ///
    /// It is quick, and errs towards yes. It looks in the order in which a copy travels, so that none slips past.
    pub async fn may_remain(&self, id: Uuid, queue: &str, written_until: i64) -> Result<bool> {
        for subject in [self.names.any_waiting(id)].into_iter().chain(self.names.all_due(queue)) {
            if self.schedule.next(&subject, 1).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(self.oldest_in(queue).await?.is_some_and(|oldest| oldest <= written_until))
    }

    /// Those of `jobs` that a later copy follows, which may be another of them. None was stored before `since`, by
    /// the broker's clock.
    ///
    /// It reads their queues from that time on, so it is for the few jobs that a crash has left in doubt.
    pub async fn with_successor(&self, jobs: &[&Job], since: i64) -> Result<Vec<Job>> {
        let queues = BTreeSet::from_iter(jobs.iter().map(|job| self.names.queue(&job.queue)));
        let waiting = jobs.iter().map(|job| self.names.any_waiting(job.uuid()));
        let due = BTreeSet::from_iter(jobs.iter().flat_map(|job| self.names.all_due(&job.queue)));
        let in_schedule = Vec::from_iter(waiting.chain(due));
        let since = time::timestamp(since - time::after(0, CLOCK_SKEW)).unwrap_or_default();
        let (mut sought, mut found) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        jobs.iter().for_each(|job| sought.entry(&job.id).or_default().push(*job));
        // A resend's second copy follows only its own kind, since it may yet be dropped.
        let follows = |copy: &Job, job: &Job| {
            (copy.replay, copy.step) > (job.replay, job.step) && (job.unclaimed || !copy.unclaimed)
        };
        for (stream, filters) in [(&self.inbox, Vec::from_iter(queues)), (&self.schedule, in_schedule)] {
            let end = stream.info().await?.state.last_seq;
            for filter in filters {
                let mut page = Vec::from_iter(stream.first_since(&filter, since).await?);
                while let Some(last) = page.last().map(|last| last.sequence) {
                    for copy in page.into_iter().filter_map(|message| Job::decode(message.payload).ok()) {
                        if let Some(others) = sought.get_mut(&copy.id) {
                            found.extend(others.extract_if(.., |job| follows(&copy, job)).cloned());
                        }
                    }
                    if found.len() == jobs.len() {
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

type Decode = fn(&Delivery) -> Result<Job>;
/// Whether a copy is one that is sought.
type Counts<T> = fn(&T, &Job) -> bool;

fn strike_one<T>(sought: &mut HashMap<Uuid, T>, counts: Counts<T>, copy: &Job) {
    if sought.get(&copy.uuid()).is_some_and(|wanted| counts(wanted, copy)) {
        sought.remove(&copy.uuid());
    }
}

/// Takes the jobs that match `filter` out of `sought`.
async fn strike<T>(
    sought: &mut HashMap<Uuid, T>,
    counts: Counts<T>,
    stream: &Stream,
    filter: String,
    decode: Decode,
) -> Result<()> {
    if sought.is_empty() {
        return Ok(());
    }
    let mut walk = Walk::begin(stream, filter, None).await?;
    for _ in 0..LAPS {
        while let Some(page) = walk.page().await? {
            for job in page.into_iter().flat_map(|message| decode(&Delivery::from_stored(stream, message))) {
                strike_one(sought, counts, &job);
            }
            if sought.is_empty() {
                return Ok(());
            }
        }
        walk.extend().await?;
    }
    Ok(())
}
