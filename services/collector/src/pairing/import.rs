//! Bringing a store that has missed events up to date with what the broker still holds.
//!
//! Otherwise those jobs would be "not found", and their bodies and dead letters would pass for leftovers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::flow::Copies;
use jetjobs_core::lifecycle::{held, is_spent};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Job, Message, Record, State};
use jetjobs_core::query::Ended;
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::{Connection, Consumer, Stored, Walk};
use jetjobs_gate::Rules;
use uuid::Uuid;

use super::identity::Identity;
use crate::change::Change;
use crate::ingest::{Raw, fold, split};
use crate::keeper::{self, Bounds};
use crate::store::{Action, CHUNK, Cursor, Row, Store, Transaction};

/// `ours` is the store as it was found to be behind.
pub async fn import(connection: &Connection, store: &Store, queues: &Queues, ours: Identity) -> Result<()> {
    doubt_held_jobs(store, queues, ours).await?;
    doubt_returns(connection, store, queues, ours).await?;
    let mut letters = Walk::begin(&connection.dlq(), connection.names().dead_letter("*", "*"), None).await?;
    while let Some(page) = letters.page().await? {
        for letters in page.chunks(CHUNK) {
            import_letters(store, queues, letters).await?;
        }
    }
    let import_jobs = |jobs: Vec<Job>| async {
        let mut transaction = store.begin().await?;
        fold(&mut transaction, &Vec::from_iter(jobs.into_iter().map(Raw::found)), Duration::MAX).await?;
        commit(transaction, queues).await
    };
    Copies::new(connection).read_all(import_jobs).await
}

async fn import_letters(store: &Store, queues: &Queues, letters: &[Stored]) -> Result<()> {
    let records = letters.iter().flat_map(|letter| Record::decode(letter.payload.clone()));
    let dead =
        BTreeMap::from_iter(records.filter(|record| record.state() == State::Dead).filter_map(|record| {
            let job = record.job.clone().filter(|job| job.check().is_ok())?;
            Some((job.uuid(), (job, record)))
        }));
    let mut transaction = store.begin().await?;
    let mut stored = transaction.load(&Vec::from_iter(dead.keys().copied())).await?.into_iter().peekable();
    for (id, (job, record)) in dead {
        let row = stored.next_if(|row| row.id == id).unwrap_or_else(|| Row { id, ..Row::default() });
        if !is_spent(&row.record, &job) {
            let mut change = Change::begin(&mut transaction, row);
            change.replace(&mut transaction, record);
            change.finish(&mut transaction, true);
        }
    }
    commit(transaction, queues).await
}

/// The jobs at the gate whose time or signal may have come may have run. From here on they count as out,
/// so the audit finds their copies or reports them as lost.
async fn doubt_held_jobs(store: &Store, queues: &Queues, ours: Identity) -> Result<()> {
    for lane in store.unfinished_lanes().await?.iter().filter(|lane| lane.at_gate) {
        let mut cursor = Cursor::FIRST;
        loop {
            let page = store.quiet(lane, i64::MAX, &mut cursor, CHUNK).await?;
            if page.is_empty() {
                break;
            }
            let Some(mut transaction) = begin_as(store, ours).await? else { return Ok(()) };
            doubt(&mut transaction, &Vec::from_iter(page.iter().map(|(id, _)| *id))).await?;
            commit(transaction, queues).await?;
        }
    }
    // These may have been published too.
    let Some(mut transaction) = begin_as(store, ours).await? else { return Ok(()) };
    transaction.take_releases(i64::MAX).await?;
    transaction.drop_effects(Action::PutBack).await?;
    commit(transaction, queues).await
}

/// The store that is gone may also have released the jobs whose return a collector was given, and has not acked.
async fn doubt_returns(
    connection: &Connection,
    store: &Store,
    queues: &Queues,
    ours: Identity,
) -> Result<()> {
    let consumer = Consumer::collector(connection.streams());
    let Some(last_given) = consumer.info().await?.map(|info| info.delivered.stream_seq) else {
        return Ok(());
    };
    let mut batches = Walk::begin(&consumer.stream, consumer.filter, None).await?;
    while let Some(page) = batches.page().await?.filter(|page| page[0].sequence <= last_given) {
        let given = page.iter().filter(|batch| batch.sequence <= last_given);
        let events =
            given.flat_map(|batch| split(&batch.payload, batch.sequence, batch.stored_at())).flatten();
        let returns = Vec::from_iter(events.filter(|raw| raw.check().is_ok_and(|it| it.returned.is_some())));
        let Some(mut transaction) = begin_as(store, ours).await? else { return Ok(()) };
        fold(&mut transaction, &returns, Duration::MAX).await?;
        let ids = Vec::from_iter(BTreeSet::from_iter(returns.iter().map(|raw| raw.glance().job)));
        for ids in ids.chunks(CHUNK) {
            doubt(&mut transaction, ids).await?;
        }
        commit(transaction, queues).await?;
    }
    Ok(())
}

async fn doubt(transaction: &mut Transaction, ids: &[Uuid]) -> Result<()> {
    let (rows, now) = (transaction.load(ids).await?, time::now());
    for row in rows.into_iter().filter(|row| row.record.at_gate && !row.record.rests_beyond(now)) {
        let mut change = Change::begin(transaction, row);
        held::doubt(&mut change.row.record);
        change.finish(transaction, true);
    }
    Ok(())
}

/// Nothing once another collector has taken over, since the gate then holds new jobs, which are beyond doubt.
async fn begin_as(store: &Store, ours: Identity) -> Result<Option<Transaction>> {
    let mut transaction = store.begin().await?;
    Ok((transaction.fact().await? == Some(ours)).then_some(transaction))
}

async fn commit(mut transaction: Transaction, queues: &Queues) -> Result<()> {
    let rules_of = |queue: &str| {
        keeper::rules(&queues.settings.borrow(), queue, 0).map(|rules| Rules { is_in_doubt: true, ..rules })
    };
    keeper::decide(&mut transaction, &Bounds { rules_of: &rules_of, max_body: None }, &mut Ended::default())
        .await?;
    transaction.commit().await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use jetjobs_core::lifecycle::apply;
    use jetjobs_core::model::wire::Event;
    use jetjobs_core::model::{Nats, Submission};
    use jetjobs_local_nats::Server;

    use super::*;
    use crate::store::{Effect, Keep};

    #[tokio::test]
    async fn no_job_that_may_have_run_is_left_to_be_published_unless_another_collector_was_first() {
        let ((store, _folder), server) = (Store::scratch().await, Server::start().await.unwrap());
        let connection = Connection::open(&Nats::from(server.url()), "test").await.unwrap();
        let (queues, id) = (Queues::follow(&connection).await.unwrap(), time::new_id());
        let job = Submission::from_json(&r#"{"kind": "a"}"#.into()).unwrap().into_job(id, 1).unwrap();
        let (mut transaction, mut row) = (store.begin().await.unwrap(), Row { id, ..Row::default() });
        transaction.cause(Effect::new(Action::PutBack, &job));
        apply(&mut row.record, Event::arrival(job));
        transaction.put(&mut row, Keep::Live, 1);
        transaction.commit().await.unwrap();

        let current = store.change_fact(|_| Identity { count: 1, ..Identity::of(id) }).await.unwrap();
        for (found, stays) in [(Identity::of(id), true), (current, false)] {
            doubt_held_jobs(&store, &queues, found).await.unwrap();
            assert_eq!(store.get_many(&[id]).await.unwrap()[&id].at_gate, stays);
            assert_eq!(store.has_pending(Action::PutBack).await.unwrap(), stays);
        }
    }
}
