//! Reading workflows, waiting for them, and having a collector cancel or replay one.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::queries::{LONG_PATIENCE, PATIENCE, Queries, mismatch};
use super::waiting::LOOK_AGAIN;
use crate::bodies::Bodies;
use crate::lifecycle::workflow::Course;
use crate::model::settings::Period;
use crate::model::wire::answer::Answer;
use crate::model::wire::query::Ask;
use crate::model::wire::{Body, Ids, Record, State, WorkflowList, WorkflowPage};
use crate::model::workflow::WorkflowInfo;
use crate::model::{ShortId, info};
use crate::{Error, Result};

/// How long a cancel waits for the last jobs of a wide fan-out.
const READ_BACK: Duration = Duration::from_secs(3);
const OUTCOMES_AT_ONCE: usize = 256;

/// A workflow with the records of its names, whose large results are yet to be fetched.
pub struct Shown {
    course: Course,
    records: HashMap<Uuid, Record>,
    /// The jobs whose results are shown, and how large those are together.
    with_results: Vec<Uuid>,
    pub size: u64,
}

impl Queries {
    /// A workflow. It is only said not to exist once the collector has stored all that it had been sent.
    pub async fn workflow(&self, id: Uuid) -> Result<Course> {
        match self.find_workflow(id, false).await? {
            Some(course) => Ok(course),
            None => self.find_workflow(id, true).await?.ok_or(Error::NoWorkflow(id)),
        }
    }

    /// The workflow as soon as it has ended, or as it stands when the time is up.
    pub async fn wait_for_workflow(&self, id: Uuid, patience: Duration) -> Result<Course> {
        let (deadline, mut waiter) = (Instant::now() + patience.min(Period::MAX), None);
        loop {
            let is_last_look = Instant::now() >= deadline;
            if waiter.is_none() {
                waiter = self.expect(id).await.ok();
            }
            match self.workflow(id).await {
                Ok(course) if is_last_look || course.state().is_end() => return Ok(course),
                Err(error) if is_last_look || !error.is_transient() => return Err(error),
                _ => {}
            }
            let announced = async {
                match &mut waiter {
                    Some(waiter) => waiter.announced().await,
                    None => std::future::pending().await,
                }
            };
            let _ = timeout_at(deadline.min(Instant::now() + LOOK_AGAIN), announced).await;
        }
    }

    pub async fn workflows(&self, list: WorkflowList) -> Result<WorkflowPage> {
        let answer = self.ask(Ask::Workflows(list), false, LONG_PATIENCE).await?;
        if let Answer::Workflows(page) = answer { Ok(page) } else { Err(mismatch()) }
    }

    /// As [`Self::complete`], among workflows.
    pub async fn complete_workflow(&self, short: &ShortId) -> Result<Vec<Uuid>> {
        self.ask_for_ids(Ask::CompleteWorkflow(short.digits().to_owned())).await
    }

    /// Cancels the jobs of a workflow that have not ended, and gives it as it then stands.
    pub async fn cancel_workflow(&self, id: Uuid) -> Result<Course> {
        let names = self.order(Ask::CancelWorkflow(bytes(id))).await?;
        let course = self.wait_for_workflow(id, READ_BACK).await?;
        match course.state() {
            // An earlier try may be what ended it.
            State::Succeeded | State::Dead if names == 0 && !course.has_cancelled_job() => {
                Err(conflict(&course, "it has ended, so it cannot be cancelled"))
            }
            _ => Ok(course),
        }
    }

    /// Runs again what is dead or was cancelled, and all that depends on it. Gives the workflow as it then stands.
    pub async fn replay_workflow(&self, id: Uuid) -> Result<Course> {
        let names = self.order(Ask::ReplayWorkflow(bytes(id))).await?;
        let course = self.workflow(id).await?;
        match course.summary().error {
            _ if names > 0 => Ok(course),
            error if error.is_empty() => Err(conflict(&course, "none of its jobs is dead or was cancelled")),
            error => Err(conflict(&course, &format!("{error}, and so cannot run again"))),
        }
    }

    /// Reads the records of a workflow's names. It keeps results up to `most_bytes` in all, those of the last first.
    pub async fn show(&self, course: Course, most_bytes: u64) -> Result<Shown> {
        let mut ids = &course.shown()[..];
        let mut shown = Shown { course, records: HashMap::new(), with_results: Vec::new(), size: 0 };
        while !ids.is_empty() {
            let asked = Ids { ids: ids.iter().take(OUTCOMES_AT_ONCE).copied().map(bytes).collect() };
            let answer = self.ask(Ask::Outcomes(asked), false, PATIENCE).await?;
            let Answer::Page(page) = answer else { return Err(mismatch()) };
            let (answered, rest) = ids
                .split_at_checked(page.records.len())
                .filter(|it| !it.0.is_empty())
                .ok_or_else(mismatch)?;
            for (id, record) in answered.iter().zip(page.records).filter(|(_, record)| record.job.is_some()) {
                shown.add(*id, record, most_bytes);
            }
            ids = rest;
        }
        Ok(shown)
    }

    /// A workflow, if it is stored. With `caught_up`, every event that was written before this call counts.
    pub async fn find_workflow(&self, id: Uuid, caught_up: bool) -> Result<Option<Course>> {
        let answer = self.ask(Ask::Workflow(bytes(id)), caught_up, PATIENCE).await?;
        let Answer::Workflow(workflow) = answer else { return Err(mismatch()) };
        Ok((!workflow.id.is_empty()).then(|| Course::open(workflow)))
    }

    /// A job that the store only believes to be dead may be running again already, so it catches up first.
    async fn order(&self, ask: Ask) -> Result<u64> {
        self.ask_for_count(ask, true, LONG_PATIENCE).await
    }
}

impl Shown {
    fn add(&mut self, id: Uuid, mut record: Record, most_bytes: u64) {
        if let Some(result) = &mut record.result {
            if result.is_json() && self.size + result.size() <= most_bytes {
                self.size += result.size();
                self.with_results.push(id);
                // Copied, or it would hold on to the results that are left out.
                result.inline = Bytes::copy_from_slice(&result.inline);
            } else {
                *result = Body { object_size: result.size(), inline: Bytes::new(), ..result.clone() };
            }
        }
        self.records.insert(id, record);
    }

    pub async fn describe(mut self, bodies: &Bodies) -> Result<WorkflowInfo> {
        for id in self.with_results {
            if let Some(result) = self.records.get_mut(&id).and_then(|record| record.result.as_mut()) {
                bodies.fetch(result).await?;
            }
        }
        Ok(self.course.describe(&self.records))
    }
}

fn bytes(id: Uuid) -> Bytes {
    Bytes::copy_from_slice(id.as_bytes())
}

fn conflict(course: &Course, rule: &str) -> Error {
    let state = info::State::from_wire(course.state()).map_or("unknown", info::State::as_str);
    Error::Conflict(format!("workflow {} is {state}: {rule}", course.id()))
}
