//! Admitting workflows. From then on, their jobs are folded like any that arrive.

use std::collections::HashSet;

use jetjobs_core::lifecycle::lose_forgotten;
use jetjobs_core::lifecycle::workflow::Course;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::Event;
use uuid::Uuid;

use super::batch::{Glance, Raw, WorkflowArrival};
use crate::store::{CHUNK, Gap, Reject, Result, Transaction, WorkflowRow};

/// Gives `events` with the arrivals of its jobs in place of each workflow that is new, and without those that are not.
pub async fn admit(
    transaction: &mut Transaction,
    events: &[Raw],
    glances: &[Glance],
    rejects: &mut Vec<Reject>,
) -> Result<Vec<Raw>> {
    let read = Vec::from_iter(
        events.iter().zip(glances).map(|(raw, glance)| glance.is_workflow.then(|| raw.workflow())),
    );
    let ids = Vec::from_iter(read.iter().flatten().flatten().map(|it| it.workflow.uuid()));
    let mut known = HashSet::new();
    for ids in ids.chunks(CHUNK) {
        known.extend(transaction.workflows().known_among(ids).await?);
    }
    let mut unpacked = Vec::new();
    for (raw, read) in events.iter().zip(read) {
        match read {
            None => unpacked.push(raw.clone()),
            Some(Err(reason)) => rejects.push(raw.reject(reason)),
            Some(Ok(WorkflowArrival { workflow, jobs, is_resent })) if known.insert(workflow.uuid()) => {
                let may_have_run = is_resent && is_before_gap(transaction, workflow.uuid()).await?;
                let arrival = |job| match may_have_run {
                    true => Event { arrives: true, ..lose_forgotten(job) },
                    false => Event::arrival(job),
                };
                transaction.agenda.workflows.push(WorkflowRow { course: Course::open(workflow), alarm: 0 });
                unpacked.extend(jobs.into_iter().map(|job| raw.with(&arrival(job))));
            }
            Some(Ok(_)) => {}
        }
    }
    Ok(unpacked)
}

/// Whether the store may have had the workflow, and forgotten it.
async fn is_before_gap(transaction: &mut Transaction, workflow: Uuid) -> Result<bool> {
    Ok(transaction.fact().await?.is_some_and(|gap: Gap| time::of_id(workflow) < gap.admitted_until))
}
