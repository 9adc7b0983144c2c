//! Folding events into jobs, in one transaction.

use std::mem;
use std::time::Duration;

use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Event, Job, MAX_ERROR_BYTES, Message, Record, State};
use jetjobs_core::{crash, lifecycle};
use uuid::Uuid;

use super::batch::{Checked, Raw};
use crate::store::{
    CHUNK, Chore, Keep, MAX_RECORD_BYTES, Reject, Result, Row, Store, Tally, Transaction, is_marker,
};

/// An event adds to a record no more than its own size, a copy of its error and a few inferred runs.
const MAX_GROWTH: usize = MAX_ERROR_BYTES + 1024;

/// What a commit leaves to be done.
#[derive(Default)]
pub struct Committed {
    pub began_at: i64,
    /// The jobs that an event said had ended, and that have. Repeats are among them, since the first
    /// delivery may have crashed before its announcement.
    pub ended: Vec<Uuid>,
    /// The sampled jobs that ended just now, each under the span in which it did.
    pub traced: Vec<Job>,
    pub chores: Vec<Chore>,
    pub rejects: Vec<Reject>,
    pub tally: Tally,
}

/// Applies `events` in their order, all or none. `grace` is how long a removed job leaves a marker.
pub async fn fold(store: &Store, events: &[Raw], grace: Duration) -> Result<Committed> {
    let mut committed = Committed { began_at: time::now(), ..Committed::default() };
    // Each event is decoded only in its turn: thousands at once would not fit the CPU's cache.
    let mut order = Vec::from_iter(events.iter().map(|raw| raw.job_id().as_u128()).zip(0..));
    order.sort_unstable();
    let by_job: Vec<&[(u128, usize)]> = order.chunk_by(|a, b| a.0 == b.0).collect();

    let mut transaction = store.begin().await?;
    for jobs in by_job.chunks(CHUNK) {
        let ids: Vec<_> = jobs.iter().map(|places| Uuid::from_u128(places[0].0)).collect();
        let mut stored = transaction.load(&ids).await?.into_iter().peekable();
        for (id, places) in ids.into_iter().zip(jobs) {
            let row = stored.next_if(|row| row.id == id).unwrap_or_else(|| Row { id, ..Row::default() });
            transaction.withdraw(&row);
            let mut fold = Fold::new(row);
            for raw in places.iter().map(|(_, place)| &events[*place]) {
                match raw.check() {
                    Ok(event) => fold.apply(event, grace, &mut transaction, &mut committed),
                    Err(reason) => committed.rejects.push(raw.reject(reason)),
                }
            }
            fold.finish(&mut transaction, &mut committed);
        }
    }
    crash::point("collector-before-commit");
    committed.tally = transaction.commit(&committed.chores).await?;
    Ok(committed)
}

/// One job on its way through its events.
struct Fold {
    row: Row,
    /// Whether the job is known to have been accepted, and so to end.
    is_live: bool,
    /// At least the size of the record.
    size: usize,
    last_heard: i64,
    was_told_of_end: bool,
    /// Set if the job was dead at some point, or an event said so.
    letter: Option<Box<Chore>>,
}

impl Fold {
    fn new(row: Row) -> Self {
        let dead = row.record.job.as_ref().filter(|_| row.record.state() == State::Dead);
        let letter = dead.map(|job| Box::new(Chore::letter(job)));
        Self {
            size: row.encoded.len(),
            last_heard: 0,
            was_told_of_end: false,
            is_live: row.is_live,
            letter,
            row,
        }
    }

    fn apply(
        &mut self,
        checked: Checked,
        grace: Duration,
        transaction: &mut Transaction,
        committed: &mut Committed,
    ) {
        let (Checked { mut event, raw }, record) = (checked, &mut self.row.record);
        let Some(job) = &event.job else { return };
        if event.state() == State::Dead && self.letter.is_none() {
            // Even for a repeat: its first delivery may have written a letter that is now out of date.
            self.letter = Some(Box::new(Chore::letter(job)));
        }
        if is_marker(record)
            && let Some(removed) = &record.job
        {
            // A replay that raced the removal, or a new job that reuses the id, is not late.
            if job.replay <= removed.replay && job.created_at <= record.finished_at.max(removed.created_at) {
                return;
            }
            *record = Record::default();
        }
        self.size += raw.bytes.len() + MAX_GROWTH;
        if self.size > MAX_RECORD_BYTES && !fits(record, &event) {
            return committed
                .rejects
                .push(raw.reject(format!("its job would take over {MAX_RECORD_BYTES} bytes")));
        }
        // An acceptance that is older than a marker's life may be of a job that has long been removed.
        self.is_live |= event.accepted && time::between(job.made_at(), raw.stored_at) < grace;
        self.was_told_of_end |= event.state().is_end();
        self.last_heard = self.last_heard.max(raw.stored_at);

        let (earlier_end, parent) = (end(record), mem::take(&mut event.traceparent));
        lifecycle::apply(record, event);
        if end(record).is_some_and(|end| Some(end) != earlier_end) {
            transaction.count_end(record);
            if let Some(traced) = record.job.as_ref().and_then(|job| traced(job, parent)) {
                if let Some(letter) = self.letter.as_mut().filter(|_| record.state() == State::Dead) {
                    letter.job.traceparent.clone_from(&traced.traceparent);
                }
                committed.traced.push(traced);
            }
        }
    }

    fn finish(self, transaction: &mut Transaction, committed: &mut Committed) {
        let record = &self.row.record;
        committed.chores.extend(self.letter.map(|letter| *letter));
        if is_marker(record) {
            return;
        }
        let has_key = record.job.as_ref().is_some_and(|job| !job.key.is_empty());
        let (keep, since) = match (record.state(), has_key) {
            (State::Dead, false) => (Keep::Dead, record.finished_at),
            (State::Dead, true) => (Keep::DeadWithKey, record.finished_at),
            (state, false) if state.is_end() => (Keep::Ended, record.finished_at),
            (state, true) if state.is_end() => (Keep::EndedWithKey, record.finished_at),
            _ if self.is_live => (Keep::Live, 0),
            _ => (Keep::Stray, self.last_heard.max(record.run_at)),
        };
        committed.ended.extend((self.was_told_of_end && record.state().is_end()).then_some(self.row.id));
        transaction.put(&self.row, keep, since);
    }
}

/// The replay in which the job has ended, if it has.
fn end(record: &Record) -> Option<u32> {
    record.job.as_ref().filter(|_| record.state().is_end()).map(|job| job.replay)
}

fn fits(record: &Record, event: &Event) -> bool {
    let mut grown = record.clone();
    lifecycle::apply(&mut grown, event.clone());
    grown.encoded_len() <= MAX_RECORD_BYTES
}

/// `job` under the span in which it ended, if that is sampled.
fn traced(job: &Job, parent: String) -> Option<Job> {
    let traceparent = if parent.is_empty() { &job.traceparent } else { &parent };
    let flags = traceparent.get(53..55).and_then(|flags| u8::from_str_radix(flags, 16).ok())?;
    (flags & 1 == 1).then(|| Job { traceparent: traceparent.clone(), payload: None, ..job.clone() })
}
