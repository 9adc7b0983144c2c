use async_nats::{HeaderMap, header};
use bytes::Bytes;

use super::{Broker, BrokerError, Stored, absent_on, code};

/// Long enough for every connected mirror to see the deletion; the others reload anyway.
const TOMBSTONE_LIFE: &str = "10m";
const PAGE: usize = 1000;

/// A key-value bucket. An entry's sequence is its revision, and its subject is its key.
#[derive(Clone)]
pub struct Bucket {
    broker: Broker,
    stream: String,
    prefix: String,
    /// Where writes are announced, if the bucket is mirrored.
    pub(super) changed: Option<String>,
}

impl Bucket {
    pub(crate) fn new(broker: &Broker, name: &str, changed: Option<String>) -> Self {
        Self { broker: broker.clone(), stream: format!("KV_{name}"), prefix: format!("$KV.{name}."), changed }
    }

    pub(super) fn broker(&self) -> &Broker {
        &self.broker
    }

    /// The entry for `key`, from the leader. A deleted key may leave one with an empty value.
    pub async fn get(&self, key: &str) -> Result<Option<Stored>, BrokerError> {
        Ok(self.broker.last_message(&self.stream, &self.subject(key)).await?.map(|entry| self.keyed(entry)))
    }

    /// A page of the entries that match `filter`, from `revision` on. Deleted ones have an empty value.
    pub async fn scan(&self, filter: &str, revision: u64) -> Result<Vec<Stored>, BrokerError> {
        let entries = self.broker.scan(&self.stream, &self.subject(filter), revision, PAGE).await?;
        Ok(entries.into_iter().map(|entry| self.keyed(entry)).collect())
    }

    /// Writes `value`, whatever was there.
    pub async fn put(&self, key: &str, value: Bytes) -> Result<(), BrokerError> {
        self.broker.publish(self.subject(key), None, value).await?;
        self.announce().await;
        Ok(())
    }

    /// Writes `value` if the entry is still at `revision`, zero for none. Gives the new revision if so.
    pub async fn swap(&self, key: &str, revision: u64, value: Bytes) -> Result<Option<u64>, BrokerError> {
        self.write_at(key, revision, HeaderMap::new(), value).await
    }

    /// Deletes `key` if it is still at `revision`, in a way that mirrors see. Says whether it was.
    pub async fn delete(&self, key: &str, revision: u64) -> Result<bool, BrokerError> {
        let mut headers = HeaderMap::new();
        headers.insert("KV-Operation", "DEL");
        headers.insert("Nats-TTL", TOMBSTONE_LIFE);
        Ok(self.write_at(key, revision, headers, Bytes::new()).await?.is_some())
    }

    /// Removes one revision without a trace. Not for a bucket that is mirrored.
    pub async fn erase(&self, revision: u64) -> Result<(), BrokerError> {
        self.broker.delete_message(&self.stream, revision).await
    }

    async fn write_at(
        &self,
        key: &str,
        revision: u64,
        mut headers: HeaderMap,
        value: Bytes,
    ) -> Result<Option<u64>, BrokerError> {
        headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.to_string());
        let written = self.broker.publish_racing(|| self.subject(key), || headers.clone(), value).await;
        let revision = absent_on(written, &[code::WRONG_LAST_SEQUENCE])?.map(|confirmation| confirmation.seq);
        if revision.is_some() {
            self.announce().await;
        }
        Ok(revision)
    }

    async fn announce(&self) {
        if let Some(subject) = &self.changed {
            self.broker.announce(subject.clone(), Bytes::new()).await;
        }
    }

    fn subject(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }

    fn keyed(&self, mut entry: Stored) -> Stored {
        entry.subject.drain(..self.prefix.len().min(entry.subject.len()));
        entry
    }
}
