//! Where a message was given up on.

use async_nats::HeaderMap;
use jetjobs_jetstream::Stored;
use jetjobs_jetstream::info::ConsumerInfo;
use jiff::Timestamp;
use serde::Serialize;

use crate::subject::token;

pub(crate) const HEADER_PREFIX: &str = "Jetjobs-Origin-";

/// The original of a dead letter. It travels in `Jetjobs-Origin-*` headers.
#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    pub stream: String,
    pub consumer: String,
    pub sequence: u64,
    pub subject: String,
    /// When that stream stored it.
    pub time: Timestamp,
    /// How often it was delivered, if an advisory said.
    pub deliveries: Option<u64>,
    /// When the server gave up, if an advisory said.
    pub given_up_at: Option<Timestamp>,
}

impl Origin {
    pub(crate) fn of(consumer: &ConsumerInfo, message: &Stored) -> Self {
        Self {
            stream: consumer.stream_name.clone(),
            consumer: consumer.name.clone(),
            sequence: message.sequence,
            subject: message.subject.clone(),
            time: message.time,
            deliveries: None,
            given_up_at: None,
        }
    }

    pub(crate) fn is(&self, message: &Stored) -> bool {
        (message.sequence, message.time) == (self.sequence, self.time)
    }

    /// Four subject tokens that name the message for good: the time tells recreated streams apart.
    pub(crate) fn key(&self) -> String {
        format!("{}.{}.{}.{}", self.stream, self.consumer, self.sequence, self.time.as_nanosecond())
    }

    pub(crate) fn write(&self, headers: &mut HeaderMap) {
        let fields = [
            ("Stream", Some(self.stream.clone())),
            ("Consumer", Some(self.consumer.clone())),
            ("Sequence", Some(self.sequence.to_string())),
            ("Subject", Some(self.subject.clone())),
            ("Time", Some(self.time.to_string())),
            ("Deliveries", self.deliveries.map(|count| count.to_string())),
            ("Given-Up-At", self.given_up_at.map(|time| time.to_string())),
        ];
        for (name, value) in fields.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            headers.insert(format!("{HEADER_PREFIX}{name}"), value);
        }
    }

    pub(crate) fn read(letter: &Stored) -> Option<Self> {
        let field = |name: &str| letter.headers.get(&format!("{HEADER_PREFIX}{name}")).map(str::to_owned);
        Some(Self {
            stream: field("Stream").filter(|name| token(name).is_ok())?,
            consumer: field("Consumer").filter(|name| token(name).is_ok())?,
            sequence: field("Sequence")?.parse().ok()?,
            subject: field("Subject")?,
            time: field("Time")?.parse().ok()?,
            deliveries: field("Deliveries").and_then(|text| text.parse().ok()),
            given_up_at: field("Given-Up-At").and_then(|text| text.parse().ok()),
        })
    }
}
