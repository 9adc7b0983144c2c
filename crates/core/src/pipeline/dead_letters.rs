//! `job-dlq`: a copy of every job that the store holds as dead, and of no other.

use async_nats::HeaderMap;

use super::Pipeline;
use crate::{
    Result, info,
    wire::{CONTENT_TYPE, Job, Message, Record, clip},
};

const RECORD: &str = "application/vnd.jetjobs.v1.record";
const HEADER_ERROR_BYTES: usize = 256;

impl Pipeline {
    /// Writes a dead job's record to `job-dlq`, in place of any earlier one.
    ///
    /// Only the collector calls this, after its commit: a worker that dies mid-hop can fork a job,
    /// and the store alone knows which end stood.
    pub async fn write_dead_letter(&self, record: &Record) -> Result<()> {
        let Some(job) = &record.job else { return Ok(()) };
        // The body is protobuf; these are for someone browsing with `nats stream view`.
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, RECORD);
        headers.insert("Jetjobs-Kind", job.kind.as_str());
        headers.insert(
            "Jetjobs-Reason",
            info::DeadReason::from_wire(record.dead_reason()).map_or("", |reason| reason.as_str()),
        );
        headers
            .insert("Jetjobs-Error", clip(record.error.replace(char::is_control, " "), HEADER_ERROR_BYTES));
        self.broker()
            .publish(self.dead_letter_subject(job), Some(headers), record.encode_to_vec().into())
            .await?;
        Ok(())
    }

    /// Takes a job that was replayed or purged out of `job-dlq`, if it is there.
    pub async fn remove_dead_letter(&self, job: &Job) -> Result<()> {
        let dlq = &self.names().dlq;
        if let Some(letter) = self.broker().last_message(dlq, &self.dead_letter_subject(job)).await? {
            self.broker().delete_message(dlq, letter.sequence).await?;
        }
        Ok(())
    }

    fn dead_letter_subject(&self, job: &Job) -> String {
        self.names().dead_letter(&job.queue, &job.uuid().to_string())
    }
}
