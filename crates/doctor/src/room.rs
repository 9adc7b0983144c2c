//! What a stream would lose by storing one more message.

use std::collections::{HashMap, HashSet};

use jetjobs_jetstream::Stored;
use jetjobs_jetstream::info::{ConsumerInfo, Retention, StreamInfo};

use crate::letter_store::is_dealt_with;
use crate::{Domain, Error, Origin, Result, Stuck, stuck};

/// The limits of one stream, over a series of replays.
#[derive(Debug, Default)]
pub(crate) struct Room {
    forecast: Forecast,
    /// Each consumer as it was first seen, and what it had given up on by then.
    readers: Option<Vec<(ConsumerInfo, Stuck)>>,
}

/// How the replays of a dry run would have changed the stream so far.
#[derive(Debug, Default)]
struct Forecast {
    messages: i64,
    bytes: i64,
    on_subject: HashMap<String, i64>,
    gone: HashSet<u64>,
    /// For each filter, the sequence below which everything is gone.
    gone_below: HashMap<String, u64>,
}

impl Room {
    /// The messages that a copy of `size` bytes would push out. It refuses if anyone may still need one.
    pub async fn evictions(
        &mut self,
        domain: &Domain,
        stream: &StreamInfo,
        origin: &Origin,
        size: i64,
    ) -> Result<Vec<Stored>> {
        const FIX: &str = "raise its limit, or let it drain";
        let (name, config, subject) = (stream.name(), &stream.config, &*origin.subject);
        let mut evicted = Vec::new();
        let mut subject_is_full = config.max_msgs_per_subject > 0 && {
            let stored: u64 = domain.at(stream.name())?.subjects(subject).await?.values().sum();
            let added = self.forecast.on_subject.get(subject).unwrap_or(&0);
            stored.cast_signed() + added >= config.max_msgs_per_subject
        };
        let mut messages = stream.state.messages.cast_signed() + self.forecast.messages + 1;
        let mut bytes = stream.state.bytes.cast_signed() + self.forecast.bytes + stream.overhead() + size;
        loop {
            let is_over = |used, limit| limit > 0 && used > limit;
            let (filter, refuses) = if std::mem::take(&mut subject_is_full) {
                (subject, config.discard_new_per_subject)
            } else if is_over(messages, config.max_msgs) || is_over(bytes, config.max_bytes) {
                (">", config.discard == "new")
            } else {
                return Ok(evicted);
            };
            let full = |what| Error::Refused(format!("stream {name} is full, and {what}: {FIX}"));
            if refuses {
                return Err(full("takes nothing new"));
            }
            match self.oldest(domain, stream, filter, &evicted).await? {
                Some(oldest) if origin.is(&oldest) || self.is_done_with(domain, stream, &oldest).await? => {
                    (messages, bytes) = (messages - 1, bytes - stream.overhead() - oldest.size() as i64);
                    evicted.push(oldest);
                }
                _ => return Err(full("a replay would evict a message that may still be needed")),
            }
        }
    }

    /// Notes a replay that a dry run left out.
    pub fn pretend(&mut self, stream: &StreamInfo, subject: &str, size: i64, removed: &[Stored]) {
        let forecast = &mut self.forecast;
        let removed = removed.iter().filter(|message| forecast.gone.insert(message.sequence));
        for (sign, subject, size) in
            removed.map(|it| (-1, &*it.subject, it.size() as i64)).chain([(1, subject, size)])
        {
            forecast.messages += sign;
            forecast.bytes += sign * (stream.overhead() + size);
            *forecast.on_subject.entry(subject.to_owned()).or_default() += sign;
        }
    }

    async fn oldest(
        &mut self,
        domain: &Domain,
        stream: &StreamInfo,
        filter: &str,
        evicted: &[Stored],
    ) -> Result<Option<Stored>> {
        let gone_below = self.forecast.gone_below.entry(filter.to_owned()).or_default();
        let (mut from, mut all_gone) = (*gone_below, true);
        while let Some(message) = domain.next_on(stream.name(), &[filter], from).await? {
            from = message.sequence + 1;
            if evicted.iter().any(|it| it.sequence == message.sequence) {
                all_gone = false;
            } else if !self.forecast.gone.contains(&message.sequence) {
                return Ok(Some(message));
            } else if all_gone {
                *gone_below = from;
            }
        }
        Ok(None)
    }

    /// Whether it is mere history: it has readers, and each has passed it without giving up on it.
    async fn is_done_with(&mut self, domain: &Domain, stream: &StreamInfo, message: &Stored) -> Result<bool> {
        if stream.config.retention != Retention::Limits {
            return Ok(false);
        }
        if self.readers.is_none() {
            let (listing, mut readers) = (domain.at(stream.name())?.consumers().await?, Vec::new());
            for consumer in listing.items.into_iter().filter(|_| listing.missing.is_empty()) {
                let stuck = stuck::by_advisories(domain, &consumer).await?;
                readers.push((consumer, stuck));
            }
            self.readers = Some(readers);
        }
        let mut is_read = false;
        for (reader, stuck) in self.readers.iter().flatten().filter(|(it, _)| it.covers(&message.subject)) {
            let is_stuck = stuck.messages.iter().any(|it| it.sequence == message.sequence)
                && !is_dealt_with(domain, &Origin::of(reader, message)).await?;
            let may_be_stuck =
                stuck.count > stuck.messages.len() as u64 || stuck.truncated || stuck.uncounted;
            if is_stuck || may_be_stuck || message.sequence > reader.done_up_to() {
                return Ok(false);
            }
            is_read = true;
        }
        Ok(is_read)
    }
}

/// Refuses a replay that would pass an old value off as the latest. Where the stream keeps the latest value
/// of each subject, it returns the sequence of that value.
pub(crate) async fn check_not_stale(
    domain: &Domain,
    stream: &StreamInfo,
    origin: &Origin,
) -> Result<Option<u64>> {
    let (name, subject) = (stream.name(), &*origin.subject);
    let refuse = |reason| Err(Error::Refused(reason));
    let stale =
        || refuse(format!("stream {name} has a newer value for {subject}, which a replay would replace"));
    if name.starts_with("OBJ_") {
        return refuse(format!("stream {name} is an object store, which a replay would corrupt"));
    }
    // A rollup removes all that came before it, so it is the first message left.
    for filter in [subject, ">"].into_iter().filter(|_| stream.config.allow_rollup_hdrs) {
        if let Some(first) = domain.next_on(name, &[filter], 1).await?
            && first.time > origin.time
            && let Some(scope) = first.headers.get("Nats-Rollup")
            && (scope == "all" || first.subject == subject)
        {
            return stale();
        }
    }
    if !stream.is_bucket() && stream.config.max_msgs_per_subject != 1 {
        return Ok(None);
    }
    match domain.last_on(name, subject).await? {
        Some(latest) if latest.time > origin.time => stale(),
        None if stream.is_bucket() => {
            refuse(format!("{subject} has been removed from {name}, and a replay would bring it back"))
        }
        latest => Ok(Some(latest.map_or(0, |latest| latest.sequence))),
    }
}
