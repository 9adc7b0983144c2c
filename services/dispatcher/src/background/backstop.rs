//! Messages that no consumer will deliver.
//!
//! Our consumers never give up. But someone may set `max_deliver` on one, or publish to a subject that
//! cannot be a queue, and a broker that is killed can bring back a message that was acked. The setting
//! is put right elsewhere, but that brings back nothing: each message must be moved on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use jetjobs_core::flow::{Hop, Prepared};
use jetjobs_core::model::names::{Names, check_name};
use jetjobs_core::model::time;
use jetjobs_core::query::{Peer, Queries, Roster};
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::{
    Advisories, Advisory, Connection, Consumer, ConsumerInfo, Delivery, Stored, Stream, Streams,
};
use jetjobs_core::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::forwarder::Forwarder;
use super::vigil::Vigil;

/// One step moves at most this many messages, so that the sweep's other steps get their turn.
const MOVES_PER_SWEEP: usize = 2000;
/// So many are moved together, since each move waits for the store to catch up.
const PAGE: usize = 100;
/// After this many have failed, the trouble is hardly with the messages, and the rest wait for the next sweep.
const MOST_FAILURES: usize = 16;
/// Long, since a worker that is not heard seems to hold nothing.
const ROLL_CALL: Duration = Duration::from_secs(3);

pub(super) struct Backstop {
    forwarder: Arc<Forwarder>,
    streams: Streams,
    inbox: Stream,
    names: Arc<Names>,
    queues: Queues,
    queries: Queries,
    roster: Roster,
}

/// What the last search saw.
#[derive(Default)]
pub(super) struct LastSearch {
    /// Ends when the broker goes away.
    session: Option<CancellationToken>,
    /// By consumer, the sequence up to which nothing was in flight.
    settled: HashMap<String, u64>,
    /// By queue, for those that had jobs in flight.
    vigils: HashMap<String, Vigil>,
}

/// How far the advisories have been dealt with.
#[derive(Default)]
pub(super) struct Notices {
    /// By keeper and subject, the last that was read.
    read: HashMap<(String, String), u64>,
    /// Those whose message could not be moved, and the stream that each is about.
    unfinished: Vec<(Stream, Stored)>,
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
            roster: Roster::new(connection),
        }
    }

    /// The server confirms a publish to any queue's subject, whether or not a consumer reads it.
    pub(super) async fn cover_subjects(&self) -> Result<()> {
        let mut outcome = Ok(());
        for subject in self.inbox.subjects(&self.names.queue("*")).await?.keys() {
            let queue = Names::queue_of(subject);
            outcome = outcome.and(
                match check_name("queue", queue).and_then(|()| self.queues.check_room_for(queue)) {
                    Ok(()) => self.queues.ensure(queue).await,
                    Err(reason) => self.reject_all(subject, &reason).await,
                },
            );
        }
        outcome
    }

    async fn reject_all(&self, subject: &str, reason: &Error) -> Result<()> {
        let reject = |message: Stored| async move {
            // The subject can itself be a wildcard, and then matches its healthy neighbours.
            if message.subject != subject {
                return Ok(());
            }
            self.forwarder.reject(&Delivery::from_stored(&self.inbox, message), reason).await
        };
        walk(&self.inbox, subject, u64::MAX, |page| for_all(page, reject)).await
    }

    /// Moves on the messages that advisories name. This works however busy the consumer is.
    pub(super) async fn follow_advisories(&self, notices: &mut Notices) -> Result<()> {
        // Events come first, here and in the search: a job is only moved on once the store has caught up.
        let mut due = Vec::new();
        for Advisories { about, keeper, filter } in Advisories::ensure(&self.streams).await? {
            let read = notices.read.entry((keeper.name().to_owned(), filter.clone())).or_default();
            for _ in notices.unfinished.len()..MOVES_PER_SWEEP {
                let Ok(Some(notice)) = keeper.next(&filter, *read + 1).await else { break };
                *read = notice.sequence;
                due.push((about.clone(), notice));
            }
        }
        due.append(&mut notices.unfinished);
        let (mut failures, mut failed) = (Vec::new(), Vec::new());
        for (about, notice) in due {
            if failures.len() >= MOST_FAILURES {
                notices.unfinished.push((about, notice));
            } else if let Err(error) = self.follow(&about, &notice).await {
                failures.push(error);
                failed.push((about, notice));
            }
        }
        notices.unfinished.append(&mut failed);
        failures.pop().map_or(Ok(()), Err)
    }

    async fn follow(&self, stream: &Stream, notice: &Stored) -> Result<()> {
        let Ok(advisory) = serde_json::from_slice::<Advisory>(&notice.payload) else { return Ok(()) };
        // A stream that has gone back may have given the sequence to a later message.
        let message = stream.message(advisory.stream_seq).await?.filter(|it| it.time <= notice.time);
        let Some(message) = message else { return Ok(()) };
        // A consumer that was made since has started over, and may have this message in flight.
        match stream.consumer(&advisory.consumer).await? {
            Some(consumer) if consumer.created < notice.time => {
                self.move_on(stream, vec![message], advisory.deliveries).await
            }
            _ => Ok(()),
        }
    }

    /// Moves on the messages that a consumer has passed and no longer waits for, since advisories get lost.
    pub(super) async fn search(&self, last: &mut LastSearch) -> Result<()> {
        // A broker that has been away may have gone back, and have given the same sequences to other jobs.
        if last.session.as_ref().is_some_and(CancellationToken::is_cancelled) {
            *last = LastSearch::default();
        }
        let session = last.session.get_or_insert_with(|| self.forwarder.link.session()).clone();
        session.run_until_cancelled(self.search_all(last)).await.unwrap_or(Ok(()))
    }

    async fn search_all(&self, LastSearch { settled, vigils, .. }: &mut LastSearch) -> Result<()> {
        let mut services = vec![Consumer::collector(&self.streams), self.forwarder.consumer.clone()];
        let crowded = self.forwarder.schedule.crowded_queues().await.unwrap_or_default();
        services.extend(crowded.iter().map(|queue| Consumer::crowd(&self.streams, queue)));
        let (mut outcome, mut busy) = (Ok(()), Vec::new());
        for consumer in services {
            outcome = outcome.and(self.search_behind(&consumer, settled).await.map(drop));
        }
        for queue in self.queues.names() {
            let info = self.search_behind(&self.queues.consumer(&queue), settled).await;
            let is_busy = |info: &ConsumerInfo| info.num_ack_pending > 0;
            outcome = outcome.and(info.map(|info| busy.extend(info.filter(is_busy).map(|it| (queue, it)))));
        }
        outcome.and(self.search_above_floors(busy, vigils).await)
    }

    async fn search_behind(
        &self,
        consumer: &Consumer,
        settled: &mut HashMap<String, u64>,
    ) -> Result<Option<ConsumerInfo>> {
        let Some(info) = consumer.info().await? else { return Ok(None) };
        // It takes two searches, because a message that was just acked is not removed at once.
        let now = info.done_up_to();
        let up_to = settled.insert(info.name.clone(), now).unwrap_or(0).min(now);
        let move_on = |page| self.move_on(&consumer.stream, page, 1);
        walk(&consumer.stream, &consumer.filter, up_to, move_on).await.and(Ok(Some(info)))
    }

    async fn search_above_floors(
        &self,
        busy: Vec<(String, ConsumerInfo)>,
        vigils: &mut HashMap<String, Vigil>,
    ) -> Result<()> {
        let (mut earlier, mut roll, mut outcome) = (std::mem::take(vigils), None, Ok(()));
        for (queue, info) in busy {
            let Some(mut vigil) = earlier.remove(&queue).filter(|vigil| vigil.goes_on(&info)) else {
                vigils.insert(queue, Vigil::begin(info, time::now()));
                continue;
            };
            let peers: &Vec<Peer> = match &roll {
                Some(peers) => peers,
                None => roll.insert(self.roster.answers_within(ROLL_CALL).await?.collect().await),
            };
            if let Some(up_to) = vigil.look(info, &queue, peers, time::now()) {
                let quiet_since = Some(vigil.began_at);
                let requeue =
                    |page| for_all(page, move |it| self.requeue(given_up(&self.inbox, it, 1), quiet_since));
                outcome = outcome.and(walk(&self.inbox, &self.names.queue(&queue), up_to, requeue).await);
            }
            vigils.insert(queue, vigil);
        }
        outcome
    }

    async fn move_on(&self, stream: &Stream, messages: Vec<Stored>, deliveries: u32) -> Result<()> {
        let passed =
            Vec::from_iter(messages.into_iter().map(|message| given_up(stream, message, deliveries)));
        if stream.name() == self.names.inbox {
            for_all(passed, |delivery| self.requeue(delivery, None)).await
        } else if stream.name() == self.names.schedule {
            self.forwarder.forward(&passed, true).await
        } else {
            for_all(passed, |delivery| publish_again(stream, delivery)).await
        }
    }

    /// A job that has started after `quiet_since` is still being delivered, and is left alone.
    async fn requeue(&self, delivery: Delivery, quiet_since: Option<i64>) -> Result<()> {
        let mut hop = match self.forwarder.intake.prepare(&delivery).await? {
            Prepared::Diverted(hop) => hop,
            Prepared::Job(job) => {
                // A server that is killed between an ack and its removal leaves a message whose work is done.
                let record = self.queries.find(job.uuid(), true).await?.unwrap_or_default();
                let has_started_since = |time| record.runs.iter().any(|run| run.started_at > time);
                match Hop::left_over(&record, &job, delivery.count) {
                    Some(hop) => hop,
                    None if quiet_since.is_some_and(has_started_since) => return Ok(()),
                    None => Hop::put_back(*job, delivery.count),
                }
            }
        };
        self.forwarder.mover.hop(&mut hop, &delivery.receipt).await
    }
}

/// The delivery that `message` will not get, after so many.
fn given_up(stream: &Stream, message: Stored, deliveries: u32) -> Delivery {
    let sequence = message.sequence;
    tracing::warn!(
        stream = stream.name(),
        sequence,
        "found a message that its consumer seems to have passed"
    );
    Delivery { count: deliveries.saturating_add(1), ..Delivery::from_stored(stream, message) }
}

async fn publish_again(stream: &Stream, delivery: Delivery) -> Result<()> {
    let id = format!("again.{}", delivery.sequence);
    stream.publish(delivery.subject.to_string(), &[("Nats-Msg-Id", &id)], delivery.payload).await?;
    Ok(delivery.receipt.ack().await?)
}

/// Calls `each` with all of `items` at once. One that fails stops no other.
async fn for_all<T, F>(items: Vec<T>, each: impl Fn(T) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    join_all(Vec::from_iter(items.into_iter().map(each))).await.into_iter().collect()
}

/// Calls `each` with pages of the messages that match `filter`, up to a sequence. One that fails stops no other.
async fn walk<F>(stream: &Stream, filter: &str, up_to: u64, each: impl Fn(Vec<Stored>) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let (mut sequence, mut failures) = (1, Vec::new());
    for _ in 0..MOVES_PER_SWEEP / PAGE {
        let mut page = Vec::new();
        while page.len() < PAGE
            && let Some(message) = stream.next(filter, sequence).await?.filter(|it| it.sequence <= up_to)
        {
            sequence = message.sequence + 1;
            page.push(message);
        }
        if page.is_empty() || failures.len() >= MOST_FAILURES {
            break;
        }
        failures.extend(each(page).await.err());
    }
    failures.pop().map_or(Ok(()), Err)
}
