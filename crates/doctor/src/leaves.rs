//! Keeps what is published inside one JetStream domain.
//!
//! Only the API can be addressed to a domain. An ack or a publish crosses leaf nodes, and every consumer of
//! that name, or stream on that subject, takes it. So where there are leaf nodes, a harmless probe first
//! counts who would.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::HeaderMap;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use jetjobs_jetstream::info::{Version, parse_version};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, timeout_at};

use crate::domain::if_present;
use crate::{Domain, Error, Result};

/// Nothing says how many will answer a probe, so each takes this long.
const LISTEN_FOR: Duration = Duration::from_secs(1);
const PROBES_AT_ONCE: usize = 500;
const TRACES_SINCE: Version = (2, 11, 0);

/// What is known of the leaf nodes around a domain. It is found out when first needed, and then kept.
#[derive(Debug)]
pub(crate) struct Leaves {
    pub domain: Domain,
    /// `None` if there are no leaf nodes.
    survey: OnceCell<Option<Survey>>,
    takers: Mutex<HashMap<String, usize>>,
}

#[derive(Debug)]
struct Survey {
    /// Whether every server can carry a probe without showing it to subscribers.
    can_trace: bool,
    /// The JetStream of the server that we are connected to, if it is not the one addressed.
    near: Option<Domain>,
}

impl Leaves {
    pub fn new(domain: Domain) -> Self {
        Self { domain, survey: OnceCell::new(), takers: Mutex::default() }
    }

    /// Creates one of our own streams, on subjects that no other domain's takes. One that exists keeps
    /// the settings that an operator gave it.
    pub async fn provide(&self, stream: &str, replicas: u32, mut config: Value) -> Result<()> {
        let all = self.domain.own_subject(stream, ">").await?;
        config["subjects"] = json!([all]);
        self.domain.ensure_stream(stream, replicas, config, |other| !other.starts_with(stream)).await?;
        match self.ensure_exclusive(&all.replace('>', "probe")).await {
            // A user who replays need not be allowed to publish to the journal.
            Err(Error::NoAnswer { .. }) => Ok(()),
            other => other,
        }
    }

    /// Refuses a subject that a stream of another domain would store.
    pub async fn ensure_exclusive(&self, subject: &str) -> Result<()> {
        let Some(Survey { near, .. }) = self.survey().await? else { return Ok(()) };
        let takers = self.takers(subject).await?;
        let is_taken_near = match near {
            Some(near) => near.jetstream.stream_capturing(subject).await?.is_some(),
            None => false,
        };
        if takers > 1 || is_taken_near {
            return Err(Error::Refused(format!(
                "a stream of another JetStream domain would also store what is published to {subject}: give \
                 each domain a name and subjects of its own, or deny that subject on the leaf node's link"
            )));
        }
        if takers == 0 {
            self.takers.lock().await.remove(subject);
            return Err(Error::no_answer(subject, "no stream answers there over this connection"));
        }
        Ok(())
    }

    /// Probes many subjects at once, so that no replay has to wait for its own.
    pub async fn prepare(&self, subjects: &[&str]) -> Result<()> {
        if self.survey().await?.is_some() {
            for some in subjects.chunks(PROBES_AT_ONCE) {
                try_join_all(some.iter().map(|subject| self.takers(subject))).await?;
            }
        }
        Ok(())
    }

    /// Whether an ack would reach this consumer and no namesake.
    pub async fn can_ack(&self, stream: &str, consumer: &str) -> Result<bool> {
        let Some(Survey { near, .. }) = self.survey().await? else { return Ok(true) };
        if let Some(near) = near
            && if_present(near.consumer::<Value>(stream, consumer).await)?.is_some()
        {
            return Ok(false);
        }
        Ok(self.takers(&format!("$JS.ACK.{stream}.{consumer}.1.{}.0.0.0", i64::MAX)).await? == 1)
    }

    /// A consumer is told of progress on a message that it never had. A stream is sent a message that expects
    /// another stream. Both answer, and neither changes.
    async fn takers(&self, subject: &str) -> Result<usize> {
        if let Some(known) = self.takers.lock().await.get(subject) {
            return Ok(*known);
        }
        let mut headers = HeaderMap::new();
        let takers = if subject.starts_with("$JS.ACK.") {
            self.ask(subject, headers, "+WPI", |_| false).await?.len()
        } else {
            headers.insert("Nats-Expected-Stream", ".");
            if self.survey().await?.is_some_and(|survey| survey.can_trace) {
                // Nobody reads the trace, but it must go where this user may publish.
                headers.insert("Nats-Trace-Dest", "$JS.ACK.trace");
                headers.insert("Nats-Trace-Only", "true");
            }
            let answers = self.ask(subject, headers, "", |_| false).await?;
            answers.iter().filter(|answer| answer["stream"].is_string()).count()
        };
        self.takers.lock().await.insert(subject.to_owned(), takers);
        Ok(takers)
    }

    /// Each server with connections of this account counts its leaf nodes. Silence proves nothing.
    async fn survey(&self) -> Result<Option<&Survey>> {
        let take = async || {
            let server = self.domain.jetstream.link().server();
            let has_no_leaf = |answer: &Value| answer["data"]["account_statz"][0]["leafnodes"] == 0;
            let is_last = |answer: &Value| server.cluster.is_none() && has_no_leaf(answer);
            let answers = self.ask("$SYS.REQ.ACCOUNT.PING.STATZ", HeaderMap::new(), "", is_last).await?;
            let is_unused = |answer: &Value| answer["data"]["account_statz"] == json!([]);
            if answers.iter().any(has_no_leaf) && answers.iter().all(|it| has_no_leaf(it) || is_unused(it)) {
                return Ok(None);
            }
            let versions = answers.iter().filter_map(|answer| answer["server"]["ver"].as_str());
            let can_trace = versions.chain([&*server.version]).all(|it| parse_version(it) >= TRACES_SINCE);
            let (near, addressed) =
                (Domain::from(self.domain.jetstream.in_domain(None)), self.domain.name().await?);
            let is_another = near.name().await.is_ok_and(|domain| domain != addressed);
            Ok::<_, Error>(Some(Survey { can_trace, near: is_another.then_some(near) }))
        };
        Ok(self.survey.get_or_try_init(take).await?.as_ref())
    }

    /// Every answer that comes in time. One that is not JSON is `Null`.
    async fn ask(
        &self,
        subject: &str,
        headers: HeaderMap,
        body: &'static str,
        is_last: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let mut replies = self.domain.jetstream.ask_many(subject.to_owned(), headers, body.into()).await?;
        let (deadline, mut answers) = (Instant::now() + LISTEN_FOR, Vec::new());
        while !answers.last().is_some_and(&is_last)
            && let Ok(Some(reply)) = timeout_at(deadline, replies.next()).await
            && reply.status.is_none()
        {
            answers.push(serde_json::from_slice(&reply.payload).unwrap_or_default());
        }
        Ok(answers)
    }
}
