//! What the broker must be told after a commit, stored with that commit so that no crash loses it.

use bytes::Bytes;
use jetjobs_core::model::wire::{Job, Message};
use uuid::Uuid;

use super::Result;
use super::session::Session;
use super::sql::Sql;

/// A job whose dead letter, key or objects may not match the store.
#[derive(Clone)]
pub struct Chore {
    /// Sorts by time.
    pub ticket: Uuid,
    /// Its key is set if that is to be released, and its `traceparent` if the letter is to have a span.
    pub job: Job,
    /// Whether it may have a dead letter.
    pub letter: bool,
    pub objects: bool,
}

impl Chore {
    /// For a job that has died, or is dead no longer.
    pub fn letter(job: &Job) -> Self {
        let job = Job {
            // A copy, or it would hold on to all the records that were read with it.
            id: Bytes::copy_from_slice(&job.id),
            queue: job.queue.clone(),
            kind: job.kind.clone(),
            tracestate: job.tracestate.clone(),
            ..Job::default()
        };
        Self { ticket: Uuid::now_v7(), job, letter: true, objects: false }
    }

    /// The same again, to be done once more.
    pub fn renewed(&self) -> Self {
        let job = Job { traceparent: String::new(), ..self.job.clone() };
        Self { ticket: Uuid::now_v7(), job, letter: true, objects: self.objects }
    }
}

pub(super) async fn add(session: &mut Session, chores: &[Chore]) -> Result<()> {
    let rows = Vec::from_iter(chores.iter().map(|Chore { ticket, job, letter, objects }| {
        [(*ticket).into(), (*letter).into(), (*objects).into(), job.encode_to_vec().into()]
    }));
    session.insert("INSERT INTO chores VALUES", rows, "").await.map(drop)
}

pub(super) async fn between(
    session: &mut Session,
    after: Uuid,
    before: Uuid,
    limit: usize,
) -> Result<Vec<Chore>> {
    let select = Sql::new("SELECT ticket, letter, objects, job FROM chores WHERE ticket > ? AND ticket < ?");
    let select = select.bind(after).bind(before).push("ORDER BY ticket LIMIT ?").bind(limit);
    let mut chores = Vec::new();
    for row in session.fetch(select).await? {
        let job = Job::decode(row.get::<&[u8]>(3)?).unwrap_or_default();
        chores.push(Chore { ticket: row.id(0)?, letter: row.count(1)? > 0, objects: row.count(2)? > 0, job });
    }
    Ok(chores)
}
