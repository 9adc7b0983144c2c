//! The stream in which replays and rewinds leave a trace, so that an interrupted one can be run again.
//!
//! A replay is published with a journal subject as its *reply* subject. So it is the server that records the
//! confirmation, even if this process dies the moment after sending. Deduplication alone would not do: its
//! window is two minutes, and a restart empties it.

use async_nats::Request;
use jetjobs_jetstream::{Stored, decode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::leaves::Leaves;
use crate::{Domain, Origin, Result};

pub(crate) const JOURNAL: &str = "jetjobs-journal";
const MAX_ENTRIES: u64 = 1_000_000;

/// A stream's confirmation of a publish.
#[derive(Deserialize)]
pub(crate) struct Confirmation {
    /// Tells a confirmation from the reply of some service that listens on the same subject.
    pub stream: String,
    /// 0 means that the outcome is not known yet.
    pub seq: u64,
    #[serde(default)]
    pub duplicate: bool,
}

/// After a rewind, the same message can be given up on anew.
pub(crate) fn covers(receipt: &Stored, origin: &Origin) -> bool {
    origin.given_up_at.is_none_or(|given_up_at| given_up_at <= receipt.time)
}

pub(crate) async fn ensure(leaves: &Leaves, replicas: u32) -> Result<()> {
    let config = json!({
        "description": "Lets an interrupted jetjobs replay or rewind be run again",
        "max_msgs": MAX_ENTRIES,
        "max_msgs_per_subject": 1,
    });
    leaves.provide(JOURNAL, replicas, config).await
}

pub(crate) async fn receipt_subject(domain: &Domain, origin: &Origin) -> Result<String> {
    domain.own_subject(JOURNAL, &format!("replay.{}", origin.key())).await
}

/// The entry of a confirmed replay.
pub(crate) async fn receipt(domain: &Domain, origin: &Origin) -> Result<Option<Stored>> {
    let entry = domain.last_own(JOURNAL, &format!("replay.{}", origin.key())).await?;
    // Refusals are recorded too.
    let is_confirmed = |it: Confirmation| it.seq > 0 && it.stream == origin.stream;
    Ok(entry.filter(|entry| decode(&entry.payload).is_ok_and(is_confirmed)))
}

pub(crate) async fn is_replayed(domain: &Domain, origin: &Origin) -> Result<bool> {
    Ok(receipt(domain, origin).await?.is_some_and(|receipt| covers(&receipt, origin)))
}

/// Keeps a consumer's description while it is being recreated. `Value::Null` says that this is over.
pub(crate) async fn save_consumer(domain: &Domain, stream: &str, consumer: &str, info: &Value) -> Result<()> {
    let request = Request::new().payload(info.to_string().into());
    let subject = domain.own_subject(JOURNAL, &format!("rewind.{stream}.{consumer}")).await?;
    domain.exchange::<Confirmation>(&subject, request).await.map(drop)
}

pub(crate) async fn saved_consumer(domain: &Domain, stream: &str, consumer: &str) -> Result<Option<Value>> {
    let entry = domain.last_own(JOURNAL, &format!("rewind.{stream}.{consumer}")).await?;
    Ok(entry.and_then(|entry| serde_json::from_slice(&entry.payload).ok()).filter(Value::is_object))
}
