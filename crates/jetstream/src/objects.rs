//! An object store in the standard layout, so that `nats object get` reads it.
//!
//! async-nats leaves a tombstone for every object that it deletes, and chunks that nothing names when
//! an upload is cut short. Here the chunks' subject is their object's name, so leftovers can be found.

use std::pin::pin;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use bytes::{Bytes, BytesMut};
use futures_util::stream::FuturesOrdered;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::SemaphorePermit;

use crate::{Error, JetStream, Result, Stream};

/// In base64, one still fits a message.
const CHUNK_BYTES: usize = 512 << 10;
/// A size that came from outside is believed up to this, before any byte has arrived.
const MOST_RESERVED: u64 = 64 << 20;

/// One object store. An object's name must be fit for a subject, and is never used twice.
#[derive(Clone, Debug)]
pub struct Objects {
    pub stream: Stream,
    bucket: String,
}

impl Objects {
    pub fn new(jetstream: &JetStream, bucket: &str) -> Self {
        Self { stream: Stream::new(jetstream, &format!("OBJ_{bucket}")), bucket: bucket.to_owned() }
    }

    /// Writes an object. After an error, a part of it may be left.
    pub async fn put(&self, name: &str, bytes: &Bytes) -> Result<()> {
        let (mut in_flight, mut stored, mut digest) = (FuturesOrdered::new(), Vec::new(), Sha256::new());
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let mut turn = pin!(self.stream.jetstream.traffic().uploads.take());
            let turn = loop {
                tokio::select! {
                    biased;
                    Some(sequence) = in_flight.next() => stored.push(sequence?),
                    turn = &mut turn => break turn,
                }
            };
            digest.update(chunk);
            in_flight.push_back(self.put_chunk(name, bytes.slice_ref(chunk), turn));
        }
        stored.extend(in_flight.try_collect::<Vec<_>>().await?);
        if !stored.is_sorted() {
            return Err(Error::no_answer("an object's chunks were stored out of order"));
        }
        let meta = json!({
            "name": name, "bucket": self.bucket, "nuid": name, "size": bytes.len(), "chunks": stored.len(),
            "digest": format!("SHA-256={}", BASE64_URL_SAFE.encode(digest.finalize())), "mtime": Timestamp::now(),
        });
        self.stream.publish(self.meta_subject(name), &[], meta.to_string().into()).await.map(drop)
    }

    /// An object of a known size; nothing if it has been removed.
    ///
    /// It is not read by direct gets. The server sends those from a pool of buffers that never shrink, so a
    /// thousand of them would each come to be as large as a chunk.
    pub async fn get(&self, name: &str, size: u64) -> Result<Option<Bytes>> {
        let (subject, mut sequence) = (self.chunk_subject(name), 0);
        let mut bytes = BytesMut::with_capacity(size.min(MOST_RESERVED) as usize);
        while (bytes.len() as u64) < size {
            let _turn = self.stream.jetstream.traffic().downloads.take().await;
            let Some(chunk) = self.stream.next(&subject, sequence + 1).await? else { return Ok(None) };
            sequence = chunk.sequence;
            bytes.extend_from_slice(&chunk.payload);
        }
        Ok(Some(bytes.freeze()))
    }

    /// The names that match `filter`, of objects whole or half written.
    pub async fn names(&self, filter: &str) -> Result<Vec<String>> {
        let (prefix, subjects) =
            (self.chunk_subject(""), self.stream.subjects(&self.chunk_subject(filter)).await?);
        Ok(subjects.keys().filter_map(|subject| subject.strip_prefix(&prefix)).map(str::to_owned).collect())
    }

    /// Removes an object, whole or half written, without a trace.
    pub async fn remove(&self, name: &str) -> Result<()> {
        // The chunks go last, since it is by them that a leftover is found.
        self.stream.purge(&self.meta_subject(name)).await?;
        self.stream.purge(&self.chunk_subject(name)).await
    }

    async fn put_chunk(&self, name: &str, chunk: Bytes, _turn: SemaphorePermit<'_>) -> Result<u64> {
        Ok(self.stream.publish(self.chunk_subject(name), &[], chunk).await?.seq)
    }

    fn chunk_subject(&self, name: &str) -> String {
        format!("$O.{}.C.{name}", self.bucket)
    }

    fn meta_subject(&self, name: &str) -> String {
        format!("$O.{}.M.{}", self.bucket, BASE64_URL_SAFE.encode(name))
    }
}
