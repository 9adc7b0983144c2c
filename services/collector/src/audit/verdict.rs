//! Making sure that a job has no copy, and then putting it back or ending it as lost.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::flow::Copies;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Record, State};
use jetjobs_core::query::{Ended, Roster, WorkerInfo};
use jetjobs_core::topology::Connection;
use uuid::Uuid;

use crate::change::Change;
use crate::shared::Shared;
use crate::store::{Action, CHUNK};

const WHY: &str = "lost: the broker no longer holds this job, and it may or may not have run";
/// Longer than a job can run before its worker reports it.
const BETWEEN_SEARCHES: Duration = Duration::from_secs(1);

/// Jobs that may have no copy.
#[derive(Default)]
pub struct Nominees {
    /// When each was last heard of.
    jobs: HashMap<Uuid, i64>,
    queues: BTreeSet<String>,
    /// Those that would be nominated again and again, unless it is noted that they were found.
    too_quiet: Vec<Uuid>,
}

impl Nominees {
    pub fn add(&mut self, queue: &str, jobs: Vec<(Uuid, i64)>, are_too_quiet: bool) {
        self.queues.insert(queue.to_owned());
        self.too_quiet.extend(jobs.iter().map(|(id, _)| *id).filter(|_| are_too_quiet));
        self.jobs.extend(jobs);
    }

    pub fn len(&self) -> usize {
        self.jobs.len()
    }
}

/// Where a job stood. Any event changes one of these.
#[derive(PartialEq)]
struct Standing {
    heard_at: i64,
    place: Option<(u32, u32, u64)>,
}

pub struct Judge {
    shared: Arc<Shared>,
    copies: Copies,
    roster: Roster,
}

impl Judge {
    pub fn new(connection: &Connection, shared: &Arc<Shared>) -> Self {
        let (copies, roster) = (Copies::new(connection), Roster::new(connection));
        Self { shared: Arc::clone(shared), copies, roster }
    }

    /// Says how many had no copy. One that is not due yet is put back, unless it was made by `unseen_until`: the
    /// store has missed events until then, and so perhaps its end.
    pub async fn judge(
        &self,
        Nominees { mut jobs, queues, mut too_quiet }: Nominees,
        unseen_until: Option<i64>,
    ) -> Result<usize> {
        if jobs.is_empty() {
            return Ok(0);
        }
        self.copies.search(&mut jobs, &queues).await?;
        let mut missing = if jobs.is_empty() { HashMap::new() } else { self.not_in_hand(jobs).await? };
        if !missing.is_empty() {
            // A copy that is yet to be published counts. One that has been since, the second search finds.
            let store = &self.shared.store;
            // In this order, since a release that runs out becomes put-backs.
            let unpublished = [store.jobs_being_released().await?, store.jobs_being_put_back().await?];
            unpublished.iter().flatten().for_each(|job| _ = missing.remove(&job.uuid()));
            tokio::time::sleep(BETWEEN_SEARCHES).await;
            self.copies.search(&mut missing, &queues).await?;
            self.shared.backlog.results.catch_up_for_certain().await?;
        }
        too_quiet.retain(|id| !missing.contains_key(id));
        self.note_found(&too_quiet).await?;
        self.settle(&missing, unseen_until).await
    }

    /// Those of `jobs` that have not ended and that no worker is running. A worker can finish a job without its message.
    async fn not_in_hand(&self, mut jobs: HashMap<Uuid, i64>) -> Result<HashMap<Uuid, Standing>> {
        let workers = self.roster.workers().await?;
        workers.iter().flat_map(|worker| &worker.jobs).for_each(|running| _ = jobs.remove(&running.id));
        let lists_only_some = |worker: &&WorkerInfo| worker.running as usize > worker.jobs.len();
        let unsure =
            BTreeSet::from_iter(workers.iter().filter(lists_only_some).flat_map(|worker| &worker.queues));

        let mut missing = HashMap::new();
        for ids in Vec::from_iter(jobs.keys().copied()).chunks(CHUNK) {
            for (id, record) in self.shared.store.get_many(ids).await? {
                let may_be_in_hand = record.state() == State::Running
                    && record.job.as_ref().is_some_and(|job| unsure.contains(&job.queue));
                if !record.state().is_end() && !record.at_gate && !may_be_in_hand {
                    missing.insert(id, standing(&record, jobs[&id]));
                }
            }
        }
        Ok(missing)
    }

    /// Finding a job counts as word of it.
    async fn note_found(&self, ids: &[Uuid]) -> Result<()> {
        for ids in ids.chunks(CHUNK) {
            let mut transaction = self.shared.store.begin().await?;
            for row in transaction.load(ids).await?.into_iter().filter(|row| row.is_live) {
                let mut change = Change::begin(&mut transaction, row);
                change.heard_at = time::now();
                change.finish(&mut transaction, true);
            }
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Acts on those that nothing has been heard of since they were nominated, and says how many they were.
    async fn settle(&self, missing: &HashMap<Uuid, Standing>, unseen_until: Option<i64>) -> Result<usize> {
        let mut all = Vec::from_iter(missing.keys().copied());
        all.sort_unstable();
        let (mut lost, mut put_back) = (0, 0);
        for ids in all.chunks(CHUNK) {
            let (mut transaction, mut ended) = (self.shared.store.begin().await?, Ended::default());
            for row in transaction.load(ids).await? {
                if !row.is_live || missing[&row.id] != standing(&row.record, row.since) {
                    continue;
                }
                let (now, mut change) = (time::now(), Change::begin(&mut transaction, row));
                let record = &change.row.record;
                let may_have_ended = |time| record.job.as_ref().is_none_or(|job| job.made_at() <= time);
                if record.run_at > now && !unseen_until.is_some_and(may_have_ended) {
                    change.put_back(&mut transaction, now);
                    put_back += 1;
                } else {
                    change.lose(&mut transaction, WHY, now);
                    change.cause(&mut transaction, Action::Cancel);
                    ended.add(change.row.id, &change.row.record);
                    lost += 1;
                }
                if change.has_key() {
                    change.cause(&mut transaction, Action::RestoreKey);
                }
                change.finish(&mut transaction, true);
            }
            self.shared.conclude(transaction, ended).await?;
        }
        if put_back > 0 {
            tracing::warn!(
                "the broker had lost {put_back} jobs that are not due yet, and they have been put back"
            );
        }
        if lost > 0 {
            tracing::error!(
                "the broker has lost {lost} jobs; `jetjobs dlq replay --reason lost` runs them again"
            );
        }
        Ok(lost + put_back)
    }
}

fn standing(record: &Record, heard_at: i64) -> Standing {
    Standing { heard_at, place: record.job.as_ref().map(|job| (job.replay, job.step, record.phase)) }
}
