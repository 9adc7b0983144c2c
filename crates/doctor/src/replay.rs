//! The two halves of moving a message: a confirmed copy, and only then the release of the original.

use async_nats::Request;
use serde::Serialize;

use crate::broker::if_present;
use crate::info::{Consumer, Retention, Stream};
use crate::journal::{self, Confirmation};
use crate::subject::overlap;
use crate::{Broker, Error, Message, Origin, Result};

/// Room for the headers that a copy gains, and the server's own record.
const COPY_OVERHEAD: u64 = 512;

/// What became of one message.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// A copy was made.
    Copied,
    /// An earlier run had made the copy, so no second one was.
    AlreadyCopied,
    /// The message had left its stream in the meantime.
    Gone,
}

/// Publishes `message` to the subject that it came from, unless that has been done. The journal must exist.
pub(crate) async fn publish(
    broker: &Broker,
    stream: &Stream,
    origin: &Origin,
    message: &Message,
) -> Result<Outcome> {
    let earlier = journal::receipt(broker, origin).await?;
    if earlier.as_ref().is_some_and(|receipt| receipt.covers(origin)) {
        return Ok(Outcome::AlreadyCopied);
    }
    check_route(stream, &origin.subject)?;
    check_room(broker, stream, origin, message).await?;
    let mut headers = message.portable_headers()?;
    headers.insert(
        "Nats-Msg-Id",
        format!("jetjobs-replay.{}.{}", origin.key(), earlier.map_or(0, |it| it.entry)),
    );
    headers.insert("Jetjobs-Replay-Of", origin.sequence.to_string());
    let request = Request::new().headers(headers).payload(message.payload.clone());
    match broker.exchange(&origin.subject, request.inbox(journal::receipt_subject(origin))).await? {
        Confirmation { stream, .. } if stream != origin.stream => {
            Err(Error::no_answer(&origin.subject, format!("stream {stream} took the copy")))
        }
        Confirmation { seq: 0, .. } => {
            Err(Error::no_answer(&origin.subject, "the copy is not confirmed yet"))
        }
        Confirmation { duplicate: true, .. } => Ok(Outcome::AlreadyCopied),
        Confirmation { .. } => Ok(Outcome::Copied),
    }
}

fn check_route(stream: &Stream, subject: &str) -> Result<()> {
    let config = &stream.config;
    let reason = if !config.subjects.iter().any(|pattern| overlap(pattern, subject)) {
        "does not take publishes to that subject (it mirrors, sources or transforms it)"
    } else if config
        .subject_transform
        .as_ref()
        .is_some_and(|it| it.src.is_empty() || overlap(&it.src, subject))
    {
        "would transform that subject a second time"
    } else if config.no_ack {
        "does not confirm publishes (no_ack)"
    } else {
        return Ok(());
    };
    Err(Error::Refused(format!("cannot replay to {subject}: stream {} {reason}", config.name)))
}

/// A full queue that discards old messages would make room for the copy by dropping other work.
async fn check_room(broker: &Broker, stream: &Stream, origin: &Origin, message: &Message) -> Result<()> {
    let config = &stream.config;
    if config.retention == Retention::Limits {
        return Ok(());
    }
    let exceeds = |used: u64, limit: i64| limit > 0 && used > limit.unsigned_abs();
    let mut full = false;
    if config.discard == "old" && (config.max_msgs > 0 || config.max_bytes > 0) {
        let state = broker.stream::<Stream>(&config.name).await?.state;
        let bytes = state.bytes + message.payload.len() as u64 + COPY_OVERHEAD;
        full = exceeds(state.messages + 1, config.max_msgs) || exceeds(bytes, config.max_bytes);
    }
    if config.max_msgs_per_subject > 0 && !config.discard_new_per_subject {
        let held = broker.subject_counts(&config.name, &origin.subject).await?.values().sum::<u64>();
        let oldest = broker.next_on(&config.name, &[&origin.subject], 1).await?;
        let evicts_another = oldest.is_some_and(|oldest| oldest.sequence != origin.sequence);
        full |= evicts_another && exceeds(held + 1, config.max_msgs_per_subject);
    }
    if full {
        return Err(Error::Refused(format!(
            "stream {} is full, and a replay would evict other work: raise its limit, or dead-letter the stuck \
             messages first and replay them from there",
            config.name
        )));
    }
    Ok(())
}

/// Lets go of an original whose copy is confirmed. Only a WorkQueue's is deleted outright: elsewhere it is
/// history, or another consumer's work, and the stream's retention decides.
pub(crate) async fn release(broker: &Broker, stream: &Stream, origin: &Origin) -> Result<()> {
    let original = broker.message(&origin.stream, origin.sequence).await?;
    if original.is_none_or(|original| original.time != origin.time) {
        return Ok(());
    }
    let consumer = if_present(broker.consumer::<Consumer>(&origin.stream, &origin.consumer).await)?;
    // A late ack is what takes the message out of `num_redelivered`. Under policy `all` it would ack others too.
    if consumer
        .is_some_and(|it| it.config.ack_policy == "explicit" && it.delivered.stream_seq >= origin.sequence)
    {
        let subject = format!("$JS.ACK.{}.{}.1.{}.0.0.0", origin.stream, origin.consumer, origin.sequence);
        let acked = broker.client.request(subject.clone(), "+ACK".into()).await;
        if stream.config.retention != Retention::WorkQueue {
            acked.map_err(|error| Error::no_answer(&subject, error))?;
        }
    }
    if stream.config.retention == Retention::WorkQueue {
        broker.delete_message(&origin.stream, origin.sequence).await?;
    }
    Ok(())
}

/// Who, besides the consumer that gave up, would receive a replay on these subjects.
pub(crate) async fn audience(
    broker: &Broker,
    stream: &Stream,
    consumer: &str,
    subjects: &[&str],
) -> Result<Vec<String>> {
    let mut others: Vec<String> = (broker.consumers(stream.name()).await?.iter())
        .filter(|other| other.name != consumer && subjects.iter().any(|subject| other.covers(subject)))
        .map(|other| format!("consumer {}", other.name))
        .collect();
    others
        .extend(stream.config.republish.iter().map(|republish| format!("subscribers of {}", republish.dest)));
    for name in broker.stream_names().await? {
        if let Some(other) = if_present(broker.stream::<Stream>(&name).await)?
            && other.mirror.iter().chain(&other.sources).any(|source| source.name == stream.name())
        {
            others.push(format!("stream {name}"));
        }
    }
    Ok(others)
}
