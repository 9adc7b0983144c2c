//! Listens in on the acks that a consumer's clients send. They are ordinary messages, so this changes nothing.

use async_nats::Subscriber;
use futures_util::stream::{SelectAll, select_all};
use futures_util::{FutureExt, StreamExt};
use jetjobs_jetstream::info::ConsumerInfo;

use crate::advisory::{self, Advisory};
use crate::{Domain, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Acked or terminated.
    Done,
    InProgress,
    Nak,
    DelayedNak,
    /// Not an ack: the server's advisory that it has given up.
    Exhausted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ack {
    pub kind: Kind,
    pub deliveries: u64,
    pub stream_seq: u64,
    pub consumer_seq: u64,
    /// When the message was stored, in nanoseconds. It tells a namesake's in another domain from ours.
    pub stored: Option<u64>,
}

pub(crate) struct Acks {
    subscribers: SelectAll<Subscriber>,
    domain: String,
}

impl Acks {
    pub async fn listen(domain: &Domain, consumer: &ConsumerInfo) -> Result<Self> {
        let (stream, name) = (&consumer.stream_name, &consumer.name);
        let named = domain.name().await?.to_owned();
        let subjects = [
            format!("$JS.ACK.{stream}.{name}.*.*.*.*.*"),
            // The longer form starts with a domain and an account.
            format!("$JS.ACK.{}.*.{stream}.{name}.*.*.*.*.>", if named.is_empty() { "_" } else { &named }),
            advisory::subject(stream, name),
        ];
        let mut subscribers = Vec::new();
        for subject in subjects {
            subscribers.push(domain.jetstream.subscribe(subject).await?);
        }
        Ok(Self { subscribers: select_all(subscribers), domain: named })
    }

    /// Everything that has arrived so far.
    pub fn drain(&mut self) -> Vec<Ack> {
        // Tokio's fairness budget would otherwise end this early, and an ack would be dated later than it came.
        let next = || tokio::task::unconstrained(self.subscribers.next()).now_or_never().flatten();
        let arrived = std::iter::from_fn(next);
        arrived.filter_map(|message| parse(&message.subject, &message.payload, &self.domain)).collect()
    }
}

fn parse(subject: &str, body: &[u8], domain: &str) -> Option<Ack> {
    let Some(rest) = subject.strip_prefix("$JS.ACK.") else {
        let Advisory { stream_seq, deliveries, .. } = Advisory::read(body, domain)?;
        return Some(Ack { kind: Kind::Exhausted, deliveries, stream_seq, consumer_seq: 0, stored: None });
    };
    let tokens: Vec<&str> = rest.split('.').collect();
    let first = if tokens.len() == 7 { 2 } else { 4 };
    let number = |offset: usize| tokens.get(first + offset)?.parse().ok();
    let kind = match body.trim_ascii() {
        b"+WPI" => Kind::InProgress,
        nak if nak.starts_with(b"-NAK") && nak.iter().any(|byte| matches!(byte, b'1'..=b'9')) => {
            Kind::DelayedNak
        }
        nak if nak.starts_with(b"-NAK") => Kind::Nak,
        b"" | b"+ACK" | b"+OK" => Kind::Done,
        other if other.starts_with(b"+TERM") || other.starts_with(b"+NXT") => Kind::Done,
        _ => return None,
    };
    let (deliveries, stream_seq, consumer_seq) = (number(0)?, number(1)?, number(2)?);
    Some(Ack { kind, deliveries, stream_seq, consumer_seq, stored: number(3) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_ack_subject_are_read() {
        let ack = Some(Ack {
            kind: Kind::DelayedNak,
            deliveries: 2,
            stream_seq: 7,
            consumer_seq: 9,
            stored: Some(123),
        });
        assert_eq!(parse("$JS.ACK.s.c.2.7.9.123.0", br#"-NAK {"delay":5000}"#, ""), ack);
        assert_eq!(parse("$JS.ACK.hub.hash.s.c.2.7.9.123.0", b"-NAK 5s", "hub"), ack);
        assert_eq!(parse("$JS.ACK.s.c.2.7.9.123.0", br#"-NAK {"delay":0}"#, "").unwrap().kind, Kind::Nak);
    }
}
