//! Reading every trace that jobs have left, straight from the streams and the database.

use std::collections::{HashMap, HashSet};

use jetjobs_core::flow::{decode_envelope, decode_queued};
use jetjobs_core::lifecycle;
use jetjobs_core::model::wire::{DeadReason, Event, EventBatch, Job, Message, Page, Record};
use jetjobs_core::topology::Consumer;
use jetjobs_jetstream::{Delivery, Result, Stream, Walk, absent_on, code};
use sqlx::postgres::PgRow;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{ConnectOptions, Connection, FromRow, PgConnection, query_as};
use uuid::Uuid;

use super::Rig;
use crate::script::digest;
use crate::until_some;

/// Earlier runs come last, in their order.
const RECORDS: &str =
    "SELECT id, record, 0 FROM records UNION ALL SELECT id, runs, up_to FROM history ORDER BY 3";

const PUT_BACKS: &str = "SELECT job FROM effects WHERE action = 6";

/// What the store knows.
#[derive(Default)]
pub(super) struct Records {
    pub(super) is_restored: bool,
    pub(super) jobs: HashMap<Uuid, Record>,
    /// The digests of the messages that were no jobs.
    pub(super) garbage: HashSet<u64>,
    pub(super) workflows: HashSet<Uuid>,
    /// The job and the name of each step that has finished.
    pub(super) steps: HashSet<(Uuid, String)>,
    /// The jobs of which it is to publish a copy, unless it finds that done.
    pub(super) unpublished: HashSet<Uuid>,
    pub(super) signals: HashSet<SignalId>,
}

/// Its job, its name and its key.
type SignalId = (Uuid, String, String);

/// What the work streams hold.
#[derive(Default)]
pub(super) struct Messages {
    pub(super) copies: HashMap<Uuid, Vec<JobCopy>>,
    pub(super) events: HashMap<Uuid, Vec<Event>>,
    /// Those of the events that return a job to the gate, and that a collector has been given.
    pub(super) given_returns: Vec<Event>,
    pub(super) workflows: HashSet<Uuid>,
    pub(super) signals: HashSet<SignalId>,
    /// The digests of the messages of the inbox that are no jobs.
    pub(super) queued_garbage: HashSet<u64>,
    /// Those of the messages that an event says were none.
    pub(super) reported_garbage: HashSet<u64>,
}

#[derive(PartialEq)]
pub(super) struct JobCopy {
    pub(super) job: Job,
    /// Tells a resend's two copies apart. A copy in the schedule has none, since it is stored anew when it fires.
    queued_at: Option<i64>,
}

impl Rig {
    pub(super) async fn records(&self) -> Records {
        let (mut records, uuid) = (Records::default(), |id: Vec<u8>| Uuid::from_slice(&id).expect("an id"));
        for (id, bytes, up_to) in self.rows::<(_, Vec<u8>, i64)>(RECORDS).await {
            let record = Record::decode(&*bytes).expect("a record");
            if up_to == 0 {
                records.add(record);
            } else if let Some(whole) = records.jobs.get_mut(&uuid(id)) {
                lifecycle::merge_runs(&mut whole.runs, record.runs);
            }
        }
        for (bytes,) in self.rows::<(Vec<u8>,)>("SELECT jobs FROM releases").await {
            let released =
                Page::decode(&*bytes).expect("a release").records.into_iter().flat_map(|it| it.job);
            records.unpublished.extend(released.map(|job| job.uuid()));
        }
        for (bytes,) in self.rows::<(Vec<u8>,)>(PUT_BACKS).await {
            records.unpublished.insert(Job::decode(&*bytes).expect("a job").uuid());
        }
        let workflows = self.rows("SELECT id FROM workflows").await.into_iter();
        records.workflows = workflows.map(|(id,)| uuid(id)).collect();
        let steps = self.rows("SELECT id, name FROM steps WHERE finished > 0").await.into_iter();
        records.steps =
            steps.map(|(id, name)| (uuid(id), String::from_utf8(name).expect("a name"))).collect();
        let signals = self.rows("SELECT id, name, idempotency_key FROM signals").await.into_iter();
        records.signals = signals.map(|(id, name, key)| (uuid(id), name, key)).collect();
        records
    }

    async fn rows<R>(&self, select: &'static str) -> Vec<R>
    where
        R: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
    {
        let read = async || {
            if let Some(url) = self.database_url() {
                return query_as(select).fetch_all(&mut PgConnection::connect(&url).await?).await;
            }
            let mut store = SqliteConnectOptions::new().filename(self.store_file()).connect().await?;
            let rows = query_as(select).fetch_all(&mut store).await;
            store.close().await.and(rows)
        };
        until_some("the store's rows", async || read().await.ok()).await
    }

    /// Adds the dead letters that are news to `records`.
    pub(super) async fn add_letters(&self, records: &mut Records) {
        let dlq = self.connection().await.dlq();
        for letter in until_some("the dead letters", async || read(&dlq).await.ok()).await {
            let letter = Record::decode(letter.payload).expect("a record");
            let job = letter.job.as_ref().expect("a dead job");
            if !records.jobs.get(&job.uuid()).is_some_and(|record| lifecycle::is_spent(record, job)) {
                records.add(letter);
            }
        }
    }

    /// The messages that are in a queue, or are due and on their way to one, each with its job.
    pub(super) async fn copies(&self) -> Result<Vec<(Job, Delivery)>> {
        let connection = self.connection().await;
        let mut messages = read(&connection.schedule()).await?;
        messages.retain(|message| *message.subject == connection.names().due());
        messages.extend(read(&connection.inbox()).await?);
        Ok(messages.into_iter().filter_map(|it| Some((decode_envelope(&it).ok()?, it))).collect())
    }

    /// The work streams at one moment. It waits until what was on its way to them has arrived.
    pub(super) async fn messages_at_rest(&self) -> Messages {
        let connection = self.connection().await;
        let (schedule, inbox, results) = (connection.schedule(), connection.inbox(), connection.results());
        let (held, collector) = (connection.held(), Consumer::collector(connection.streams()));
        let standing = async || {
            Some([extent(&inbox).await.ok()?, extent(&held).await.ok()?, extent(&results).await.ok()?])
        };
        until_some("the streams to stand still", async || {
            let (before, mut messages) = (standing().await?, Messages::default());
            for message in read(&schedule).await.ok()? {
                // The rest are the alarms of cron schedules.
                decode_envelope(&message).into_iter().for_each(|job| messages.add_copy(job, None));
            }
            for message in read(&inbox).await.ok()? {
                match decode_queued(&message) {
                    Ok(job) => messages.add_copy(job, Some(message.stored_at)),
                    Err(_) => _ = messages.queued_garbage.insert(digest(&message.payload)),
                }
            }
            let consumer =
                absent_on(results.consumer(&collector.name).await, &[code::STREAM_NOT_FOUND]).ok()?;
            let last_given = consumer.flatten().map_or(0, |info| info.delivered.stream_seq);
            for message in read(&held).await.ok()?.into_iter().chain(read(&results).await.ok()?) {
                for bytes in EventBatch::decode(message.payload).expect("a batch of events").events {
                    let event = Event::decode(bytes).expect("an event");
                    if event.returned.is_some() && message.sequence <= last_given {
                        messages.given_returns.push(event.clone());
                    }
                    messages.add_event(event);
                }
            }
            (standing().await? == before).then_some(messages)
        })
        .await
    }
}

impl Records {
    /// As a collector does that takes a store over: any job at the gate may have been released since.
    pub(super) fn doubt(&mut self, streams: &Messages) {
        self.is_restored = true;
        self.unpublished.clear();
        for returns in [&[], &streams.given_returns[..]] {
            for event in returns {
                let id = event.job.as_ref().expect("an event's job").uuid();
                lifecycle::apply(self.jobs.entry(id).or_default(), event.clone());
            }
            self.jobs.values_mut().filter(|record| record.at_gate).for_each(lifecycle::held::doubt);
        }
    }

    fn add(&mut self, mut record: Record) {
        let reason = record.dead_reason();
        let Some(job) = &mut record.job else { return };
        self.garbage.extend(take_payload(job, reason));
        self.jobs.insert(job.uuid(), Record { result: None, ..record });
    }
}

impl Messages {
    pub(super) fn add_copy(&mut self, job: Job, queued_at: Option<i64>) {
        let copies = self.copies.entry(job.uuid()).or_default();
        copies.push(JobCopy { job: Job { payload: None, ..job }, queued_at });
    }

    fn add_event(&mut self, mut event: Event) {
        if let Some(mut workflow) = event.workflow {
            self.workflows.insert(workflow.uuid());
            let jobs = workflow.take_jobs().expect("a workflow's jobs");
            return jobs.into_iter().for_each(|job| self.add_event(Event::arrival(job)));
        }
        let reason = event.dead_reason();
        let job = event.job.as_mut().expect("an event's job");
        if let Some(signal) = event.signal {
            self.signals.insert((job.uuid(), signal.name, signal.key));
            return;
        }
        self.reported_garbage.extend(take_payload(job, reason));
        self.events.entry(job.uuid()).or_default().push(event);
    }
}

/// Drops a job's payload, and gives its digest if the job stands for a message that was none.
fn take_payload(job: &mut Job, reason: DeadReason) -> Option<u64> {
    job.payload.take().filter(|_| reason == DeadReason::Undecodable).map(|payload| digest(&payload.inline))
}

/// How many messages a stream holds and its last sequence, if it exists.
async fn extent(stream: &Stream) -> Result<Option<(u64, u64)>> {
    let info = absent_on(stream.info().await, &[code::STREAM_NOT_FOUND])?;
    Ok(info.map(|info| (info.state.messages, info.state.last_seq)))
}

/// All of a stream, with what moves to its end meanwhile. One that is missing holds nothing.
async fn read(stream: &Stream) -> Result<Vec<Delivery>> {
    let mut messages = Vec::new();
    let walk = absent_on(Walk::begin(stream, ">".to_owned(), None).await, &[code::STREAM_NOT_FOUND])?;
    let Some(mut walk) = walk else { return Ok(messages) };
    loop {
        walk.extend().await?;
        let Some(page) = walk.page().await? else { return Ok(messages) };
        messages.extend(page.into_iter().map(|message| Delivery::from_stored(stream, message)));
    }
}
