//! The most that any pipeline of our shape could do: a bare client, two WorkQueue streams, results in
//! batches. A job is acked once its result is confirmed. Nothing is deduplicated, decoded or stored.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::jetstream::{
    self, Context,
    consumer::{PullConsumer, pull},
    stream::{self, RetentionPolicy},
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};

use crate::measure::{Load, System, Tally, spawn};

const JOBS: &str = "jobs";
const RESULTS: &str = "results";
/// Room for an id, a kind and a time.
const ENVELOPE_BYTES: usize = 60;
const RESULT_BATCH_BYTES: usize = 512 << 10;
/// Confirmations are slow when the server syncs every write.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Limit {
    jetstream: Context,
    message: Bytes,
    concurrency: usize,
    jobs: PullConsumer,
    ended: Tally,
    url: String,
}

impl System for Limit {
    const BATCH: usize = 1000;

    async fn connect(url: &str, load: &Load, ended: Tally) -> Result<Self> {
        let message = Bytes::from(" ".repeat(ENVELOPE_BYTES) + &load.payload.to_string());
        let jobs = work_queue(&connect(url).await?, JOBS).await?;
        let results = work_queue(&connect(url).await?, RESULTS).await?;
        spawn(collect(results, message.len(), ended.clone()));
        let jetstream = connect(url).await?;
        Ok(Self { jetstream, message, concurrency: load.concurrency, jobs, ended, url: url.to_owned() })
    }

    async fn submit(&self, jobs: usize) -> Result<()> {
        let mut confirmations = Vec::with_capacity(jobs);
        for _ in 0..jobs {
            confirmations.push(self.jetstream.publish(JOBS, self.message.clone()).await?);
        }
        for confirmation in confirmations {
            confirmation.await?;
        }
        Ok(())
    }

    async fn start_working(&mut self) -> Result<()> {
        let jobs = self.jobs.stream().max_messages_per_batch(self.concurrency).messages().await?;
        let batch = (RESULT_BATCH_BYTES / self.message.len()).clamp(1, self.concurrency);
        spawn(work(jobs, batch, connect(&self.url).await?));
        Ok(())
    }

    async fn count_results(&self) -> Result<usize> {
        Ok(*self.ended.borrow())
    }
}

async fn connect(url: &str) -> Result<Context> {
    let client = async_nats::connect(url).await?;
    Ok(jetstream::ContextBuilder::new().timeout(PATIENCE).ack_timeout(PATIENCE).build(client))
}

async fn work_queue(jetstream: &Context, name: &str) -> Result<PullConsumer> {
    let stream =
        stream::Config { name: name.to_owned(), retention: RetentionPolicy::WorkQueue, ..Default::default() };
    let consumer = pull::Config {
        durable_name: Some(name.to_owned()),
        ack_wait: PATIENCE,
        max_ack_pending: -1,
        ..Default::default()
    };
    Ok(jetstream.create_stream(stream).await?.create_consumer(consumer).await?)
}

/// One result message carries whatever gathered while the last was in flight.
async fn work(jobs: pull::Stream, batch: usize, jetstream: Context) -> Result<()> {
    let mut batches = jobs.ready_chunks(batch);
    // Or the budget that Tokio gives a task would cut every batch off at 128.
    while let Some(jobs) = tokio::task::unconstrained(batches.next()).await {
        let jobs = jobs.into_iter().collect::<Result<Vec<_>, _>>()?;
        let results = Vec::from_iter(jobs.iter().map(|job| &job.payload[..])).concat();
        jetstream.publish(RESULTS, results.into()).await?.await?;
        for job in jobs {
            job.ack().await.map_err(|error| anyhow!(error))?;
        }
    }
    Ok(())
}

async fn collect(results: PullConsumer, result_bytes: usize, ended: Tally) -> Result<()> {
    let mut batches = results.messages().await?;
    while let Some(batch) = batches.try_next().await? {
        batch.ack().await.map_err(|error| anyhow!(error))?;
        ended.send_modify(|ended| *ended += batch.payload.len() / result_bytes);
    }
    Ok(())
}
