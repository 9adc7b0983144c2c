//! `job-dlq`: a copy of every job that the store holds as dead, and of no other.
//!
//! Only the collector writes it, after its commit: a worker that dies mid-hop can fork a job, and the
//! store alone knows which end stood.

use std::sync::Arc;

use jetjobs_core::Result;
use jetjobs_core::model::names::Names;
use jetjobs_core::model::wire::{CONTENT_TYPE, Job, Message, Record, State, clip};
use jetjobs_core::model::{info, time};
use jetjobs_core::submit::Admission;
use jetjobs_core::topology::{Connection, Stored, Stream};
use jetjobs_core::trace::{self, Tracer};

use crate::store::Store;

const RECORD: &str = "application/vnd.jetjobs.v1.record";
const HEADER_ERROR_BYTES: usize = 256;

pub struct DeadLetters {
    dlq: Stream,
    admission: Admission,
    names: Arc<Names>,
    tracer: Tracer,
}

impl DeadLetters {
    pub fn new(connection: &Connection) -> Self {
        Self {
            dlq: connection.dlq(),
            admission: Admission::new(connection),
            names: Arc::clone(connection.names()),
            tracer: Tracer::global(),
        }
    }

    /// Brings the letter of `job` in line with its `record`.
    pub async fn update(&self, store: &Store, job: &Job, record: Option<&Record>) -> Result<()> {
        let dead = record.and_then(letter);
        // A letter's subject names the queue, and a job's id can come again in another.
        if dead.and_then(|dead| dead.job.as_ref()).is_none_or(|dead| dead.queue != job.queue) {
            self.remove(job).await?;
        }
        let Some(dead) = dead else { return Ok(()) };
        let began = time::system(time::now());
        self.write(&store.complete(dead.clone()).await?).await?;
        if !job.traceparent.is_empty() {
            self.tracer.start(trace::producer("dead-letter").with_start_time(began), job, &trace::of(job));
        }
        Ok(())
    }

    /// Writes a dead job's record, in place of any earlier one.
    async fn write(&self, record: &Record) -> Result<()> {
        let Some(job) = &record.job else { return Ok(()) };
        let reason = info::DeadReason::from_wire(record.dead_reason()).map_or("", info::DeadReason::as_str);
        let error = clip(record.error.replace(char::is_control, " "), HEADER_ERROR_BYTES);
        // The body is protobuf; these are for someone browsing with `nats stream view`.
        let headers = [
            (CONTENT_TYPE, RECORD),
            ("Jetjobs-Kind", &job.kind),
            ("Jetjobs-Reason", reason),
            ("Jetjobs-Error", &error),
        ];
        self.admission.admit_outcome(record.encoded_len() as u64).await?;
        self.dlq.publish(self.subject(job), &headers, record.encode_to_vec().into()).await?;
        Ok(())
    }

    /// Takes out a job that was replayed or purged, if it is there.
    async fn remove(&self, job: &Job) -> Result<()> {
        let Some(letter) = self.of(job).await? else { return Ok(()) };
        Ok(self.dlq.delete(letter.sequence).await?)
    }

    pub async fn of(&self, job: &Job) -> Result<Option<Stored>> {
        Ok(self.dlq.last(&self.subject(job)).await?)
    }

    pub async fn count(&self) -> Result<u64> {
        Ok(self.dlq.info().await?.state.messages)
    }

    /// From the leader, like the count: a server that was down can keep letters that the others have deleted.
    pub async fn page(&self, mut sequence: u64, limit: usize) -> Result<Vec<Stored>> {
        let (filter, mut letters) = (self.names.dead_letter("*", "*"), Vec::new());
        while letters.len() < limit
            && let Some(letter) = self.dlq.next(&filter, sequence).await?
        {
            sequence = letter.sequence + 1;
            letters.push(letter);
        }
        Ok(letters)
    }

    fn subject(&self, job: &Job) -> String {
        self.names.dead_letter(&job.queue, &job.uuid().to_string())
    }
}

/// What `job-dlq` should hold for the job of `record`.
pub fn letter(record: &Record) -> Option<&Record> {
    (record.state() == State::Dead).then_some(record)
}

#[cfg(test)]
mod tests {
    use jetjobs_core::model::Nats;
    use jetjobs_local_nats::Server;
    use serde_json::{Value, json};

    use super::*;

    #[tokio::test]
    async fn letters_are_listed_without_asking_a_replica() {
        let server = Server::start().await.unwrap();
        let connection = Connection::open(&Nats::from(server.url()), "test").await.unwrap();
        let letters = DeadLetters::new(&connection);
        let mut info: Value = letters.dlq.api("STREAM.INFO", &json!({})).await.unwrap();
        info["config"]["allow_direct"] = false.into();
        letters.dlq.api::<Value>("STREAM.UPDATE", &info["config"]).await.unwrap();
        for id in ["a", "b", "c", "d"] {
            letters.dlq.publish(letters.names.dead_letter("default", id), &[], "".into()).await.unwrap();
        }

        let page = letters.page(2, 2).await.unwrap();
        assert_eq!(Vec::from_iter(page.iter().map(|letter| letter.sequence)), [2, 3]);
    }
}
