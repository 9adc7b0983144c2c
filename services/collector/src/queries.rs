//! Answering the queries of `query.proto`.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use async_nats::Subscriber;
use bytes::Bytes;
use futures_util::StreamExt;
use jetjobs_core::{
    Error, Result,
    wire::{self, ErrorGroups, List, Message, Page, Query, Refusal, Stats, answer::Answer, query::Ask},
};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};
use uuid::Uuid;

use crate::{
    Collector,
    store::{Cursor, READERS, Removed, Selection},
};

/// Most of these only wait, for the collector to catch up or for a connection.
const MAX_OPEN: usize = 4096;
/// Searches may take long, so they never get all the connections.
const MAX_SEARCHES: usize = READERS / 2;
const SEARCH_WAIT: Duration = Duration::from_secs(10);
/// A collector that cannot read the database answers roll calls this late, so that one that can is chosen.
const HANDICAP: Duration = Duration::from_millis(250);
const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 1000;
const MAX_PURGE: usize = 10_000;
/// Ingest waits for no more than this many of a purge's jobs at a time.
const PURGE_STEP: usize = 500;
/// The letters, keys and objects that a purge has not removed by then go in the background.
const TIDY_PATIENCE: Duration = Duration::from_secs(5);

impl Collector {
    /// Answers roll calls and queries for as long as it is polled.
    pub async fn answer_queries(self: Arc<Self>) -> anyhow::Result<()> {
        let (client, names) = (self.pipeline.broker().client(), self.pipeline.names());
        let name = Uuid::now_v7().simple().to_string();
        // In this order, so that whoever hears the name can use it.
        let queries = client.subscribe(names.query(&name)).await.context("cannot subscribe to queries")?;
        let calls = client.subscribe(names.collectors()).await.context("cannot subscribe to roll calls")?;
        tokio::select! {
            () = self.answer_roll_calls(calls, name.into()) => {}
            () = self.answer_each(queries) => {}
        }
        anyhow::bail!("the subscription to queries has ended")
    }

    async fn answer_roll_calls(&self, calls: Subscriber, name: Bytes) {
        let mut calls = calls.ready_chunks(MAX_OPEN);
        while let Some(calls) = calls.next().await {
            if !self.reads.is_sound() {
                sleep(HANDICAP).await;
            }
            for reply in calls.into_iter().filter_map(|call| call.reply) {
                self.pipeline.broker().announce(reply, name.clone()).await;
            }
        }
    }

    async fn answer_each(self: &Arc<Self>, mut requests: Subscriber) {
        let broker = self.pipeline.broker();
        let searches = Arc::new(Semaphore::new(MAX_SEARCHES));
        let mut open = JoinSet::new();
        while let Some(request) = requests.next().await {
            let Some(reply) = request.reply else { continue };
            while open.try_join_next().is_some() {}
            if open.len() >= MAX_OPEN {
                broker.announce(reply, encode(Err(busy()))).await;
                continue;
            }
            let (collector, searches) = (Arc::clone(self), Arc::clone(&searches));
            open.spawn(async move {
                let answer = collector.answer(request.payload, &searches).await;
                collector.pipeline.broker().announce(reply, encode(answer)).await;
            });
        }
    }

    async fn answer(&self, query: Bytes, searches: &Semaphore) -> Result<Answer> {
        let query = Query::decode(query).map_err(|error| Error::invalid("query", error))?;
        let ask =
            query.ask.ok_or_else(|| Error::invalid("ask", "is missing, or newer than this collector"))?;
        if query.caught_up {
            self.backlog.catch_up().await?;
        }
        let is_search = match &ask {
            Ask::Get(_) | Ask::Stats(_) | Ask::PurgeSeen(_) => false,
            Ask::List(list) => list.filter.as_ref().is_some_and(Selection::is_search),
            Ask::Count(filter) => Selection::is_search(filter),
            Ask::ErrorGroups(_) | Ask::Purge(_) => true,
        };
        let _turn = match is_search {
            true => Some(timeout(SEARCH_WAIT, searches.acquire()).await.map_err(|_| busy())?),
            false => None,
        };
        Ok(match ask {
            Ask::Get(id) => {
                let id = Uuid::from_slice(&id).map_err(|error| Error::invalid("id", error))?;
                Answer::Page(Page { records: Vec::from_iter(self.store.get(id).await?), next: String::new() })
            }
            Ask::List(list) => Answer::Page(Box::pin(self.list(list)).await?),
            Ask::Stats(_) => Answer::Stats(Box::pin(self.stats()).await?),
            Ask::Count(filter) => Answer::Count(Box::pin(self.store.count(&Selection::new(filter)?)).await?),
            Ask::ErrorGroups(filter) => {
                let groups = Box::pin(self.store.error_groups(&Selection::dead(filter)?)).await?;
                Answer::ErrorGroups(ErrorGroups { groups })
            }
            Ask::Purge(list) => Answer::Count(Box::pin(self.purge(list)).await?),
            Ask::PurgeSeen(seen) => Answer::Count(Box::pin(self.purge_seen(&seen.jobs)).await?),
        })
    }

    async fn list(&self, list: List) -> Result<Page> {
        let selection = Selection::new(list.filter.unwrap_or_default())?;
        let limit = if list.limit == 0 { DEFAULT_PAGE } else { MAX_PAGE.min(list.limit as usize) };
        Ok(self.store.list(&selection, Cursor::parse(&list.cursor)?, limit).await?)
    }

    async fn stats(&self) -> Result<Stats> {
        // In this order, a lag of zero means that the counts are complete.
        let lag = self.backlog.lag().await?;
        let (counts, set_aside) = self.store.counts().await?;
        Ok(Stats { counts, lag_batches: lag.batches, lag_seconds: lag.oldest.as_secs_f64(), set_aside })
    }

    async fn purge(&self, list: List) -> Result<u64> {
        let selection = Selection::dead(list.filter.unwrap_or_default())?;

        let ids = self.store.matching(&selection, MAX_PURGE.min(list.limit as usize)).await?;
        let (mut purged, deadline) = (0, Instant::now() + TIDY_PATIENCE);
        for ids in ids.chunks(PURGE_STEP) {
            purged += self.tidy_up(self.store.purge(ids, &selection).await?, deadline).await;
        }
        Ok(purged)
    }

    async fn purge_seen(&self, seen: &[wire::SeenJob]) -> Result<u64> {
        if seen.len() > PURGE_STEP {
            return Err(Error::invalid("jobs", format!("must be at most {PURGE_STEP}")));
        }
        // A job that the store only believes to be dead may be running again already.
        self.backlog.catch_up().await?;
        Ok(self.tidy_up(self.store.purge_seen(seen).await?, Instant::now() + TIDY_PATIENCE).await)
    }

    /// Removes what purged jobs have left at the broker, and says how many they were.
    async fn tidy_up(&self, purged: Removed, deadline: Instant) -> u64 {
        tracing::info!("purged {} dead jobs", purged.jobs);
        self.metrics.removed("purged", purged.jobs);
        if Instant::now() < deadline {
            let _ = timeout_at(deadline, self.do_chores(&purged.chores)).await;
        }
        purged.jobs
    }
}

fn busy() -> Error {
    Error::Unavailable("the collector has too many queries to answer".into())
}

fn encode(answer: Result<Answer>) -> Bytes {
    let answer = answer.unwrap_or_else(|error| match error {
        Error::Invalid { field, reason } => Answer::Refusal(Refusal { field, reason }),
        error => Answer::TryAgain(error.to_string()),
    });
    wire::Answer { answer: Some(answer) }.encode_to_vec().into()
}
