//! Messages that the server has given up on.
//!
//! Our consumers never give up, so there are none unless someone has set `max_deliver` on one. The
//! setting is put right elsewhere, but that brings back nothing: each message must be moved on.

use std::collections::HashMap;

use async_nats::{HeaderMap, header};
use jetjobs_core::{
    Error, Result,
    broker::{Delivery, Stored},
    names::{COLLECTOR, FORWARDER, queue_consumer},
    pipeline::Hop,
    wire::{Event, Job, State},
};

use super::{
    advisories::{self, Advisory},
    forwarder::Forwarder,
    sweep::MOVES_PER_SWEEP,
};

pub(super) struct Backstop<'a> {
    forwarder: &'a Forwarder,
    /// By holder and subject, the last advisory that was dealt with.
    advisories_read: HashMap<(String, String), u64>,
    /// By consumer, the sequence up to which nothing was in flight at the last search.
    settled_before: HashMap<String, u64>,
}

impl<'a> Backstop<'a> {
    pub(super) fn new(forwarder: &'a Forwarder) -> Self {
        Self { forwarder, advisories_read: HashMap::new(), settled_before: HashMap::new() }
    }

    /// Moves on the messages that advisories name. This works however busy the consumer is.
    pub(super) async fn follow_advisories(&mut self) -> Result<()> {
        let pipeline = &self.forwarder.pipeline;
        let names = pipeline.names();
        // Events first, here and in the search: a job is only moved on once the store has caught up.
        let streams = [&*names.results, &*names.schedule, &*names.inbox];
        for (stream, holder) in streams.into_iter().zip(advisories::holders(pipeline, streams).await?) {
            let place = (holder, advisories::subjects(stream));
            for _ in 0..MOVES_PER_SWEEP {
                let from = self.advisories_read.get(&place).map_or(1, |read| read + 1);
                let Some(notice) = pipeline.broker().next_message(&place.0, &place.1, from).await? else {
                    break;
                };
                self.follow(stream, &notice).await?;
                self.advisories_read.insert(place.clone(), notice.sequence);
            }
        }
        Ok(())
    }

    async fn follow(&self, stream: &str, notice: &Stored) -> Result<()> {
        let broker = self.forwarder.pipeline.broker();
        let Ok(advisory) = serde_json::from_slice::<Advisory>(&notice.payload) else { return Ok(()) };
        let message = broker.next_message(stream, ">", advisory.stream_seq).await?;
        let Some(message) = message.filter(|message| message.sequence == advisory.stream_seq) else {
            return Ok(());
        };
        // A consumer that was made since has started over, and may have this message in flight.
        match broker.consumer_info(stream, &advisory.consumer).await? {
            Some(consumer) if consumer.created.as_microsecond() < notice.stored_at => {
                self.move_on(stream, message, advisory.deliveries).await
            }
            _ => Ok(()),
        }
    }

    /// Moves on the messages that a consumer has passed and no longer waits for, since advisories get lost.
    pub(super) async fn search(&mut self) -> Result<()> {
        let pipeline = &self.forwarder.pipeline;
        let (broker, names) = (pipeline.broker(), pipeline.names());
        let queues = pipeline
            .queue_names()
            .into_iter()
            .map(|queue| (&names.inbox, queue_consumer(&queue), names.queue(&queue)));
        let others = [
            (&names.results, COLLECTOR.to_owned(), names.events()),
            (&names.schedule, FORWARDER.to_owned(), self.forwarder.consumer().filter),
        ];
        for (stream, consumer, filter) in others.into_iter().chain(queues) {
            let Some(info) = broker.consumer_info(stream, &consumer).await? else { continue };
            let settled = if info.num_ack_pending == 0 { info.delivered } else { info.ack_floor }.stream_seq;
            // It takes two searches, because a message that was just acked is not removed at once.
            let settled = self.settled_before.insert(consumer, settled).unwrap_or(0).min(settled);
            let mut sequence = 1;
            for _ in 0..MOVES_PER_SWEEP {
                let message = broker.next_message(stream, &filter, sequence).await?;
                let Some(message) = message.filter(|message| message.sequence <= settled) else { break };
                sequence = message.sequence + 1;
                self.move_on(stream, message, 1).await?;
            }
        }
        Ok(())
    }

    async fn move_on(&self, stream: &str, message: Stored, deliveries: u32) -> Result<()> {
        let pipeline = &self.forwarder.pipeline;
        tracing::warn!(
            stream,
            sequence = message.sequence,
            "moving on a message that the server had given up on"
        );
        let delivery =
            Delivery { count: deliveries.saturating_add(1), ..Delivery::from_stored(stream, message) };
        if stream == pipeline.names().inbox {
            self.requeue(&delivery).await
        } else if stream == pipeline.names().schedule {
            self.forwarder.forward(&delivery).await
        } else {
            let mut headers = HeaderMap::new();
            headers.insert(header::NATS_MESSAGE_ID, format!("again.{}", delivery.sequence));
            pipeline.broker().publish(delivery.subject, Some(headers), delivery.payload).await?;
            Ok(pipeline.broker().ack(&delivery.receipt).await?)
        }
    }

    async fn requeue(&self, delivery: &Delivery) -> Result<()> {
        let Forwarder { pipeline, cancellations } = self.forwarder;
        let Some(job) = pipeline.take_in(delivery, cancellations).await? else { return Ok(()) };
        let mut hop = Hop { event: None, next: None };
        if !self.has_moved_on(&job).await? {
            hop.next = Some(Job {
                lost_leases: job.lost_leases.saturating_add(delivery.count - 1),
                ..job.next_step()
            });
            hop.event = Some(Event { delivery: delivery.count, ..Event::new(job, State::Queued) });
        }
        pipeline.hop(&mut hop, &delivery.receipt).await
    }

    /// A server that is killed between an ack and its removal leaves a message whose work is done.
    async fn has_moved_on(&self, job: &Job) -> Result<bool> {
        let record = match self.forwarder.pipeline.get_caught_up(job.uuid()).await {
            Err(Error::NotFound(_)) => return Ok(false),
            record => record?,
        };
        let stored = record.job.as_ref().map_or((0, 0), |stored| (stored.replay, stored.step));
        Ok(stored > (job.replay, job.step) || (stored.0 == job.replay && record.state().is_end()))
    }
}
