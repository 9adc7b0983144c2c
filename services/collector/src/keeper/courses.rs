//! Moving workflows on, in the transaction that changes their jobs.
//!
//! It does whatever is small at once. For the rest it sets the workflow's alarm, and a builder sees to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::ops::Range;

use jetjobs_core::lifecycle::workflow::{self, Deed, Notice, Task};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Event, INLINE_BYTES, Mark, Record, State};
use jetjobs_core::model::workflow::Address;
use jetjobs_core::query::Ended;
use uuid::Uuid;

use crate::change::Change;
use crate::store::{Action, CHUNK, Result, Row, Transaction, WorkflowRow, is_marker};

/// How many jobs one transaction may change for its workflows, so that other results never wait long.
const ALLOWANCE: usize = 2048;
/// A job counts once more for each so many bytes that are built for it.
const BYTES_PER_JOB: usize = 2048;

/// The workflows that one decision has in hand.
#[derive(Default)]
pub(super) struct Courses {
    /// In the order in which they were first heard of, which is that of acceptance.
    open: Vec<WorkflowRow>,
    indices: BTreeMap<Uuid, usize>,
    /// Those that may have new tasks.
    moved: BTreeSet<usize>,
    allowance: usize,
    max_body: u64,
    places: Range<i64>,
    /// A job that has arrived just now, and is free at once, keeps the place in which it arrived.
    first_fresh_place: Option<i64>,
    /// A backup may have read a workflow before a replay, and its jobs after that was over.
    is_from_backup: bool,
}

/// Has the workflows of a backup hear of their jobs, and leaves all else to a collector.
pub async fn tell_workflows(transaction: &mut Transaction) -> Result<()> {
    let (mut courses, ended) =
        (Courses { is_from_backup: true, ..Courses::new(None) }, &mut Ended::default());
    courses.advance(transaction, ended).await?;
    courses.close(transaction, ended).await.map(drop)
}

impl Courses {
    /// Without the size of the largest body that may be built, they only hear of their jobs.
    pub(super) fn new(max_body: Option<u64>) -> Self {
        let (allowance, max_body) = max_body.map_or((0, 0), |max_body| (ALLOWANCE, max_body));
        Self { allowance, max_body, ..Self::default() }
    }

    /// Deals with the workflows of the agenda. That may leave news for the gate.
    pub(super) async fn advance(&mut self, transaction: &mut Transaction, ended: &mut Ended) -> Result<()> {
        // Only the first time, since the gate then lets later jobs pass.
        self.first_fresh_place = transaction.agenda.first_place.take();
        mem::take(&mut transaction.agenda.workflows).into_iter().for_each(|row| self.add(row));
        let mut deeds = mem::take(&mut transaction.agenda.deeds);
        self.allowance = self.allowance.saturating_sub(deeds.len());
        while !deeds.is_empty() || !self.moved.is_empty() || !transaction.agenda.notices.is_empty() {
            self.carry_out(transaction, deeds, ended).await?;
            self.hear(transaction, ended).await?;
            deeds = self.plan(transaction).await?;
        }
        Ok(())
    }

    /// Writes them. Says whether one is now waiting for a builder.
    pub(super) async fn close(mut self, transaction: &mut Transaction, ended: &mut Ended) -> Result<bool> {
        let (now, mut wants_builder) = (time::now(), false);
        for WorkflowRow { course, alarm } in &mut self.open {
            match course.review(1).is_empty() {
                true => *alarm = 0,
                false if *alarm == 0 => (*alarm, wants_builder) = (now, true),
                false => {}
            }
            if course.state().is_end() {
                ended.add_workflow(course.id());
            }
        }
        transaction.workflows().put(self.open, now).await.and(Ok(wants_builder))
    }

    fn add(&mut self, row: WorkflowRow) {
        self.indices.insert(row.course.id(), self.open.len());
        self.moved.insert(self.open.len());
        self.open.push(row);
    }

    async fn hear(&mut self, transaction: &mut Transaction, ended: &mut Ended) -> Result<()> {
        let notices = mem::take(&mut transaction.agenda.notices);
        let unopened = BTreeSet::from_iter(
            notices.iter().map(|notice| notice.workflow).filter(|id| !self.indices.contains_key(id)),
        );
        transaction
            .workflows()
            .get_many(&Vec::from_iter(unopened))
            .await?
            .into_iter()
            .for_each(|row| self.add(row));
        let mut orphans = BTreeSet::new();
        for notice @ Notice { workflow, job, mark, .. } in notices {
            match self.indices.get(&workflow).filter(|_| Address::of(workflow, job).is_some()) {
                Some(&index) => {
                    if !self.is_from_backup {
                        self.open[index].course.carry_on(notice);
                    }
                    self.open[index].course.note(notice);
                    self.moved.insert(index);
                }
                None if mark == Mark::Purged => {}
                None => _ = orphans.insert(job),
            }
        }
        for ids in Vec::from_iter(orphans).chunks(CHUNK) {
            for row in transaction.load(ids).await?.into_iter().filter(|row| !is_marker(&row.record)) {
                let place = self.next_place(transaction, ids.len()).await?;
                change(transaction, row, ended, |record, now| workflow::disown(record, place, now));
            }
        }
        Ok(())
    }

    /// The deeds that the tasks come to, as far as they are small and the allowance goes.
    async fn plan(&mut self, transaction: &mut Transaction) -> Result<Vec<(Uuid, Deed)>> {
        let (mut deeds, mut building, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
        for index in mem::take(&mut self.moved) {
            for task in self.open[index].course.review(ALLOWANCE).into_iter().filter(|task| !task.is_heavy) {
                let course = &mut self.open[index].course;
                if self.allowance == 0 {
                    break;
                }
                if let Some(deed) = course.plain_deed(&task) {
                    self.allowance -= 1;
                    deeds.push((task.job, deed));
                    continue;
                }
                let reads = course.reads(&task);
                if reads.len() >= CHUNK {
                    course.defer(&task);
                    continue;
                }
                if wanted.len() + reads.len() >= CHUNK {
                    deeds.extend(
                        self.build(transaction, mem::take(&mut building), mem::take(&mut wanted)).await?,
                    );
                }
                wanted.extend(reads.iter().copied().chain([task.job]));
                building.push((index, task, reads));
            }
        }
        deeds.extend(self.build(transaction, building, wanted).await?);
        Ok(deeds)
    }

    /// Each task is given with the index of its workflow, and the jobs that it reads. All those are `wanted`.
    async fn build(
        &mut self,
        transaction: &mut Transaction,
        tasks: Vec<(usize, Task, Vec<Uuid>)>,
        wanted: Vec<Uuid>,
    ) -> Result<Vec<(Uuid, Deed)>> {
        let rows = transaction.load(&Vec::from_iter(BTreeSet::from_iter(wanted))).await?;
        let records = HashMap::<_, _>::from_iter(
            rows.iter().filter(|row| !is_marker(&row.record)).map(|row| (row.id, &row.record)),
        );
        let mut deeds = Vec::new();
        for (index, task, reads) in tasks {
            let course = &mut self.open[index].course;
            if self.allowance == 0 {
                break;
            }
            let mut material = course.material(&task, records.get(&task.job).copied(), self.max_body);
            reads.iter().for_each(|id| _ = material.add(records.get(id).copied()));
            let is_at_hand = material.unloaded().next().is_none() && material.size() <= INLINE_BYTES as u64;
            let slice = is_at_hand.then(|| course.slices(&task, &material).next()).flatten();
            let Some(slice) =
                slice.filter(|slice| slice.is_whole && slice.sizes().all(|size| size <= INLINE_BYTES))
            else {
                course.defer(&task);
                continue;
            };
            self.allowance =
                self.allowance.saturating_sub(slice.sizes().map(|size| 1 + size / BYTES_PER_JOB).sum());
            deeds.extend(course.take(slice, time::now()));
            self.moved.insert(index);
        }
        Ok(deeds)
    }

    async fn carry_out(
        &mut self,
        transaction: &mut Transaction,
        deeds: Vec<(Uuid, Deed)>,
        ended: &mut Ended,
    ) -> Result<()> {
        let mut deeds = deeds.into_iter();
        while deeds.len() > 0 {
            let (left, deeds) = (deeds.len(), Vec::from_iter(deeds.by_ref().take(CHUNK)));
            let rows = transaction.load(&Vec::from_iter(deeds.iter().map(|(id, _)| *id))).await?;
            let mut rows = HashMap::<_, _>::from_iter(rows.into_iter().map(|row| (row.id, row)));
            for (id, deed) in deeds {
                let row = rows.remove(&id).unwrap_or_else(|| Row { id, ..Row::default() });
                let is_fresh = row.record.awaits
                    && self.first_fresh_place.is_some_and(|first| row.record.place >= first);
                let place =
                    if is_fresh { row.record.place } else { self.next_place(transaction, left).await? };
                let mark =
                    change(transaction, row, ended, |record, now| workflow::obey(record, deed, place, now));
                if let Some(index) = self.owner(id) {
                    self.open[index].course.set(id, mark);
                    self.moved.insert(index);
                }
            }
        }
        Ok(())
    }

    /// It reserves no more than may be `wanted`, since places must not run ahead of the time that they count from.
    async fn next_place(&mut self, transaction: &mut Transaction, wanted: usize) -> Result<i64> {
        if self.places.is_empty() {
            let first = transaction.reserve_places(time::now(), wanted).await?;
            self.places = first..first + wanted as i64;
        }
        Ok(self.places.next().unwrap_or_default())
    }

    /// The index of the workflow that a job is part of. Its id follows the workflow's.
    fn owner(&self, job: Uuid) -> Option<usize> {
        self.indices.range(..job).next_back().map(|(_, index)| *index)
    }
}

/// Gives the job's mark after `edit`, and the event that this may give.
fn change(
    transaction: &mut Transaction,
    row: Row,
    ended: &mut Ended,
    edit: impl FnOnce(&mut Record, i64) -> Option<Event>,
) -> Mark {
    let (now, mut change) = (time::now(), Change::begin(transaction, row));
    if change.row.record.awaits {
        // Its wait for a worker begins now.
        change.heard_at = now;
    }
    if let Some(event) = edit(&mut change.row.record, now) {
        let record = &change.row.record;
        let is_withdrawn = event.state() == State::Cancelled || (event.arrives && !record.state().is_end());
        if is_withdrawn && !record.at_gate {
            change.cause(transaction, Action::Stop);
        }
        change.apply(transaction, event, now);
    }
    let record = &change.row.record;
    if record.state().is_end() {
        ended.add(change.row.id, record);
    }
    let mark = workflow::mark(record);
    change.finish(transaction, true);
    mark
}

#[cfg(test)]
mod tests {
    use jetjobs_core::lifecycle::apply;
    use jetjobs_core::model::wire::{Body, Job};

    use super::*;
    use crate::store::Store;

    #[tokio::test]
    async fn an_element_that_is_out_is_stopped_before_it_gets_another_payload() {
        let ((store, _folder), id) = (Store::scratch().await, time::new_id());
        let element = |payload: &'static str| Job {
            id: id.as_bytes().to_vec().into(),
            payload: Some(Body::json(payload)),
            ..Job::default()
        };
        for (state, is_stopped) in [(State::Succeeded, false), (State::Running, true)] {
            let (mut transaction, mut row) = (store.begin().await.unwrap(), Row { id, ..Row::default() });
            apply(&mut row.record, Event::new(element("1"), state));
            let make = |record: &mut _, now| workflow::obey(record, Deed::Make(element("2").into()), 1, now);
            change(&mut transaction, row, &mut Ended::default(), make);
            transaction.agenda.news.clear();
            transaction.commit().await.unwrap();
            assert_eq!(store.has_pending(Action::Stop).await.unwrap(), is_stopped);
        }
    }
}
