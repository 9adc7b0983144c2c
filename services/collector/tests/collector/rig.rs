//! A broker, a database and any number of collectors.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use jetjobs_core::Error;
use jetjobs_core::flow::Mover;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Event, EventBatch, Filter, Job, List, Message, Record, State, Stats};
use jetjobs_core::query::Queries;
use jetjobs_core::topology::Connection;
use jetjobs_local_nats::Server;
use jetjobs_runtime::Config;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::database::{Database, Engine};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    collectors: Vec<(CancellationToken, AbortOnDropHandle<anyhow::Result<()>>)>,
    pub connection: Connection,
    pub queries: Queries,
    pub mover: Mover,
    pub config: Config,
    pub database: Database,
    pub server: Server,
}

impl Rig {
    pub async fn new(engine: Engine) -> Self {
        Self::with(engine, "").await
    }

    /// With one collector that is answering.
    pub async fn with(engine: Engine, toml: &str) -> Self {
        let mut rig = Self::without_collector(engine, toml).await;
        rig.start_collector();
        rig.settled().await;
        rig
    }

    pub async fn without_collector(engine: Engine, toml: &str) -> Self {
        let (server, database) = tokio::join!(Server::start(), Database::new(engine));
        let (server, mut config) = (server.unwrap(), Config::from_toml(toml).unwrap());
        config.nats.url = server.url();
        config.store.url = database.url.as_str().into();
        let connection = Connection::open(&config.nats, "test").await.unwrap();
        let (queries, mover) = (Queries::new(&connection), Mover::new(&connection));
        Self { collectors: Vec::new(), connection, queries, mover, config, database, server }
    }

    pub fn start_collector(&mut self) {
        let shutdown = CancellationToken::new();
        let task = tokio::spawn(jetjobs_collector::run(self.config.clone(), shutdown.clone()));
        self.collectors.push((shutdown, AbortOnDropHandle::new(task)));
    }

    /// Also checks that none has failed.
    pub async fn stop_collectors(&mut self) {
        self.collectors.iter().for_each(|(shutdown, _)| shutdown.cancel());
        for (_, task) in self.collectors.drain(..) {
            task.await.unwrap().unwrap();
        }
    }

    /// A job that is accepted just now also gets a copy, or the audit would rightly find it lost.
    pub async fn send(&self, events: impl IntoIterator<Item = Event>) {
        let events = Vec::from_iter(events);
        let is_fresh =
            |job: &Job| job.check().is_ok() && time::between(job.made_at(), time::now()) < PATIENCE;
        let accepted =
            events.iter().filter(|event| event.state() == State::Queued).flat_map(|event| event.job.clone());
        let publish = async |mut job: Job| self.mover.move_on(&mut job).await;
        try_join_all(accepted.filter(is_fresh).map(publish)).await.unwrap();
        try_join_all(events.iter().map(|event| self.mover.record(event))).await.unwrap();
    }

    /// Sends `jobs` to the gate.
    pub async fn hold(&self, jobs: &[Job]) {
        let events = jobs.iter().map(|job| Event::arrival(job.clone()).encode_to_vec().into()).collect();
        let batch = EventBatch { events, ..EventBatch::default() }.encode_to_vec();
        self.connection.held().publish(self.connection.names().arrivals(), &[], batch.into()).await.unwrap();
    }

    /// Sends `events`, and waits until they are stored.
    pub async fn store(&self, events: impl IntoIterator<Item = Event>) -> Stats {
        self.send(events).await;
        self.settled().await
    }

    pub async fn settled(&self) -> Stats {
        until("job-results is empty", async || {
            self.queries.stats().await.ok().filter(|stats| stats.lag_batches == 0)
        })
        .await
    }

    /// The job with all that has been sent, if it is kept.
    pub async fn get(&self, job: &Job) -> Option<Record> {
        until("a job is looked up", async || match self.queries.get_caught_up(job.uuid()).await {
            Ok(record) => Some(Some(record)),
            Err(Error::NotFound(_)) => Some(None),
            Err(_) => None,
        })
        .await
    }

    pub async fn state(&self, job: &Job) -> Option<State> {
        self.get(job).await.map(|record| record.state())
    }

    /// The ids on all pages of a list.
    pub async fn listed(&self, filter: &Filter, limit: u32) -> Vec<Uuid> {
        let (mut ids, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self
                .queries
                .list(List { filter: Some(filter.clone()), limit, cursor, oldest_first: false })
                .await
                .unwrap();
            assert!(page.records.len() <= limit as usize);
            ids.extend(page.records.iter().flat_map(|record| &record.job).map(Job::uuid));
            cursor = page.next;
            if cursor.is_empty() {
                return ids;
            }
        }
    }

    /// Waits until `job-dlq` holds exactly these jobs, and nothing is left to do.
    pub async fn expect_letters(&self, jobs: impl IntoIterator<Item = &Job>) {
        let names = self.connection.names();
        let subject = |job: &Job| names.dead_letter(&job.queue, &job.uuid().to_string());
        let expected: BTreeSet<_> = jobs.into_iter().map(subject).collect();
        until("job-dlq matches", async || {
            let is_done = self.database.rows("effects").await == 0;
            let letters = self.connection.dlq().subjects(">").await.ok()?;
            (is_done && letters.keys().eq(&expected)).then_some(())
        })
        .await;
    }

    /// Makes `job-dlq` refuse what takes it over `bytes`, as a full disk would. No limit is -1.
    pub async fn set_max_bytes_of_dlq(&self, bytes: i64) {
        let dlq = self.connection.dlq();
        let mut info: serde_json::Value = dlq.api("STREAM.INFO", &serde_json::Value::Null).await.unwrap();
        info["config"]["max_bytes"] = bytes.into();
        dlq.api::<serde_json::Value>("STREAM.UPDATE", &info["config"]).await.unwrap();
    }
}

pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

/// The jobs kept in `state`, and how many have ever ended in it.
pub fn counted(stats: &Stats, state: State) -> (u64, u64) {
    let counts = stats.counts.iter().filter(|count| count.state() == state);
    counts.fold((0, 0), |(jobs, total), count| (jobs + count.jobs, total + count.total))
}
