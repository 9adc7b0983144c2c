use std::collections::{BTreeMap, BTreeSet, HashMap};

use jetjobs_core::model::settings::Policy;
use uuid::Uuid;

use super::Fault;
use crate::{
    Act, DeadReason, JobInfo, Outcome, Run, State,
    script::{Answer, KIND, Script},
};

/// All that is known about a pipeline that has come to rest.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The submitter's log.
    pub ledger: Ledger,
    /// The handlers' log, in the order of the starts.
    pub runs: Vec<Run>,
    /// The store's jobs.
    pub jobs: Vec<StoredJob>,
    /// The store's counts.
    pub counts: BTreeMap<State, u64>,
    /// How many messages each work stream holds.
    pub left: BTreeMap<String, u64>,
    /// The jobs in the stream of dead letters.
    pub dead_letters: BTreeSet<Uuid>,
    /// The injected faults, oldest first.
    pub faults: Vec<Fault>,
    /// The queue's settings.
    pub policy: Policy,
}

/// What the submitter asked for and was promised.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// The jobs that were answered with 2xx.
    pub accepted: HashMap<Uuid, Accepted>,
    /// The jobs that it tried to cancel.
    pub cancelled: BTreeSet<Uuid>,
}

/// A job as it was submitted.
#[derive(Clone, Copy, Debug)]
pub struct Accepted {
    /// The tag in its payload, if it is for the recording worker.
    pub tag: Option<u64>,
    /// Its own allowance of attempts.
    pub max_attempts: Option<u32>,
}

/// What the checker needs of a stored job.
#[derive(Clone, Debug)]
pub struct StoredJob {
    /// Its id.
    pub id: Uuid,
    /// Where it stands.
    pub state: State,
    /// Whether it has an idempotency key.
    pub is_keyed: bool,
    /// Why it is dead.
    pub dead_reason: Option<DeadReason>,
    /// The tag in its payload. None if it is not for the recording worker, or too large for a list.
    pub tag: Option<u64>,
    /// The acts in its payload.
    pub acts: Vec<Act>,
    /// The tag in its result. Of a result too large for a list, the payload's.
    pub result_tag: Option<u64>,
    /// When it was submitted, in microseconds since the epoch.
    pub created_at: i64,
    /// How often it has been replayed.
    pub replays: u32,
    /// The number and outcome of each run that it shows.
    pub attempts: Vec<(u32, Option<Outcome>)>,
}

impl StoredJob {
    /// How many runs it shows as attempt `number`, with an outcome that is `wanted`.
    pub(super) fn shown(&self, number: u32, wanted: impl Fn(Option<Outcome>) -> bool) -> usize {
        self.attempts.iter().filter(|(shown, outcome)| *shown == number && wanted(*outcome)).count()
    }
}

impl From<JobInfo> for StoredJob {
    fn from(job: JobInfo) -> Self {
        let payload = job.payload.filter(|_| job.kind == KIND);
        let script = payload.and_then(|payload| serde_json::from_str::<Script>(payload.get()).ok());
        let answer = job.result.and_then(|result| serde_json::from_str::<Answer>(result.get()).ok());
        let tag = script.as_ref().map(|script| script.tag);
        Self {
            id: job.id,
            state: job.state,
            is_keyed: job.key.is_some(),
            dead_reason: job.dead_reason,
            tag,
            acts: script.map(|script| script.acts).unwrap_or_default(),
            result_tag: if job.result_body.is_some() { tag } else { answer.map(|answer| answer.tag) },
            created_at: job.created_at.as_microsecond(),
            replays: job.replays,
            attempts: job.attempts.iter().map(|attempt| (attempt.number, attempt.outcome)).collect(),
        }
    }
}
