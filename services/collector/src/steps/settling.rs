//! One transaction for many calls: the runs that begin, and the steps that are stored or finish.

use std::collections::HashMap;
use std::time::Duration;

use jetjobs_core::crash;
use jetjobs_core::lifecycle::steps::{advance, fate};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::step_call::Ask;
use jetjobs_core::model::wire::{Fate, Record, Step, StepCall, StepKind, Steps};
use uuid::Uuid;

use crate::change::Change;
use crate::ingest::{Raw, fold};
use crate::shared::Shared;
use crate::store::{Error, Result, Transaction, is_marker};

pub(super) struct Request {
    pub(super) id: Uuid,
    pub(super) call: StepCall,
    /// The time by which a sleep or a wait is judged.
    pub(super) as_of: i64,
}

impl Request {
    fn step(&self) -> Option<&Step> {
        if let Some(Ask::Settle(step)) = &self.call.ask { Some(step) } else { None }
    }

    fn last_read(&self) -> Option<&str> {
        Some(&*self.call.last_read).filter(|name| !name.is_empty())
    }

    /// A job's own events may still be on their way, so its first call brings one along.
    fn start(&self) -> Option<Raw> {
        let Some(Ask::Open(event)) = &self.call.ask else { return None };
        Some(Raw { stored_at: time::now(), batch: 0, position: 1, bytes: event.clone() })
    }
}

/// Gives an answer for each request. The steps that they show as finished outlast a power cut.
pub(super) async fn settle(shared: &Shared, requests: &[Request], grace: Duration) -> Result<Vec<Steps>> {
    let asked = requests.iter().filter_map(|it| Some((it.id, &*it.step()?.name)));
    let named = Vec::from_iter(asked.chain(requests.iter().filter_map(|it| Some((it.id, it.last_read()?)))));
    let mut transaction = shared.store.begin().await?;

    let folded =
        fold(&mut transaction, &Vec::from_iter(requests.iter().filter_map(Request::start)), grace).await?;
    if let Some(reject) = folded.rejects.first() {
        return Err(Error::Rejected(reject.reason.clone()));
    }
    let rows = transaction.load(&Vec::from_iter(requests.iter().map(|request| request.id))).await?;
    let mut records = HashMap::new();
    for row in rows {
        if row.record.has_steps || is_marker(&row.record) {
            records.insert(row.id, row.record);
        } else {
            // A store that has gone back did not see this run open its steps.
            records.insert(row.id, row.record.clone());
            Change::note_steps(&mut transaction, row);
        }
    }
    let mut stored = transaction.steps().await?.named(&named).await?;
    let (unknown, mut answers) = (Record::default(), Vec::new());
    for request in requests {
        let record = records.get(&request.id).unwrap_or(&unknown);
        let fate = fate(record, &request.call);
        let mut answer = Steps { fate: fate.into(), since: record.steps_since, ..Steps::default() };
        if let Some(asked) =
            request.step().filter(|_| !is_marker(record) && request.call.replay >= record.steps_since)
        {
            let key = (request.id, asked.name.clone());
            // The result of a run that is to stop still spares its successor the work.
            let is_taken =
                if asked.kind() == StepKind::Step { asked.has_finished() } else { fate == Fate::Unspecified };
            let is_read_forgotten = request.last_read().is_some_and(|name| {
                !stored.get(&(request.id, name.to_owned())).is_some_and(Step::has_finished)
            });
            let before = stored.remove(&key);
            let mut step = before.clone().or_else(|| is_taken.then(|| asked.clone()));
            if let Some(step) = step.as_mut().filter(|_| is_taken) {
                go_on(&mut transaction, request, step, is_read_forgotten).await?;
            }
            if let Some(step) = step {
                if before.as_ref() != Some(&step) {
                    transaction.new_steps().put(request.id, step.clone());
                }
                answer.steps.push(step.clone());
                stored.insert(key, step);
            }
        }
        answers.push(answer);
    }
    // Even for one that was stored before: that call may have failed to sync it. A sleep or a wait that has only
    // begun is synced with its suspension.
    let must_last = answers.iter().flat_map(|answer| &answer.steps).any(Step::has_finished);
    if must_last {
        transaction.outlast_server().await?;
    }
    shared.conclude(transaction, folded.ended).await?;
    if must_last {
        shared.store.sync_file().await?;
        crash::point("collector-after-step");
    }
    Ok(answers)
}

async fn go_on(
    transaction: &mut Transaction,
    request: &Request,
    step: &mut Step,
    is_read_forgotten: bool,
) -> Result<()> {
    let signal = match step.signal().filter(|_| !step.has_finished()) {
        Some(name) => transaction.steps().await?.oldest_unread(request.id, name).await?,
        None => None,
    };
    // A store that has gone back would give the run a signal twice. So it suspends, and the next run reads them afresh.
    if is_read_forgotten && signal.is_some() {
        return Ok(());
    }
    let has_read = advance(step, signal.as_ref(), request.as_of);
    match signal.filter(|_| has_read) {
        Some(signal) => transaction.steps().await?.mark_read(request.id, &signal).await,
        None => Ok(()),
    }
}
