//! Making sure that one broker's events all go to one store.
//!
//! The broker keeps a note of which store that is, and of how far it had come. So a collector can tell its own
//! store from another, and from an older copy of itself. Either side may be replaced by an empty one, but not
//! while a collector is at work on the old pair.

mod identity;
mod import;
mod mend;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use identity::Relation;
pub use identity::{Identity, Partner};
use jetjobs_core::model::names::note;
use jetjobs_core::model::time;
use jetjobs_core::query::Desk;
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::{Bucket, Connection};
use jetjobs_core::{Error, Result};
use jetjobs_runtime::Config;
use mend::Mender;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::store::{Fact, Gap, Store};

const CHECK_EVERY: Duration = Duration::from_secs(2);
/// Longer than a collector takes to reconnect, or to open its desk once it is paired.
const SILENCE: Duration = Duration::from_secs(2);
/// Longer than the other collectors take to make their next check.
const PATIENCE: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_millis(200);
/// How far a submitter's idea of the broker's time may be ahead.
const CLOCK_ERROR: Duration = Duration::from_millis(500);

pub struct Pairing {
    notes: Bucket,
    store: Store,
    queues: Queues,
    mender: Mender,
    /// The store whose place ours may take.
    replaces: Option<Uuid>,
}

/// Asks through the store whether a collector is at work on another broker.
#[derive(Serialize, Deserialize)]
struct Question {
    is_answered: bool,
}

impl Fact for Question {
    const NAME: &str = "question";
}

/// The store beside which this one was refused. It must not win just because that one's collector restarts.
#[derive(PartialEq, Serialize, Deserialize)]
struct Rival(Uuid);

impl Fact for Rival {
    const NAME: &str = "rival";
}

impl Pairing {
    pub fn new(connection: &Connection, config: &Config, queues: &Queues, store: &Store) -> Self {
        let mender = Mender::new(connection, config, queues, store);
        Self {
            notes: connection.keys(),
            store: store.clone(),
            queues: queues.clone(),
            mender,
            replaces: config.store.replaces,
        }
    }

    /// Makes this the broker's store, unless that would split the history.
    pub async fn pair(&self, connection: &Connection) -> Result<()> {
        let (began, mut heard_at, mut has_asked) = (Instant::now(), Instant::now(), false);
        loop {
            let is_answered =
                has_asked && self.store.fact().await?.is_some_and(|it: Question| it.is_answered);
            let partner = Partner::read(&self.notes).await?;
            let ours = match self.store.fact::<Identity>().await? {
                Some(ours) => ours,
                None => self.store.change_fact(|ours| ours.unwrap_or(Identity::of(Uuid::now_v7()))).await?,
            };
            match (ours.relation(partner.as_ref()), &partner) {
                (Relation::Same, _) => return self.check(&AtomicBool::new(false)).await.map(drop),
                (Relation::OlderCopy | Relation::Other, Some(theirs)) => {
                    self.check_may_follow(ours, theirs).await?;
                    if Desk::is_staffed(connection).await {
                        heard_at = Instant::now();
                        if began.elapsed() > PATIENCE {
                            return Err(self.refuse_beside(ours, theirs).await?);
                        }
                    } else if heard_at.elapsed() > SILENCE && self.take_over(connection, ours, theirs).await?
                    {
                        return Ok(());
                    }
                }
                _ if is_answered => {
                    let place = self.store.place();
                    let cure = "Give every collector the same nats.url";
                    return Err(Error::Misconfigured(format!(
                        "a collector keeps another broker's jobs in {place}. {cure}"
                    )));
                }
                _ if ours.count > 0 && began.elapsed() <= PATIENCE => {
                    if !std::mem::replace(&mut has_asked, true) {
                        self.store.change_fact(|_| Question { is_answered: false }).await?;
                    }
                }
                _ => {
                    self.mender.mend(partner.as_ref()).await?;
                    if self.adopt_broker(partner.as_ref()).await? {
                        return Ok(());
                    }
                }
            }
            sleep(ASK_EVERY).await;
        }
    }

    /// Keeps the broker's note current, and returns once this is no longer its store.
    pub async fn watch(&self, has_news: &AtomicBool) {
        loop {
            sleep(CHECK_EVERY).await;
            if self.check(has_news).await.is_ok_and(|is_paired| !is_paired) {
                return;
            }
        }
    }

    /// Says whether this is still the broker's store. If so, and it `has_news`, it tells the broker.
    pub async fn check(&self, has_news: &AtomicBool) -> Result<bool> {
        // The note first, since another collector may be advancing both.
        let partner = Partner::read(&self.notes).await?;
        let Some(ours) = self.store.fact::<Identity>().await? else { return Ok(false) };
        if partner.is_some() && ours.relation(partner.as_ref()) != Relation::Same {
            return Ok(false);
        }
        if partner.is_some() && self.store.fact().await?.is_some_and(|it: Question| !it.is_answered) {
            self.store.change_fact(|_| Question { is_answered: true }).await?;
        }
        if self.mender.mend(partner.as_ref()).await? | has_news.swap(false, Ordering::Relaxed) {
            match self.advance(partner.as_ref(), ours.broker).await {
                Ok(_) | Err(Error::Full(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    /// Only an empty store may follow another without being told to.
    async fn check_may_follow(&self, ours: Identity, theirs: &Partner) -> Result<()> {
        let id = theirs.identity.id;
        if id == ours.id
            || self.replaces == Some(id)
            || (self.store.size().await? == 0 && self.store.fact().await? != Some(Rival(id)))
        {
            return Ok(());
        }
        let cure =
            format!("Correct store.url or nats.url. To give up that store, set store.replaces = \"{id}\"");
        Err(self.refusal(ours, theirs, &cure))
    }

    async fn refuse_beside(&self, ours: Identity, theirs: &Partner) -> Result<Error> {
        if theirs.place != self.store.place() {
            self.store.change_fact(|_| Rival(theirs.identity.id)).await?;
        }
        Ok(self.refusal(
            ours,
            theirs,
            "A collector is running on that one. Give every collector the same store.url",
        ))
    }

    fn refusal(&self, ours: Identity, theirs: &Partner, cure: &str) -> Error {
        let (theirs, ours) = (theirs.describe(), ours.describe(&self.store.place()));
        Error::Misconfigured(format!("this broker's jobs are kept in {theirs}, not in {ours}. {cure}"))
    }

    /// Says whether no other collector was first. So does the next.
    async fn take_over(&self, connection: &Connection, ours: Identity, theirs: &Partner) -> Result<bool> {
        tracing::warn!(
            "the broker's events went to {}, and this store lacks some or all of them. Taking over, with the jobs \
             and dead letters that the broker still holds",
            theirs.describe()
        );
        let (held, until) = (connection.held().info().await?.state, time::now());
        // Arrivals leave their stream in order, so none has been forgotten that came after the first which is left.
        let first_left =
            (held.messages > 0).then(|| time::after(held.first_ts.as_microsecond(), CLOCK_ERROR));
        let admitted_until = first_left.unwrap_or(until).min(until);
        self.store.change_fact(|_| Gap { until, admitted_until, is_audited: false }).await?;
        import::import(connection, &self.store, &self.queues, ours).await?;
        self.adopt_broker(Some(theirs)).await
    }

    async fn adopt_broker(&self, partner: Option<&Partner>) -> Result<bool> {
        match self.advance(partner, self.notes.info().await?.created.as_microsecond()).await {
            // A broker that is full needs its collector most. The next check writes the note that is missing.
            Err(Error::Full(_)) => match partner {
                Some(partner) => Ok(self.notes.erase(partner.revision).await.map(|()| true)?),
                None => Ok(true),
            },
            advanced => advanced,
        }
    }

    /// Takes the store a step beyond both itself and `partner`, and then the note. Says whether that was unchanged.
    async fn advance(&self, partner: Option<&Partner>, broker: i64) -> Result<bool> {
        let (count, revision) = partner.map_or((0, 0), |partner| (partner.identity.count, partner.revision));
        let step = |ours: Option<Identity>| {
            let ours = ours.unwrap_or(Identity::of(Uuid::now_v7()));
            Identity {
                count: ours.count.max(count).saturating_add(1),
                chance: fastrand::u32(..),
                broker,
                ..ours
            }
        };
        let (identity, place) = (self.store.change_fact(step).await?, self.store.place());
        let note = json!(Partner { identity, place, revision, written_at: 0 }).to_string();
        Ok(self.notes.swap(note::STORE, revision, note.into()).await?.is_some())
    }
}
