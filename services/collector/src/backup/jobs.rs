//! Writing a backup's jobs, workflows and events to the store, and settling the jobs that had not ended.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::Context;
use jetjobs_core::lifecycle::workflow::{Course, Notice};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::backup_entry::Entry;
use jetjobs_core::model::wire::{Job, PendingEvents, Record};
use uuid::Uuid;

use super::Restored;
use super::archive::Archive;
use crate::change::Change;
use crate::ingest::{Raw, fold, split};
use crate::keeper;
use crate::store::{Action, CHUNK, Effect, Row, Transaction, WorkflowRow};

const WHY: &str = "lost: this job had not ended when the backup was taken, and may have run since";

/// Gives the jobs that had not ended, or that an event was about.
pub(super) async fn restore_jobs(
    archive: &Archive<'_>,
    transaction: &mut Transaction,
    store_only: bool,
) -> anyhow::Result<BTreeSet<Uuid>> {
    let (mut entries, mut unsettled, mut unwritten) =
        (archive.entries("Restoring jobs")?, BTreeSet::new(), 0);
    // A workflow that was admitted during the backup has its jobs among the records, and is itself among the events.
    let (mut workflows, mut ahead, mut id) = (HashSet::new(), Vec::new(), Uuid::nil());
    while let Some(entry) = entries.next()? {
        let record = match entry {
            Entry::Record(record) => record,
            Entry::Log(log) => {
                transaction.add_log(id, &mut Record::default(), log);
                continue;
            }
            Entry::Signal(signal) => {
                transaction.new_steps().add_signal(id, signal, false);
                continue;
            }
            Entry::Step(step) => {
                transaction.new_steps().put(id, step);
                continue;
            }
            Entry::Workflow(workflow) => {
                workflow.check_graph().context("a workflow in the backup is damaged")?;
                if workflow.has_key_at(archive.header.keys_since) && !store_only {
                    transaction.cause(Effect::new(Action::RestoreKey, &workflow.key_holder()));
                }
                workflows.insert(workflow.uuid());
                let course = Course::open(workflow);
                let alarm = if course.state().is_end() { 0 } else { time::now() };
                transaction.workflows().put(vec![WorkflowRow { course, alarm }], time::now()).await?;
                continue;
            }
            _ => continue,
        };
        id = record.job.as_ref().context("a job in the backup is damaged")?.uuid();
        let has_live_key = record.finished_at >= archive.header.keys_since || record.is_lost();
        let (is_ended, is_whole) = (record.state().is_end(), is_whole(&record));
        let is_ahead = record.job.as_ref().and_then(Job::workflow).is_some_and(|it| !workflows.contains(&it));
        let mut change = Change::begin(transaction, Row { id, ..Row::default() });
        change.replace(transaction, record);
        if !is_ended {
            unsettled.insert(id);
        } else if change.has_key() && has_live_key && !store_only {
            change.cause(transaction, Action::RestoreKey);
        }
        change.finish(transaction, is_whole);
        if is_ahead {
            ahead.extend(transaction.agenda.notices.pop());
        }
        unwritten += 1;
        if unwritten % CHUNK == 0 {
            keeper::tell_workflows(transaction).await?;
            transaction.flush().await?;
        }
    }

    keeper::tell_workflows(transaction).await?;

    let mut entries = archive.entries("Restoring events")?;
    while let Some(entry) = entries.next()?.filter(|entry| !matches!(entry, Entry::Record(_))) {
        let Entry::Events(PendingEvents { batch, stored_at }) = entry else { continue };
        let events = split(&batch, 0, stored_at).unwrap_or_default();
        fold(transaction, &events, Duration::MAX).await?;
        unsettled.extend(events.iter().map(|event| event.glance().job));
        unsettled.extend(transaction.agenda.notices.iter().map(|notice| notice.job));
        let workflows = events.iter().flat_map(Raw::workflow).map(|it| it.workflow);
        for workflow in workflows.filter(|it| it.has_key_at(0) && !store_only) {
            transaction.cause(Effect::new(Action::RestoreKey, &workflow.key_holder()));
        }
        keeper::tell_workflows(transaction).await?;
    }
    for notices in ahead.chunks(CHUNK) {
        let rows = transaction.load(&Vec::from_iter(notices.iter().map(|notice| notice.job))).await?;
        transaction.agenda.notices.extend(rows.iter().filter_map(|row| Notice::of(&row.record)));
        keeper::tell_workflows(transaction).await?;
    }
    Ok(unsettled)
}

/// Of a job that only reported progress after its removal, too little is known to run it.
fn is_whole(record: &Record) -> bool {
    record.job.as_ref().is_some_and(|job| job.payload.is_some())
}

/// Puts back the jobs that have not ended, or ends them as lost.
pub(super) async fn settle(
    transaction: &mut Transaction,
    ids: &BTreeSet<Uuid>,
    resume: bool,
    restored: &mut Restored,
) -> anyhow::Result<()> {
    for ids in Vec::from_iter(ids.iter().copied()).chunks(CHUNK) {
        for row in transaction.load(ids).await?.into_iter().filter(|row| is_whole(&row.record)) {
            let (now, mut change) = (time::now(), Change::begin(transaction, row));
            let record = &change.row.record;
            if record.state().is_end() {
                // Only its key is left to see to.
            } else if resume || record.rests_beyond(now) {
                change.put_back(transaction, now);
                restored.resumed += 1;
            } else {
                change.lose(transaction, WHY, now);
                restored.lost += 1;
            }
            if change.has_key() {
                change.cause(transaction, Action::RestoreKey);
            }
            change.finish(transaction, true);
        }
        keeper::tell_workflows(transaction).await?;
    }
    Ok(())
}
