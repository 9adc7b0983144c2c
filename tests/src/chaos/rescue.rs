//! The operator of the runbook, who replays the jobs that are reported lost, and sends lost signals again.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::{StreamExt, stream};
use jetjobs_jetstream::Stream;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::load::Load;
use super::outbox::Outbox;
use super::signals;
use crate::check::Loss;
use crate::{Api, JobInfo, PATIENCE, Reply, Rig, State, until_some};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const PAGE: u64 = 1000;
const AT_ONCE: usize = 128;

pub(super) struct Rescue<'a> {
    load: &'a Load,
    /// The streams that must end up empty.
    work: [Stream; 4],
    dead_letters: Stream,
}

impl<'a> Rescue<'a> {
    pub(super) async fn new(load: &'a Load, rig: &Rig) -> Self {
        let connection = rig.connection().await;
        let work = [connection.held(), connection.schedule(), connection.inbox(), connection.results()];
        Self { load, work, dead_letters: connection.dlq() }
    }

    /// Goes on after the load `is_over`, until no work is left or that has not got less for a long time.
    pub(super) async fn run(&self, is_over: &Cell<bool>) {
        let (mut least, mut deadline) = (u64::MAX, Instant::now() + PATIENCE);
        for lane in 0.. {
            let api = self.load.dispatcher(lane);
            let left = if is_over.get() { Some(self.work_left(api).await) } else { None };
            self.send_owed_signals(api).await;
            let lost = replay_lost(api).await;
            match left.zip(lost).map(|(left, lost)| left + lost) {
                Some(0) => return,
                Some(left) if left < least => (least, deadline) = (left, Instant::now() + PATIENCE),
                _ if least < u64::MAX && Instant::now() > deadline => return,
                _ => {}
            }
            if lost != Some(PAGE) {
                sleep(LOOK_EVERY).await;
            }
        }
    }

    async fn send_owed_signals(&self, api: &Api) {
        let waiting = list(api, &format!("state=waiting&label={}=yes", signals::LABEL)).await;
        let pay = async |job: JobInfo| self.load.owed_signals.pay(api, job.id).await;
        stream::iter(waiting.unwrap_or_default()).for_each_concurrent(AT_ONCE, pay).await;
    }

    /// Rows of the outbox, messages, unfinished jobs, and dead letters that are still to be written or removed.
    async fn work_left(&self, api: &Api) -> u64 {
        let messages =
            async |it: &Stream| until_some(it.name(), async || it.info().await.ok()).await.state.messages;
        let mut left = OptionFuture::from(self.load.outbox.as_ref().map(Outbox::rows)).await.unwrap_or(0);
        for stream in &self.work {
            left += messages(stream).await;
        }
        let counts = api.counts().await;
        left += counts.iter().filter(|(state, _)| !state.is_end()).map(|(_, jobs)| jobs).sum::<u64>();
        left + counts[&State::Dead].abs_diff(messages(&self.dead_letters).await)
    }
}

/// Tries once to replay each of a page of lost jobs. Says how many there were.
async fn replay_lost(api: &Api) -> Option<u64> {
    let lost = list(api, "reason=lost").await?;
    note_losses(api, &lost);
    let mut together = HashMap::<_, Vec<_>>::new();
    lost.iter().for_each(|job| together.entry(job.workflow.unwrap_or(job.id)).or_default().push(job));
    stream::iter(together.values()).for_each_concurrent(AT_ONCE, |jobs| replay(api, jobs)).await;
    Some(lost.len() as u64)
}

/// Replays one job, or resumes the workflow of some. That has no use for the elements of a list that it has forgotten.
async fn replay(api: &Api, jobs: &[&JobInfo]) {
    if let Some(workflow) = jobs[0].workflow
        && ![404, 409].contains(&resume(api, workflow).await.status)
    {
        return;
    }
    for job in jobs {
        api.replay_once(job).await;
    }
}

/// Replays a workflow. That wipes out its losses, so the checker is told of them first.
pub(super) async fn resume(api: &Api, workflow: Uuid) -> Reply {
    let lost = api.get(&format!("/v1/jobs?reason=lost&workflow={workflow}&limit={PAGE}")).await;
    if page(&lost).inspect(|jobs| note_losses(api, jobs)).is_none() {
        return lost;
    }
    api.replay_workflow(workflow).await
}

fn note_losses(api: &Api, lost: &[JobInfo]) {
    for job in lost {
        let loss = Loss { replay: job.replays, at: job.finished_at.expect("an end").as_microsecond() };
        api.ledger.lock().losses.entry(job.id).or_default().insert(loss);
    }
}

/// The first page of the jobs that match.
async fn list(api: &Api, filter: &str) -> Option<Vec<JobInfo>> {
    page(&api.get(&format!("/v1/jobs?{filter}&limit={PAGE}")).await)
}

fn page(reply: &Reply) -> Option<Vec<JobInfo>> {
    #[derive(Deserialize)]
    struct Page {
        jobs: Vec<JobInfo>,
    }
    reply.is_success().then(|| reply.parse::<Page>().jobs)
}
