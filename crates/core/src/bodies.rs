//! Large payloads and results, in the object store. Each object's name begins with its job's id.

use bytes::Bytes;
use jetjobs_jetstream::Objects;
use jiff::Timestamp;
use uuid::Uuid;

use crate::model::info::JobInfo;
use crate::model::time;
use crate::model::wire::{Body, INLINE_BYTES, Job, Record};
use crate::topology::Connection;
use crate::{Error, Result};

pub struct Bodies(Objects);

impl Bodies {
    pub fn new(connection: &Connection) -> Self {
        Self(connection.objects())
    }

    pub(crate) async fn spill_payload(&self, job: &mut Job) -> Result<()> {
        let id = job.uuid();
        match &mut job.payload {
            Some(payload) => self.spill(id, payload).await,
            None => Ok(()),
        }
    }

    /// Moves a large body of job `id` to the object store. A small one is left as it is.
    pub async fn spill(&self, id: Uuid, body: &mut Body) -> Result<()> {
        if body.inline.len() <= INLINE_BYTES { Ok(()) } else { self.put_away(id, body).await }
    }

    /// The same, whatever its size.
    pub(crate) async fn put_away(&self, id: Uuid, body: &mut Body) -> Result<()> {
        // Unique, so that a repeat never writes over an object that someone is reading.
        let object = format!("{id}.{}", time::new_id());
        if let Err(error) = Box::pin(self.0.put(&object, &body.inline)).await {
            let _ = Box::pin(self.remove(&object)).await;
            return Err(error.into());
        }
        body.object_size = std::mem::take(&mut body.inline).len() as u64;
        body.object = object;
        Ok(())
    }

    /// A body's bytes, wherever they are; nothing if its object has been removed.
    pub async fn load(&self, body: &Body) -> Result<Option<Bytes>> {
        match body.object.as_str() {
            "" => Ok(Some(body.inline.clone())),
            object if parse_name(object).is_some() => {
                Ok(Box::pin(self.0.get(object, body.object_size)).await?)
            }
            _ => Ok(None),
        }
    }

    /// Brings a body's bytes back from the object store. If they have been removed, it is left as it is.
    pub async fn fetch(&self, body: &mut Body) -> Result<()> {
        if let Some(inline) = self.load(body).await? {
            (body.inline, body.object, body.object_size) = (inline, String::new(), 0);
        }
        Ok(())
    }

    /// A job as users see it, with a large payload or result fetched if it is JSON.
    pub async fn describe(&self, mut record: Record) -> Result<JobInfo> {
        let payload = record.job.as_mut().and_then(|job| job.payload.as_mut());
        for body in [payload, record.result.as_mut()].into_iter().flatten().filter(|body| body.is_json()) {
            self.fetch(body).await?;
        }
        Ok(JobInfo::from_record(record))
    }

    /// Writes an object from a backup under its old name, unless it is there. A part of it is replaced.
    pub async fn restore(&self, object: &str, bytes: &Bytes) -> Result<()> {
        parse_name(object).ok_or_else(|| Error::invalid("object", "is not the name of a body"))?;
        if self.0.get(object, bytes.len() as u64).await?.is_some() {
            return Ok(());
        }
        self.0.remove(object).await?;
        Ok(self.0.put(object, bytes).await?)
    }

    /// The objects of job `id`, or of all jobs: the name of each, its job, and when it was begun.
    pub async fn list(&self, id: Option<Uuid>) -> Result<Vec<(String, Uuid, Timestamp)>> {
        let names = self.0.names(&id.map_or(">".to_owned(), |id| format!("{id}.*"))).await?;
        Ok(names
            .into_iter()
            .filter_map(|name| parse_name(&name).map(|(id, begun)| (name, id, begun)))
            .collect())
    }

    /// Removes an object, whole or half written.
    pub async fn remove(&self, object: &str) -> Result<()> {
        if parse_name(object).is_some() {
            self.0.remove(object).await?;
        }
        Ok(())
    }
}

/// Also the check that a name from an envelope is no wildcard.
fn parse_name(object: &str) -> Option<(Uuid, Timestamp)> {
    let (id, unique) = object.split_once('.')?;
    let (seconds, _) = unique.parse::<Uuid>().ok()?.get_timestamp()?.to_unix();
    Some((id.parse().ok()?, Timestamp::from_second(seconds.try_into().ok()?).ok()?))
}
