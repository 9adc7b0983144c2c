//! What an accident did to each job, by comparing the traces from just before it with those from just after.

use std::collections::{HashMap, HashSet};

use jetjobs_core::lifecycle::{self, Leftover};
use jetjobs_core::model::wire::{Job, Record};
use uuid::Uuid;

use super::traces::{JobCopy, Messages, Records};
use crate::check::{Damage, Destroyed};
use crate::{Outcome, State};

/// The store and the streams at one moment.
#[derive(Clone, Copy)]
pub(super) struct Traces<'a>(pub(super) &'a Records, pub(super) &'a Messages);

impl Traces<'_> {
    /// What the store will say of a job once it has taken in the events.
    fn record(&self, id: Uuid) -> Record {
        let mut record = self.0.jobs.get(&id).cloned().unwrap_or_default();
        self.1.events.get(&id).into_iter().flatten().for_each(|it| lifecycle::apply(&mut record, it.clone()));
        record
    }

    fn copies(&self, id: Uuid) -> &[JobCopy] {
        self.1.copies.get(&id).map_or(&[], Vec::as_slice)
    }

    fn reported_garbage(&self) -> HashSet<u64> {
        &self.0.garbage | &self.1.reported_garbage
    }
}

/// The messages that are no jobs, and that nothing will report. One that had been reported is about to be acked.
pub(super) fn erased_garbage(before: Traces, after: Traces) -> HashSet<u64> {
    let unread = &before.1.queued_garbage - &after.1.queued_garbage;
    &(&unread | &before.reported_garbage()) - &after.reported_garbage()
}

pub(super) fn erased_workflows(before: Traces, after: Traces) -> HashSet<Uuid> {
    let workflows = |Traces(store, streams): Traces| &store.workflows | &streams.workflows;
    &workflows(before) - &workflows(after)
}

pub(super) fn assess(before: Traces, after: Traces) -> HashMap<Uuid, Damage> {
    let changed = before.0.jobs.iter().filter(|(id, record)| {
        after.0.jobs.get(id) != Some(record) || (after.0.is_restored && !record.state().is_end())
    });
    let in_streams = before.1.copies.keys().chain(before.1.events.keys()).chain(after.1.copies.keys());
    let damage = in_streams.chain(changed.map(|(id, _)| id)).map(|id| (*id, of_job(*id, before, after)));
    let mut damage = HashMap::from_iter(damage.filter(|(_, damage)| *damage != Damage::default()));
    for (id, name) in &before.0.steps - &after.0.steps {
        damage.entry(id).or_default().forgotten_steps.push(name);
    }
    let signals = |Traces(store, streams): Traces| &store.signals | &streams.signals;
    for (id, name, key) in &signals(before) - &signals(after) {
        damage.entry(id).or_default().erased_signals.push((name, key));
    }
    damage
}

fn of_job(id: Uuid, before: Traces, after: Traces) -> Damage {
    let (had, has) = (before.copies(id), after.copies(id));
    let (knew, knows) = (before.record(id), after.record(id));
    // A resend's second copy may yet be dropped, so it stands in for no other.
    let is_followed =
        |gone: &Job| has.iter().any(|JobCopy { job, .. }| !job.unclaimed && place(job) >= place(gone));
    let destroyed = had.iter().filter(|copy| !has.contains(copy) && !is_followed(&copy.job));
    // A copy whose run had been reported is about to be acked, and nothing more will be heard of it.
    let is_live =
        |copy: &JobCopy| !had.contains(copy) || lifecycle::leftover(&knew, &copy.job, 1, 0) == Leftover::Run;
    let standing = |record: &Record| (record.job.as_ref().map(place), record.phase, record.state);
    let replay = |record: &Record| record.job.as_ref().map_or(0, |job| job.replay);
    let last_end = |record: &Record| (replay(record) + u32::from(record.state().is_end())).checked_sub(1);
    let is_end_replaced = [&knew, &knows].iter().all(|record| record.state().is_end())
        && replay(&knew) == replay(&knows)
        && knew.state != knows.state;
    let mut forgotten_runs = runs(&knew);
    for known in runs(&knows) {
        forgotten_runs.iter().position(|run| *run == known).map(|at| forgotten_runs.remove(at));
    }
    let destroyed = destroyed.map(|it| Destroyed { replay: it.job.replay, due_at: it.job.ready_at });
    let is_set_back = standing(&knew) != standing(&knows);
    let is_out = !knows.at_gate && !knows.state().is_end();
    // A restored store also forgets the copies that it was about to publish.
    let has_lost_its_place = is_out && (knew.at_gate || (after.0.is_restored && !has.iter().any(is_live)));
    let places = (replay(&knows)..=replay(&knew)).filter(|_| has_lost_its_place);
    let was_passed = |job: &&Job| {
        knew.runs.iter().all(|run| (run.replay, run.step) != place(job))
            && has_moved_on(&knew, job)
            && lifecycle::leftover(&knows, job, 1, 0) == Leftover::Run
    };
    Damage {
        passed_attempt: has.iter().map(|copy| &copy.job).find(was_passed).map(|job| job.attempts + 1),
        destroyed: destroyed.chain(places.map(|replay| Destroyed { replay, due_at: 0 })).collect(),
        is_revived: has.iter().any(|copy| !had.contains(copy))
            || (is_set_back && after.0.unpublished.contains(&id)),
        is_set_back,
        forgotten_end: last_end(&knew).filter(|end| Some(*end) > last_end(&knows)),
        replaced_end: State::from_wire(knew.state()).filter(|_| is_end_replaced),
        forgotten_replays: replay(&knew).saturating_sub(replay(&knows)),
        forgotten_runs,
        is_erased: knows.job.is_none() && !has.iter().any(is_live) && (knew.job.is_some() || !had.is_empty()),
        ..Damage::default()
    }
}

/// Whether `record` tells of the copy after this one. A cancel makes none.
fn has_moved_on(record: &Record, copy: &Job) -> bool {
    record.job.as_ref().is_some_and(|job| job.replay == copy.replay && job.step > copy.step)
        || matches!(lifecycle::leftover(record, copy, 1, 0), Leftover::Publish(_))
}

fn place(job: &Job) -> (u32, u32) {
    (job.replay, job.step)
}

fn runs(record: &Record) -> Vec<(u32, Option<Outcome>)> {
    record.runs.iter().map(|run| (run.number, Outcome::from_wire(run.outcome()))).collect()
}

#[cfg(test)]
mod tests {
    use jetjobs_core::flow::Hop;
    use jetjobs_core::model::wire::{self, Event};

    use super::*;

    #[test]
    fn a_cancel_that_came_too_late_takes_the_place_of_a_success_that_the_store_forgets() {
        let id = Uuid::max();
        let job = Job { id: id.as_bytes().to_vec().into(), ..Job::default() };
        let store = |state| {
            let mut record = Record::default();
            lifecycle::apply(&mut record, Event::new(job.clone(), state));
            Records { jobs: [(id, record)].into(), ..Records::default() }
        };
        let (succeeded, running) = (store(wire::State::Succeeded), store(wire::State::Running));
        let cancel = Event::new(job.clone(), wire::State::Cancelled);
        let unacked = Messages { events: [(id, vec![cancel])].into(), ..Messages::default() };

        let damage = |restored| of_job(id, Traces(&succeeded, &unacked), Traces(restored, &unacked));
        assert_eq!(damage(&succeeded), Damage::default());
        assert_eq!(
            (damage(&running).replaced_end, damage(&running).forgotten_end),
            (Some(State::Succeeded), None)
        );
    }

    #[test]
    fn a_copy_counts_as_passed_on_if_its_put_back_is_forgotten_but_not_if_its_cancel_is() {
        let id = Uuid::max();
        let job = Job { id: id.as_bytes().to_vec().into(), ..Job::default() };
        let passed_attempt = |forgotten: Event| {
            let [mut before, mut after] = [Messages::default(), Messages::default()];
            before.add_copy(job.clone(), Some(1));
            after.add_copy(job.clone(), Some(1));
            before.events.insert(id, vec![forgotten]);
            let store = Records::default();
            of_job(id, Traces(&store, &before), Traces(&store, &after)).passed_attempt
        };
        assert_eq!(passed_attempt(*Hop::put_back(job.clone(), 1).event.unwrap()), Some(1));
        assert_eq!(passed_attempt(Event::new(job.clone(), wire::State::Cancelled)), None);
    }
}
