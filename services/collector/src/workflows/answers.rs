//! Answering queries about workflows.

use std::time::Duration;

use bytes::Bytes;
use jetjobs_core::lifecycle::workflow::Course;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Job, Message, Page, Record, State, Workflow, WorkflowList, WorkflowPage};
use jetjobs_core::model::workflow::Address;
use jetjobs_core::query::Ended;
use jetjobs_core::{Error, Result};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::shared::Shared;
use crate::store::{Action, CHUNK, Cursor, MAX_RECORD_BYTES};

const MAX_PAGE: usize = 1000;
const NEEDS_NAMED: usize = 5;
const CANCEL_PATIENCE: Duration = Duration::from_secs(3);
/// Another collector may have cancelled the last jobs, and its clock may be this far ahead.
const CLOCK_LEAD: Duration = Duration::from_millis(100);
const LOOK_AGAIN: Duration = Duration::from_millis(5);

pub async fn get(shared: &Shared, id: Uuid) -> Result<Workflow> {
    let row = shared.store.workflows().await?.get(id).await?;
    Ok(row.map(|row| row.course.close(time::now())).unwrap_or_default())
}

pub async fn list(shared: &Shared, list: WorkflowList) -> Result<WorkflowPage> {
    State::try_from(list.state).map_err(|error| Error::invalid("state", error))?;
    let (cursor, limit) = (Cursor::FIRST.parse(&list.cursor)?, (list.limit as usize).clamp(1, MAX_PAGE));
    Ok(shared.store.workflows().await?.list(&list, cursor, limit).await?)
}

/// The records of the first of `ids`, with only as much as says how each has fared.
pub async fn outcomes(shared: &Shared, ids: &[Bytes]) -> Result<Page> {
    let ids = Vec::from_iter(ids.iter().take(CHUNK).map(|id| Uuid::from_slice(id).unwrap_or_default()));
    let (mut records, mut page, mut room) =
        (shared.store.get_many(&ids).await?, Page::default(), MAX_RECORD_BYTES);
    for id in ids {
        let mut record = records.remove(&id).unwrap_or_default();
        record.job = record.job.map(|job| Job { kind: job.kind, ..Job::default() });
        record.runs.drain(..record.runs.len().saturating_sub(1));
        let Some(left) = room.checked_sub(record.encoded_len() + 4) else { break };
        room = left;
        page.records.push(record);
    }
    Ok(page)
}

/// No job may start after the answer. So all must have been cancelled, and then the workers told.
pub async fn cancel(shared: &Shared, id: Uuid) -> Result<u64> {
    let (store, names) = (&shared.store, order(shared, id, Course::cancel).await?);
    let carried_out = async {
        while store.workflows().await?.get(id).await?.is_some_and(|row| row.course.is_cancelling()) {
            sleep(LOOK_AGAIN).await;
        }
        let until = time::after(time::now(), CLOCK_LEAD);
        while store.has_pending_before(Action::Stop, until).await? {
            sleep(LOOK_AGAIN).await;
        }
        Ok(store.sync().await.map(|()| names)?)
    };
    let unfinished = "the workflow is being cancelled, but some of its jobs have not been stopped yet";
    timeout(CANCEL_PATIENCE, carried_out).await.map_err(|_| Error::Unavailable(unfinished.into()))?
}

pub async fn replay(shared: &Shared, id: Uuid) -> Result<u64> {
    order(shared, id, Course::replay).await
}

async fn order(shared: &Shared, id: Uuid, give: impl FnOnce(&mut Course) -> u64) -> Result<u64> {
    let mut transaction = shared.store.begin().await?;
    let mut row = transaction.workflows().get(id).await?;
    let names = row.as_mut().map_or(0, |row| give(&mut row.course));
    transaction.agenda.workflows.extend(row);
    shared.conclude(transaction, Ended::default()).await?;
    Ok(shared.store.sync().await.map(|()| names)?)
}

/// Has the record of a job that awaits others say which.
pub async fn explain(shared: &Shared, record: &mut Record) -> Result<()> {
    let Some((job, workflow)) = record.job.as_ref().and_then(|job| Some((job.uuid(), job.workflow()?)))
    else {
        return Ok(());
    };
    let row = shared.store.workflows().await?.get(workflow).await?;
    let Some((row, Address::Named(position))) = row.zip(Address::of(workflow, job)) else { return Ok(()) };
    let needs = Vec::from_iter(row.course.unfinished_needs(position));
    let (named, others) = needs.split_at(needs.len().min(NEEDS_NAMED));
    record.waiting_for = match (named.join(", "), others.len()) {
        _ if row.course.span(position).0 != job => "the jobs of its fan-out".to_owned(),
        _ if needs.is_empty() => "its inputs to be put together".to_owned(),
        (named, 0) => format!("{named} in its workflow"),
        (named, others) => format!("{named} and {others} more in its workflow"),
    };
    Ok(())
}
