use std::sync::Arc;

use jetjobs_jetstream::{Bucket, Link, Objects, Stream, Topic};

use super::checks::{self, Service};
use super::clock;
use super::dial::dial;
use super::streams::Streams;
use crate::Result;
use crate::model::names::Names;
use crate::model::{Finding, Nats};

/// A connection to one pipeline. It does nothing but hand out handles, which keep it open.
pub struct Connection(Streams);

impl Connection {
    /// Connects as `program`, and creates whatever streams are missing.
    pub async fn open(nats: &Nats, program: &str) -> Result<Self> {
        let streams = dial(nats, program).await?;
        let findings = checks::before_start(&streams, Service::called(program)).await?;
        streams.reconcile().await.map_err(|error| checks::explain(error, &findings))?;
        tracing::info!("connected to NATS");
        findings.iter().for_each(Finding::log);
        clock::follow(&streams).await.map(|()| Self(streams))
    }

    pub fn names(&self) -> &Arc<Names> {
        &self.0.names
    }

    pub fn link(&self) -> Link {
        self.0.jetstream.link().clone()
    }

    /// Whether the streams are on other servers than the one connected to, which cannot tell when they restart.
    pub fn is_remote(&self) -> bool {
        self.0.jetstream.is_remote()
    }

    pub fn streams(&self) -> &Streams {
        &self.0
    }

    pub fn inbox(&self) -> Stream {
        self.0.stream(&self.names().inbox)
    }

    pub fn results(&self) -> Stream {
        self.0.stream(&self.names().results)
    }

    pub fn held(&self) -> Stream {
        self.0.stream(&self.names().held)
    }

    pub fn dlq(&self) -> Stream {
        self.0.stream(&self.names().dlq)
    }

    /// Queue settings, limits and cron schedules.
    pub fn settings(&self) -> Bucket {
        self.mirrored(&self.names().settings)
    }

    /// Small facts about jobs and workers, which expire.
    pub fn keys(&self) -> Bucket {
        Bucket::new(&self.0.jetstream, &self.names().keys, None)
    }

    /// Each rate-limited queue's bookings.
    pub fn rates(&self) -> Bucket {
        Bucket::new(&self.0.jetstream, &self.names().rates, None)
    }

    /// A [`crate::model::wire::Cancellation`] under each cancelled job's id.
    pub fn cancels(&self) -> Bucket {
        self.mirrored(&self.names().cancels)
    }

    /// Where the dispatchers that were started with the file of that name answer.
    pub fn dispatchers(&self, file: &str) -> Topic {
        self.topic(self.names().dispatchers(file))
    }

    /// Where the dispatchers say what is wrong with the broker's storage.
    pub fn storage_reports(&self) -> Topic {
        self.topic(self.names().storage())
    }

    /// For looking at. Only [`crate::flow::ScheduleStream`] writes to it.
    pub fn schedule(&self) -> Stream {
        self.0.stream(&self.names().schedule)
    }

    pub(crate) fn objects(&self) -> Objects {
        Objects::new(&self.0.jetstream, &self.names().bodies)
    }

    pub(crate) fn topic(&self, subject: String) -> Topic {
        Topic::new(&self.0.jetstream, subject)
    }

    fn mirrored(&self, bucket: &str) -> Bucket {
        Bucket::new(&self.0.jetstream, bucket, Some(self.topic(self.names().changed(bucket))))
    }
}
