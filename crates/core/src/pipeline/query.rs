//! Asking a collector: the one that answers a roll call first.
//!
//! A queue group would not do. The server keeps a member whose connection has gone silent for
//! minutes, and goes on sending it a share of the queries.

use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::Pipeline;
use crate::{
    Error, Result,
    broker::BrokerError,
    info::JobInfo,
    names::check_name,
    wire::{
        self, ErrorGroup, Filter, List, Message, Nothing, Page, Query, Record, Stats, answer::Answer,
        query::Ask,
    },
};

const PATIENCE: Duration = Duration::from_secs(5);
/// For queries that may go through every dead letter.
const LONG_PATIENCE: Duration = Duration::from_secs(30);
const ROLL_CALL_SERVES: Duration = Duration::from_secs(1);

/// The subject of the collector to ask, and when that was chosen.
pub(super) type Chosen = Mutex<Option<(String, Instant)>>;

impl Pipeline {
    /// A job. `NotFound` comes only once the collector has stored all that it had been sent.
    pub async fn get(&self, id: Uuid) -> Result<Record> {
        match self.find(id, false).await? {
            Some(record) => Ok(record),
            None => self.get_caught_up(id).await,
        }
    }

    /// A job, with every event that was written before this call.
    pub async fn get_caught_up(&self, id: Uuid) -> Result<Record> {
        self.find(id, true).await?.ok_or(Error::NotFound(id))
    }

    pub(super) async fn find(&self, id: Uuid, caught_up: bool) -> Result<Option<Record>> {
        match self.ask(Ask::Get(id.as_bytes().to_vec().into()), caught_up, PATIENCE).await? {
            Answer::Page(page) => Ok(page.records.into_iter().next()),
            _ => Err(mismatch()),
        }
    }

    /// A page of jobs, newest first.
    pub async fn list(&self, list: List) -> Result<Page> {
        match self.ask(Ask::List(list), false, LONG_PATIENCE).await? {
            Answer::Page(page) => Ok(page),
            _ => Err(mismatch()),
        }
    }

    /// The counts by queue and state, and the collector's lag.
    pub async fn stats(&self) -> Result<Stats> {
        match self.ask(Ask::Stats(Nothing {}), false, PATIENCE).await? {
            Answer::Stats(stats) => Ok(stats),
            _ => Err(mismatch()),
        }
    }

    /// The dead jobs that match, grouped by their error.
    pub async fn error_groups(&self, filter: Filter) -> Result<Vec<ErrorGroup>> {
        match self.ask(Ask::ErrorGroups(filter), false, LONG_PATIENCE).await? {
            Answer::ErrorGroups(groups) => Ok(groups.groups),
            _ => Err(mismatch()),
        }
    }

    /// How many jobs match.
    pub async fn count(&self, filter: Filter) -> Result<u64> {
        self.ask_for_count(Ask::Count(filter)).await
    }

    /// Removes up to `limit` of the dead jobs that match. Says how many that was.
    pub async fn purge(&self, filter: Filter, limit: u32) -> Result<u64> {
        self.ask_for_count(Ask::Purge(List { filter: Some(filter), limit, cursor: String::new() })).await
    }

    /// Removes those of `jobs` that are still dead, as they were seen. Says how many that was.
    pub async fn purge_seen(&self, jobs: Vec<wire::SeenJob>) -> Result<u64> {
        self.ask_for_count(Ask::PurgeSeen(wire::SeenJobs { jobs })).await
    }

    /// A job as users see it, with a large payload or result fetched if it is JSON.
    pub async fn describe(&self, mut record: Record) -> Result<JobInfo> {
        let payload = record.job.as_mut().and_then(|job| job.payload.as_mut());
        for body in [payload, record.result.as_mut()].into_iter().flatten().filter(|body| body.is_json()) {
            if let Some(bytes) = self.load(body).await? {
                *body = wire::Body::json(bytes);
            }
        }
        Ok(JobInfo::from_record(record))
    }

    async fn ask_for_count(&self, ask: Ask) -> Result<u64> {
        match self.ask(ask, false, LONG_PATIENCE).await? {
            Answer::Count(count) => Ok(count),
            _ => Err(mismatch()),
        }
    }

    async fn ask(&self, ask: Ask, caught_up: bool, patience: Duration) -> Result<Answer> {
        let query = Query { caught_up, ask: Some(ask) }.encode_to_vec();
        let reply = self.send_query(query.into(), patience).await.map_err(|error| match error {
            BrokerError::NoResponders => {
                Error::Unavailable("no collector is running, so jobs cannot be looked up".into())
            }
            _ if self.broker().is_connected() => {
                Error::Unavailable("the collector did not answer in time".into())
            }
            error => error.into(),
        })?;
        match wire::Answer::decode(reply).ok().and_then(|answer| answer.answer).ok_or_else(mismatch)? {
            Answer::TryAgain(reason) => Err(Error::Unavailable(reason)),
            Answer::Refusal(refusal) => Err(Error::invalid(refusal.field, refusal.reason)),
            answer => Ok(answer),
        }
    }

    async fn send_query(&self, query: Bytes, patience: Duration) -> Result<Bytes, BrokerError> {
        let send = async |subject: String, body, patience| {
            self.broker().request(subject, None, body, patience).await.map(|reply| reply.payload)
        };
        let chosen = self.0.collector.lock().clone();
        if let Some((subject, _)) = chosen.filter(|(_, at)| at.elapsed() < ROLL_CALL_SERVES) {
            match send(subject, query.clone(), patience).await {
                // It has just stopped, and so cannot have had the query.
                Err(BrokerError::NoResponders) => {}
                reply => return reply,
            }
        }
        let name = send(self.names().collectors(), Bytes::new(), PATIENCE).await?;
        let name = str::from_utf8(&name).ok().filter(|name| check_name("collector", name).is_ok());
        let subject = self.names().query(name.ok_or(BrokerError::NoResponders)?);
        *self.0.collector.lock() = Some((subject.clone(), Instant::now()));
        send(subject, query, patience).await
    }
}

fn mismatch() -> Error {
    Error::Unavailable("the collector's answer was not understood: is it another version?".into())
}
