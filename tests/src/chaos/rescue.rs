//! The operator of the runbook, who replays the jobs that are reported lost.

use std::cell::Cell;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jetjobs_jetstream::Stream;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::load::Load;
use crate::check::Loss;
use crate::{Api, JobInfo, PATIENCE, State, until_some};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 16;

pub(super) struct Rescue<'a> {
    pub(super) load: &'a Load,
    /// The streams that must end up empty.
    pub(super) work: [Stream; 4],
    pub(super) dead_letters: Stream,
}

impl Rescue<'_> {
    /// Goes on after the load `is_over`, until no work is left or that has not got less for a long time.
    pub(super) async fn run(&self, is_over: &Cell<bool>) {
        let (mut least, mut deadline) = (u64::MAX, Instant::now() + PATIENCE);
        for lane in 0.. {
            let api = self.load.dispatcher(lane);
            let left = if is_over.get() { Some(self.work_left(api).await) } else { None };
            match left.zip(replay_lost(api).await).map(|(left, lost)| left + lost) {
                Some(0) => return,
                Some(left) if left < least => (least, deadline) = (left, Instant::now() + PATIENCE),
                _ if least < u64::MAX && Instant::now() > deadline => return,
                _ => {}
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Messages, unfinished jobs, and dead letters that are still to be written or removed.
    async fn work_left(&self, api: &Api) -> u64 {
        let messages =
            async |it: &Stream| until_some(it.name(), async || it.info().await.ok()).await.state.messages;
        let mut left = 0;
        for stream in &self.work {
            left += messages(stream).await;
        }
        let counts = api.counts().await;
        left += counts.iter().filter(|(state, _)| !state.is_end()).map(|(_, jobs)| jobs).sum::<u64>();
        left + counts[&State::Dead].abs_diff(messages(&self.dead_letters).await)
    }
}

/// Notes a page of lost jobs for the checker, and tries once to replay each. Says how many there were.
async fn replay_lost(api: &Api) -> Option<u64> {
    #[derive(Deserialize)]
    struct Page {
        jobs: Vec<JobInfo>,
    }
    let reply = api.get("/v1/jobs?reason=lost&limit=1000").await;
    let lost = reply.is_success().then(|| reply.parse::<Page>().jobs)?;
    for job in &lost {
        let loss = Loss { replay: job.replays, at: job.finished_at.expect("an end").as_microsecond() };
        api.ledger.lock().losses.entry(job.id).or_default().insert(loss);
    }
    stream::iter(&lost).for_each_concurrent(AT_ONCE, async |job| drop(api.replay(job.id).await)).await;
    Some(lost.len() as u64)
}
