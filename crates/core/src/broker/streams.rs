//! Reading and trimming streams, without a consumer.

use std::collections::BTreeMap;

use async_nats::{HeaderMap, HeaderName, HeaderValue, Message, StatusCode, header};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::StreamExt;
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::{
    Broker, BrokerError, code,
    connection::{REQUEST_TIMEOUT, closed},
};

const SCAN_BYTES: usize = 4 << 20;

/// A message as a stream holds it.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Stored {
    pub subject: String,
    pub sequence: u64,
    pub stored_at: i64,
    pub headers: Option<HeaderMap>,
    pub payload: Bytes,
}

/// A stream's configuration, as the server has it, and its state.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs)]
pub struct StreamInfo {
    pub config: Map<String, Value>,
    pub state: StreamState,
}

/// What a stream holds.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    pub first_ts: Timestamp,
    pub last_seq: u64,
    /// Messages by subject; only filled by [`Broker::subjects`].
    #[serde(default)]
    subjects: BTreeMap<String, u64>,
}

/// A consumer's configuration, as the server has it, and its state.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs)]
pub struct ConsumerInfo {
    pub config: Map<String, Value>,
    pub created: Timestamp,
    pub delivered: Position,
    pub ack_floor: Position,
    pub num_ack_pending: u64,
    pub num_redelivered: u64,
    pub num_waiting: u64,
    pub num_pending: u64,
}

/// A consumer's place in its stream.
#[derive(Clone, Copy, Debug, Deserialize)]
#[allow(missing_docs)]
pub struct Position {
    pub stream_seq: u64,
}

impl Broker {
    /// Asks for a stream's configuration and state.
    pub async fn stream_info(&self, stream: &str) -> Result<StreamInfo, BrokerError> {
        self.api(&format!("STREAM.INFO.{stream}"), &Value::Null).await
    }

    /// Counts a stream's messages by subject, for up to 100,000 subjects that match `filter`.
    pub async fn subjects(&self, stream: &str, filter: &str) -> Result<BTreeMap<String, u64>, BrokerError> {
        let info: StreamInfo =
            self.api(&format!("STREAM.INFO.{stream}"), &json!({ "subjects_filter": filter })).await?;
        Ok(info.state.subjects)
    }

    /// Asks for a consumer's configuration and state.
    pub async fn consumer_info(
        &self,
        stream: &str,
        consumer: &str,
    ) -> Result<Option<ConsumerInfo>, BrokerError> {
        let info = self.api(&format!("CONSUMER.INFO.{stream}.{consumer}"), &Value::Null).await;
        absent_on(info, &[code::CONSUMER_NOT_FOUND])
    }

    /// The first message at or after `sequence` that matches `filter`, from the stream's leader.
    pub async fn next_message(
        &self,
        stream: &str,
        filter: &str,
        sequence: u64,
    ) -> Result<Option<Stored>, BrokerError> {
        self.get(stream, json!({ "seq": sequence, "next_by_subj": filter })).await
    }

    /// The last message that matches `filter`, from the stream's leader.
    pub async fn last_message(&self, stream: &str, filter: &str) -> Result<Option<Stored>, BrokerError> {
        self.get(stream, json!({ "last_by_subj": filter })).await
    }

    async fn get(&self, stream: &str, request: Value) -> Result<Option<Stored>, BrokerError> {
        #[derive(Deserialize)]
        struct Reply {
            message: Encoded,
        }
        #[derive(Deserialize)]
        struct Encoded {
            subject: String,
            seq: u64,
            time: Timestamp,
            hdrs: Option<String>,
            #[serde(default)]
            data: String,
        }

        let reply = self.api(&format!("STREAM.MSG.GET.{stream}"), &request).await;
        let Some(Reply { message }) = absent_on(reply, &[code::NO_MESSAGE])? else { return Ok(None) };
        let bytes =
            |text| BASE64_STANDARD.decode(text).map_err(|_| BrokerError::NoAnswer("unreadable message"));
        Ok(Some(Stored {
            subject: message.subject,
            sequence: message.seq,
            stored_at: message.time.as_microsecond(),
            headers: message.hdrs.map(bytes).transpose()?.map(|block| parse_headers(&block)),
            payload: bytes(message.data)?.into(),
        }))
    }

    /// Up to `limit` messages from `sequence` on that match `filter`, and at most 4 MiB of them.
    ///
    /// Any replica may answer, so the very latest writes can be missing.
    pub async fn scan(
        &self,
        stream: &str,
        filter: &str,
        sequence: u64,
        limit: usize,
    ) -> Result<Vec<Stored>, BrokerError> {
        let request = json!({ "seq": sequence.max(1), "next_by_subj": filter, "batch": limit, "max_bytes": SCAN_BYTES });
        let inbox = self.client().new_inbox();
        let mut replies = self.subscribe(inbox.clone()).await?;
        self.guarded(REQUEST_TIMEOUT, async {
            let subject = format!("$JS.API.DIRECT.GET.{stream}");
            self.client()
                .publish_with_reply(subject, inbox, request.to_string().into())
                .await
                .map_err(closed)?;
            let mut found = Vec::new();
            while let Some(reply) = replies.next().await {
                match reply.status.map(|status| status.as_u16()) {
                    None => {
                        found.push(from_direct(reply).ok_or(BrokerError::NoAnswer("unreadable message"))?)
                    }
                    Some(204 | 404) => return Ok(found),
                    Some(_) if reply.status == Some(StatusCode::NO_RESPONDERS) => {
                        return Err(BrokerError::NoResponders);
                    }
                    Some(_) => break,
                }
            }
            Err(BrokerError::NoAnswer("the stream could not be read"))
        })
        .await
    }

    /// Removes one message. It is no error if it has gone already.
    pub async fn delete_message(&self, stream: &str, sequence: u64) -> Result<(), BrokerError> {
        let request = json!({ "seq": sequence, "no_erase": true });
        let reply = self.api::<IgnoredAny>(&format!("STREAM.MSG.DELETE.{stream}"), &request).await;
        absent_on(reply, &[code::NO_MESSAGE, code::SEQUENCE_NOT_FOUND, code::DELETE_FAILED]).map(drop)
    }

    /// Removes every message that matches `filter`.
    pub async fn purge(&self, stream: &str, filter: &str) -> Result<(), BrokerError> {
        self.api::<IgnoredAny>(&format!("STREAM.PURGE.{stream}"), &json!({ "filter": filter }))
            .await
            .map(drop)
    }
}

pub(crate) fn absent_on<T>(result: Result<T, BrokerError>, codes: &[u32]) -> Result<Option<T>, BrokerError> {
    match result {
        Err(error) if error.is(codes) => Ok(None),
        result => result.map(Some),
    }
}

fn from_direct(message: Message) -> Option<Stored> {
    let headers = message.headers?;
    // The server appends its own, so the last ones cannot be a publisher's forgery.
    let text = |name| headers.get_last(name).map(HeaderValue::as_str);
    Some(Stored {
        subject: text(header::NATS_SUBJECT)?.to_owned(),
        sequence: text(header::NATS_SEQUENCE)?.parse().ok()?,
        stored_at: text(header::NATS_TIME_STAMP)?.parse::<Timestamp>().ok()?.as_microsecond(),
        payload: message.payload,
        headers: Some(headers),
    })
}

fn parse_headers(block: &[u8]) -> HeaderMap {
    let block = String::from_utf8_lossy(block);
    let fields = block.lines().skip(1).filter_map(|line| line.split_once(':'));
    fields
        .filter_map(|(name, value)| Some((name.parse::<HeaderName>().ok()?, value.trim().parse().ok()?)))
        .collect()
}
