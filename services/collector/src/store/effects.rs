//! What the broker must be told after a commit, stored with that commit so that no crash loses it.

use bytes::Bytes;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Job, Message};
use uuid::Uuid;

use super::database::Store;
use super::error::Result;
use super::session::Session;
use super::sql::Sql;

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Have `job-dlq` hold the job if it is dead, and not otherwise.
    UpdateLetter = 1,
    /// Free the key of a job that has been removed.
    ReleaseKey = 2,
    /// Remove the large bodies of a job that has been removed.
    RemoveBodies = 3,
    /// Keep any copy of a lost or cancelled job that turns up from running.
    Cancel = 4,
    /// Remove the message of a cancelled job from where it waits.
    RemoveCopy = 5,
    /// Publish the copy that the job's record holds, since the broker has none.
    PutBack = 6,
    /// Reserve the job's key again.
    RestoreKey = 7,
    /// As `Cancel`, for a job that is out when its workflow cancels it.
    Stop = 8,
}

const ACTIONS: [Action; 8] = {
    use Action::*;
    [UpdateLetter, ReleaseKey, RemoveBodies, Cancel, RemoveCopy, PutBack, RestoreKey, Stop]
};

/// Effects that are carried out apart from the others. An accident or a purge causes thousands of the last, and
/// the second search through streams.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Stops,
    PutBacks,
    Others,
}

impl Action {
    pub(super) fn track(self) -> Track {
        match self {
            Self::Stop => Track::Stops,
            Self::PutBack => Track::PutBacks,
            _ => Track::Others,
        }
    }
}

impl Track {
    pub const ALL: [Self; 3] = [Self::Stops, Self::PutBacks, Self::Others];

    fn narrow(self, select: Sql) -> Sql {
        let (stop, put_back) = (Action::Stop as i64, Action::PutBack as i64);
        match self {
            Self::Stops => select.push("AND action = ?").bind(stop),
            Self::PutBacks => select.push("AND action = ?").bind(put_back),
            Self::Others => select.push("AND action NOT IN (?, ?)").bind(stop).bind(put_back),
        }
    }
}

#[derive(Clone)]
pub struct Effect {
    pub action: Action,
    /// The job as it was then, without its payload. A `traceparent` asks for a span.
    pub job: Job,
    /// When the job was last heard of before.
    pub heard_at: i64,
    /// How often it has been taken, this time included.
    pub tries: u64,
    /// Sorts by time.
    ticket: Uuid,
}

impl Effect {
    pub fn new(action: Action, job: &Job) -> Self {
        // The id is copied, or it would hold on to all the records that were read with it.
        let id = Bytes::copy_from_slice(&job.id);
        let job = Job { id, payload: None, traceparent: String::new(), ..job.clone() };
        Self { action, job, heard_at: 0, tries: 0, ticket: time::new_id() }
    }
}

pub(super) async fn add(session: &mut Session, effects: Vec<Effect>) -> Result<()> {
    let rows = Vec::from_iter(effects.into_iter().map(|Effect { ticket, action, job, heard_at, tries }| {
        [
            ticket.into(),
            (action as i64).into(),
            job.encode_to_vec().into(),
            heard_at.into(),
            tries.cast_signed().into(),
        ]
    }));
    session
        .insert("INSERT INTO effects (ticket, action, job, heard_at, tries) VALUES", rows, "")
        .await
        .map(drop)
}

pub(super) async fn drop_all(session: &mut Session, action: Action) -> Result<()> {
    session.execute(Sql::new("DELETE FROM effects WHERE action = ?").bind(action as i64)).await.map(drop)
}

impl Store {
    pub async fn add_effects(&self, effects: Vec<Effect>) -> Result<()> {
        self.finish_effects(&[], effects).await
    }

    /// Leases up to `limit` of the effects that nobody holds at `now`. Those that were never tried come first.
    pub async fn take_effects(
        &self,
        track: Track,
        now: i64,
        until: i64,
        limit: usize,
    ) -> Result<Vec<Effect>> {
        // Looked for first, so that with nothing to do, ingest is not kept waiting.
        let any =
            track.narrow(Sql::new("SELECT 1 FROM effects WHERE leased_until < ?").bind(now)).push("LIMIT 1");
        if self.read().await?.fetch(any).await?.is_empty() {
            return Ok(Vec::new());
        }
        let take = "UPDATE effects SET leased_until = ?, tries = tries + 1 WHERE (ticket, action) IN (
            SELECT ticket, action FROM effects WHERE leased_until < ?";
        let take = track.narrow(Sql::new(take).bind(until).bind(now));
        let take = take
            .push("ORDER BY leased_until, ticket LIMIT ?) RETURNING ticket, action, job, heard_at, tries");
        let (mut session, mut effects) = (self.write().await?, Vec::new());
        for row in session.fetch(take.bind(limit)).await? {
            let number = row.count(1)?;
            let Some(action) = ACTIONS.into_iter().find(|action| *action as u64 == number) else { continue };
            let job = Job::decode(row.get::<&[u8]>(2)?).unwrap_or_default();
            effects.push(Effect {
                ticket: row.id(0)?,
                action,
                job,
                heard_at: row.get(3)?,
                tries: row.count(4)?,
            });
        }
        session.commit().await.and(Ok(effects))
    }

    /// Strikes off the effects that are `done`, and adds `new` ones.
    pub async fn finish_effects(&self, done: &[&Effect], new: Vec<Effect>) -> Result<()> {
        if done.is_empty() && new.is_empty() {
            return Ok(());
        }
        let mut session = self.write().await?;
        for action in ACTIONS {
            let tickets = Vec::from_iter(done.iter().filter(|it| it.action == action).map(|it| it.ticket));
            if !tickets.is_empty() {
                let delete = Sql::new("DELETE FROM effects WHERE action = ? AND ticket IN");
                session.execute(delete.bind(action as i64).ids(&tickets)).await?;
            }
        }
        add(&mut session, new).await?;
        session.commit().await
    }

    pub async fn jobs_being_put_back(&self) -> Result<Vec<Job>> {
        let select = Sql::new("SELECT job FROM effects WHERE action = ?").bind(Action::PutBack as i64);
        let rows = self.read().await?.fetch(select).await?;
        rows.iter().map(|row| Ok(Job::decode(row.get::<&[u8]>(0)?).unwrap_or_default())).collect()
    }

    pub async fn has_pending(&self, action: Action) -> Result<bool> {
        self.has_ticket_below(action, Uuid::max()).await
    }

    /// Whether any is left that was caused before `time`.
    pub async fn has_pending_before(&self, action: Action, time: i64) -> Result<bool> {
        let first_later = uuid::Builder::from_unix_timestamp_millis(time.unsigned_abs() / 1000, &[0; 10]);
        self.has_ticket_below(action, first_later.into_uuid()).await
    }

    async fn has_ticket_below(&self, action: Action, ticket: Uuid) -> Result<bool> {
        let any = Sql::new("SELECT 1 FROM effects WHERE action = ? AND ticket < ? LIMIT 1");
        Ok(!self.read().await?.fetch(any.bind(action as i64).bind(ticket)).await?.is_empty())
    }
}
