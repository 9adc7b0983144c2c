//! Large payloads and results, in the object store.
//!
//! The layout is the standard one, so `nats object get` reads them. It is written here because
//! async-nats leaves a tombstone for every object that it deletes, and chunks that nothing names
//! when an upload is cut short. Here every chunk's subject names its job.

use base64::{Engine, prelude::BASE64_URL_SAFE};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Pipeline;
use crate::{
    Error, Result,
    wire::{Body, Job},
};

/// A body up to this size travels inside messages. A record holds two, and must fit in one message.
pub const INLINE_BYTES: usize = 128 << 10;
const CHUNK_BYTES: usize = 512 << 10;
const CHUNKS_IN_FLIGHT: usize = 4;

impl Pipeline {
    /// Refuses a payload or result that is over the limit.
    pub fn check_size(&self, size: u64) -> Result<()> {
        let limit = self.settings().borrow().limits.body.0;
        if size > limit { Err(Error::TooLarge { size, limit }) } else { Ok(()) }
    }

    pub(super) async fn spill_payload(&self, job: &mut Job) -> Result<()> {
        let id = job.uuid();
        match &mut job.payload {
            Some(payload) => self.spill(id, payload).await,
            None => Ok(()),
        }
    }

    /// Moves a large body of job `id` to the object store. A small one is left as it is.
    pub async fn spill(&self, id: Uuid, body: &mut Body) -> Result<()> {
        if body.inline.len() <= INLINE_BYTES {
            return Ok(());
        }
        // Unique, so that a repeat never writes over an object that someone is reading.
        let object = format!("{id}.{}", Uuid::now_v7());
        if let Err(error) = Box::pin(self.upload(&object, &body.inline)).await {
            let _ = Box::pin(self.remove_object(&object)).await;
            return Err(error);
        }
        body.object_size = std::mem::take(&mut body.inline).len() as u64;
        body.object = object;
        Ok(())
    }

    /// A body's bytes, wherever they are; nothing if its object has been removed.
    pub async fn load(&self, body: &Body) -> Result<Option<Bytes>> {
        match body.object.as_str() {
            "" => Ok(Some(body.inline.clone())),
            object if parse_name(object).is_some() => Box::pin(self.download(object, body.object_size)).await,
            _ => Ok(None),
        }
    }

    /// The objects of job `id`, or of all jobs: the name of each, its job, and when it was begun.
    pub async fn objects(&self, id: Option<Uuid>) -> Result<Vec<(String, Uuid, Timestamp)>> {
        let prefix = self.chunk_subject("");
        let filter = id.map_or_else(|| format!("{prefix}>"), |id| format!("{prefix}{id}.*"));
        let subjects = self.broker().subjects(&self.bodies_stream(), &filter).await?;
        let names = subjects.keys().filter_map(|subject| subject.strip_prefix(&prefix));
        Ok(names
            .filter_map(|name| parse_name(name).map(|(id, begun)| (name.to_owned(), id, begun)))
            .collect())
    }

    /// Removes an object, whole or half written, without a trace.
    pub async fn remove_object(&self, object: &str) -> Result<()> {
        if parse_name(object).is_some() {
            // The chunks go last, since it is by them that a leftover is found.
            self.broker().purge(&self.bodies_stream(), &self.meta_subject(object)).await?;
            self.broker().purge(&self.bodies_stream(), &self.chunk_subject(object)).await?;
        }
        Ok(())
    }

    async fn upload(&self, object: &str, bytes: &Bytes) -> Result<()> {
        let chunks: Vec<_> = bytes.chunks(CHUNK_BYTES).map(|chunk| bytes.slice_ref(chunk)).collect();
        let count = chunks.len();
        let mut digest = Sha256::new();
        let publishes = stream::iter(chunks).map(|chunk: Bytes| {
            digest.update(&chunk);
            self.broker().publish(self.chunk_subject(object), None, chunk)
        });
        let stored: Vec<_> = publishes.buffered(CHUNKS_IN_FLIGHT).try_collect().await?;
        if !stored.is_sorted_by_key(|confirmation| confirmation.seq) {
            return Err(Error::Unavailable("a large body's chunks were stored out of order".into()));
        }
        let meta = json!({
            "name": object, "bucket": self.names().bodies, "nuid": object, "size": bytes.len(), "chunks": count,
            "digest": format!("SHA-256={}", BASE64_URL_SAFE.encode(digest.finalize())), "mtime": Timestamp::now(),
        });
        self.broker().publish(self.meta_subject(object), None, meta.to_string().into()).await?;
        Ok(())
    }

    async fn download(&self, object: &str, size: u64) -> Result<Option<Bytes>> {
        let (stream, subject) = (self.bodies_stream(), self.chunk_subject(object));
        let mut bytes = BytesMut::with_capacity(size.min(self.settings().borrow().limits.body.0) as usize);
        let mut sequence = 0;
        while (bytes.len() as u64) < size {
            let mut chunks = self.broker().scan(&stream, &subject, sequence + 1, 8).await?;
            if chunks.is_empty() {
                // A replica may be behind; only the leader can say that the rest is not there.
                let Some(chunk) = self.broker().next_message(&stream, &subject, sequence + 1).await? else {
                    return Ok(None);
                };
                chunks.push(chunk);
            }
            for chunk in chunks {
                bytes.extend_from_slice(&chunk.payload);
                sequence = chunk.sequence;
            }
        }
        Ok(Some(bytes.freeze()))
    }

    pub(super) fn bodies_stream(&self) -> String {
        format!("OBJ_{}", self.names().bodies)
    }

    fn chunk_subject(&self, object: &str) -> String {
        format!("$O.{}.C.{object}", self.names().bodies)
    }

    fn meta_subject(&self, object: &str) -> String {
        format!("$O.{}.M.{}", self.names().bodies, BASE64_URL_SAFE.encode(object))
    }
}

/// Also the check that a name from an envelope is no wildcard.
fn parse_name(object: &str) -> Option<(Uuid, Timestamp)> {
    let (id, unique) = object.split_once('.')?;
    let (seconds, _) = unique.parse::<Uuid>().ok()?.get_timestamp()?.to_unix();
    Some((id.parse().ok()?, Timestamp::from_second(seconds.try_into().ok()?).ok()?))
}
