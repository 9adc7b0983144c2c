//! Letting in a row of an outbox. It has its id already, may be sent twice, and has nobody to be refused to: so
//! whatever is wrong with it becomes its end.

use bytes::Bytes;
use opentelemetry::Context;
use serde_json::Value;
use uuid::Uuid;

use super::submitter::{Origin, Submitter};
use crate::flow::Spot;
use crate::model::wire::{Body, DeadReason, Event, Job, Label, MAX_LABELS, State, check_labels};
use crate::model::{Submission, names, time};
use crate::{Error, Result};

/// What a row comes to.
pub enum Relayed {
    Job(Box<Job>),
    Dead(Box<Event>),
}

impl Submitter {
    /// Reads a row, of which there is only the size if it is far too large.
    pub fn read_row(&self, id: Uuid, row: Result<Bytes, u64>) -> Relayed {
        let read = |json: &Bytes| {
            let job = Submission::from_json(json)?.into_job(id, time::now())?;
            self.queues.limits().check_body(job.payload_size()).map(|()| Box::new(job))
        };
        let (json, error) = match row.map(|json| (read(&json), json)) {
            Ok((Ok(mut job), _)) => {
                // If it is sent twice, the claim drops one copy.
                job.unclaimed = true;
                return match self.choose_way(&mut job) {
                    Ok(()) => Relayed::Job(job),
                    Err(error) => Relayed::Dead(refused(*job, &error).into()),
                };
            }
            Ok((Err(error), json)) => (json, error.to_string()),
            Err(size) => ("null".into(), format!("{size} bytes is over the limit (limits.body)")),
        };
        let is_kept = self.queues.limits().check_body(json.len() as u64).is_ok();
        let job = Job {
            payload: Some(Body::json(if is_kept { json.clone() } else { "null".into() })),
            ..salvage(id, &json)
        };
        Relayed::Dead(
            Event::dead(job, DeadReason::Undecodable, format!("an outbox row is not a job: {error}")).into(),
        )
    }

    /// Stores a row's job or its end. When this succeeds, the row may be deleted.
    pub async fn relay(&self, row: Relayed, parent: &Context, spot: Option<&Spot>) -> Result<()> {
        let job = match row {
            Relayed::Job(job) if self.was_relayed_long_ago(&job).await? => return Ok(()),
            Relayed::Job(job) => job,
            Relayed::Dead(end) => return Box::pin(self.end_unsent(*end)).await,
        };
        let own = job.clone();
        let end = match self.submit_job(job, Origin::Relayed(parent, spot)).await {
            Ok(submitted) if submitted.id == own.uuid() => return Ok(()),
            Ok(submitted) => {
                let replaced_by = Bytes::copy_from_slice(submitted.id.as_bytes());
                Event { replaced_by, ..Event::new(*own, State::Cancelled) }
            }
            Err(error @ (Error::Invalid { .. } | Error::Conflict(_))) => refused(*own, &error),
            Err(error) => return Err(error),
        };
        Box::pin(self.end_unsent(end)).await
    }

    /// A claim lasts only as long as a key. For a row that may be older, only the store can tell.
    async fn was_relayed_long_ago(&self, job: &Job) -> Result<bool> {
        let age = time::between(time::of_id(job.uuid()), time::now());
        if self.queues.key_life().is_none_or(|life| age < life / 2) {
            return Ok(false);
        }
        let known = Box::pin(self.spent.glance(job)).await;
        let unknown =
            || Error::Unavailable("no collector can say whether an old row was relayed before".into());
        known.map(|record| record.state().is_end()).ok_or_else(unknown)
    }

    async fn end_unsent(&self, mut event: Event) -> Result<()> {
        if let Some(job) = &mut event.job {
            // The key is not this job's, and the gate has never heard of it.
            (job.key, job.unclaimed, job.held) = (String::new(), false, false);
            self.bodies.spill_payload(job).await?;
        }
        // An arrival changes no job that is known. This row may have been let in before, under other settings.
        self.mover.record(&Event { arrives: true, ..event }).await
    }
}

fn refused(job: Job, error: &Error) -> Event {
    Event::dead(job, DeadReason::Permanent, error.to_string())
}

/// A stand-in for a row that is no job, which the searches for that job find.
fn salvage(id: Uuid, json: &[u8]) -> Job {
    let (row, now) = (serde_json::from_slice::<Value>(json).unwrap_or_default(), time::now());
    let label = |(name, value): (&String, &Value)| Label {
        name: name.clone(),
        value: value.as_str().map_or_else(|| value.to_string(), str::to_owned),
    };
    let labels = row["labels"].as_object().into_iter().flatten().map(label);
    let labels = labels.filter(|label| check_labels("labels", std::slice::from_ref(label)).is_ok());
    let queue = row["queue"].as_str().filter(|queue| names::check_name("queue", queue).is_ok());
    Job {
        id: Bytes::copy_from_slice(id.as_bytes()),
        kind: names::UNDECODABLE_KIND.into(),
        queue: queue.unwrap_or(names::DEFAULT_QUEUE).into(),
        tenant: row["tenant"]
            .as_str()
            .filter(|it| names::check_tenant(it).is_ok())
            .unwrap_or_default()
            .into(),
        labels: labels.take(MAX_LABELS).collect(),
        created_at: now,
        ready_at: now,
        ..Job::default()
    }
}
