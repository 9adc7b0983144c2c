//! Messages that no consumer will deliver.
//!
//! Our consumers never give up, so there are none unless someone has set `max_deliver` on one, or has
//! published to a subject that cannot be a queue. The setting is put right elsewhere, but that brings
//! back nothing: each message must be moved on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::flow::{Hop, Prepared};
use jetjobs_core::model::names::{Names, check_name};
use jetjobs_core::query::Queries;
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::{Advisories, Advisory, Connection, Consumer, Delivery, Stored, Stream, Streams};

use super::forwarder::Forwarder;

/// One step moves at most this many messages, so that the sweep's other steps get their turn.
const MOVES_PER_SWEEP: usize = 2000;

pub(super) struct Backstop {
    forwarder: Arc<Forwarder>,
    streams: Streams,
    inbox: Stream,
    names: Arc<Names>,
    queues: Queues,
    queries: Queries,
    /// By keeper and subject, the last advisory that was dealt with.
    advisories_read: HashMap<(String, String), u64>,
    /// By consumer, the sequence up to which nothing was in flight at the last search.
    settled_before: HashMap<String, u64>,
}

impl Backstop {
    pub(super) fn new(connection: &Connection, queues: &Queues, forwarder: &Arc<Forwarder>) -> Self {
        Self {
            forwarder: Arc::clone(forwarder),
            streams: connection.streams().clone(),
            inbox: connection.inbox(),
            names: Arc::clone(connection.names()),
            queues: queues.clone(),
            queries: Queries::new(connection),
            advisories_read: HashMap::new(),
            settled_before: HashMap::new(),
        }
    }

    /// The server confirms a publish to any queue's subject, whether or not a consumer reads it.
    pub(super) async fn cover_subjects(&self) -> Result<()> {
        for subject in self.inbox.subjects(&self.names.queue("*")).await?.keys() {
            let queue = Names::queue_of(subject);
            let Err(reason) = check_name("queue", queue).and_then(|()| self.queues.check_room_for(queue))
            else {
                self.queues.ensure(queue).await?;
                continue;
            };
            let mut sequence = 1;
            for _ in 0..MOVES_PER_SWEEP {
                let Some(message) = self.inbox.next(subject, sequence).await? else { break };
                sequence = message.sequence + 1;
                // The subject can itself be a wildcard, and then matches its healthy neighbours.
                if message.subject == *subject {
                    self.forwarder.reject(&Delivery::from_stored(&self.inbox, message), &reason).await?;
                }
            }
        }
        Ok(())
    }

    /// Moves on the messages that advisories name. This works however busy the consumer is.
    pub(super) async fn follow_advisories(&mut self) -> Result<()> {
        // Events come first, here and in the search: a job is only moved on once the store has caught up.
        for Advisories { about, keeper, filter } in Advisories::ensure(&self.streams).await? {
            let place = (keeper.name().to_owned(), filter);
            for _ in 0..MOVES_PER_SWEEP {
                let from = self.advisories_read.get(&place).map_or(1, |read| read + 1);
                let Some(notice) = keeper.next(&place.1, from).await? else { break };
                self.follow(&about, &notice).await?;
                self.advisories_read.insert(place.clone(), notice.sequence);
            }
        }
        Ok(())
    }

    async fn follow(&self, stream: &Stream, notice: &Stored) -> Result<()> {
        let Ok(advisory) = serde_json::from_slice::<Advisory>(&notice.payload) else { return Ok(()) };
        let Some(message) = stream.message(advisory.stream_seq).await? else { return Ok(()) };
        // A consumer that was made since has started over, and may have this message in flight.
        match stream.consumer(&advisory.consumer).await? {
            Some(consumer) if consumer.created < notice.time => {
                self.move_on(stream, message, advisory.deliveries).await
            }
            _ => Ok(()),
        }
    }

    /// Moves on the messages that a consumer has passed and no longer waits for, since advisories get lost.
    pub(super) async fn search(&mut self) -> Result<()> {
        let mut consumers = vec![Consumer::collector(&self.streams), self.forwarder.consumer.clone()];
        consumers.extend(self.queues.names().iter().map(|queue| self.queues.consumer(queue)));
        for consumer in consumers {
            let Some(info) = consumer.info().await? else { continue };
            // It takes two searches, because a message that was just acked is not removed at once.
            let settled = info.done_up_to();
            let settled = self.settled_before.insert(info.name, settled).unwrap_or(0).min(settled);
            let mut sequence = 1;
            for _ in 0..MOVES_PER_SWEEP {
                let message = consumer.stream.next(&consumer.filter, sequence).await?;
                let Some(message) = message.filter(|message| message.sequence <= settled) else { break };
                sequence = message.sequence + 1;
                self.move_on(&consumer.stream, message, 1).await?;
            }
        }
        Ok(())
    }

    async fn move_on(&self, stream: &Stream, message: Stored, deliveries: u32) -> Result<()> {
        let (name, sequence) = (stream.name(), message.sequence);
        tracing::warn!(stream = name, sequence, "moving on a message that the server had given up on");
        let delivery =
            Delivery { count: deliveries.saturating_add(1), ..Delivery::from_stored(stream, message) };
        if name == self.names.inbox {
            self.requeue(&delivery).await
        } else if name == self.names.schedule {
            self.forwarder.forward(&[delivery], |_| true).await
        } else {
            let id = format!("again.{sequence}");
            stream.publish(delivery.subject.to_string(), &[("Nats-Msg-Id", &id)], delivery.payload).await?;
            Ok(delivery.receipt.ack().await?)
        }
    }

    async fn requeue(&self, delivery: &Delivery) -> Result<()> {
        let mut hop = match self.forwarder.intake.prepare(delivery).await? {
            Prepared::Diverted(hop) => hop,
            Prepared::Job(job) => {
                // A server that is killed between an ack and its removal leaves a message whose work is done.
                let record = self.queries.find(job.uuid(), true).await?.unwrap_or_default();
                Hop::left_over(&record, &job, delivery.count)
                    .unwrap_or_else(|| Hop::put_back(*job, delivery.count, Duration::ZERO))
            }
        };
        self.forwarder.mover.hop(&mut hop, &delivery.receipt).await
    }
}
