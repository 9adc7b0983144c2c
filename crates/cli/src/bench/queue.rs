//! The queue under test: whether it is fit to be measured, pausing it, and counting what has ended in it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jetjobs_core::model::info::State;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use super::load::Load;
use crate::api::Api;

/// Workers hear of a pause through the broker, and do not confirm it.
const PAUSE_TAKES_HOLD: Duration = Duration::from_millis(300);
const QUICKEST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(200);
const STALL: Duration = Duration::from_secs(60);

pub struct Queue<'a> {
    pub api: &'a Api,
    /// What is submitted to it.
    pub load: &'a Load,
    before: Tally,
    /// What `paused` was set to live before: nothing, or false.
    live_paused: Option<bool>,
    is_paused_by_us: bool,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    succeeded: u64,
    failed: u64,
    retrying: u64,
    under_way: u64,
}

impl<'a> Queue<'a> {
    pub fn new(api: &'a Api, load: &'a Load) -> Self {
        Self { api, load, before: Tally::default(), live_paused: None, is_paused_by_us: false }
    }

    /// Checks that the queue is served and empty. Jobs are counted from here on.
    pub async fn begin(&mut self) -> Result<()> {
        let name = self.load.queue.as_str();
        let queue = self.api.queues().await?.queues.into_iter().find(|queue| queue.name == name);
        let queue = queue.filter(|queue| queue.workers > 0);
        let queue = queue.with_context(|| format!("no worker takes jobs from the queue {name}"))?;
        ensure!(!queue.paused, "the queue {name} is paused: resume it with `jetjobs queue resume {name}`");
        self.live_paused = queue.overridden.iter().any(|setting| setting == "paused").then_some(false);
        self.before = self.tally().await?;
        let busy = self.before.under_way + self.before.retrying;
        let advice = "wait, or name another with --queue";
        ensure!(busy == 0, "the queue {name} has unfinished jobs ({busy}): {advice}");
        Ok(())
    }

    pub async fn pause(&mut self) -> Result<()> {
        // First, since a request that fails may have been carried out.
        self.is_paused_by_us = true;
        if let Err(error) = self.set_paused(Some(true)).await {
            self.is_paused_by_us = error.leaves_doubt();
            return Err(error.into());
        }
        sleep(PAUSE_TAKES_HOLD).await;
        Ok(())
    }

    /// Undoes [`Self::pause`], if there was one.
    pub async fn resume(&mut self) -> Result<()> {
        if self.is_paused_by_us {
            let advice =
                || format!("the queue is still paused: run `jetjobs queue resume {}`", self.load.queue);
            self.set_paused(self.live_paused).await.with_context(advice)?;
            self.is_paused_by_us = false;
        }
        Ok(())
    }

    /// How many jobs have succeeded. One that has failed spoils the measurement.
    pub async fn succeeded(&self) -> Result<u64> {
        let now = self.tally().await?;
        let is_sound = now.failed <= self.before.failed && now.retrying == 0;
        ensure!(is_sound, "jobs are failing: `jetjobs job list --queue {}` shows why", self.load.queue);
        Ok(now.succeeded.saturating_sub(self.before.succeeded))
    }

    /// Returns once the store holds exactly `jobs` new results. It asks seldom until the end is near.
    pub async fn finish(&self, jobs: u64) -> Result<()> {
        let began = Instant::now();
        let at_first = self.succeeded().await?;
        let (mut done, mut moved_at) = (at_first, began);
        while done < jobs {
            let is_moving = moved_at.elapsed() < STALL;
            ensure!(is_moving, "only {done} of {jobs} jobs have a result, and none came for a minute");
            let time_left = began.elapsed().mul_f64((jobs - done) as f64 / (done - at_first).max(1) as f64);
            // Early on the rate is a guess, so no pause is long beside the time that has passed.
            sleep((time_left.min(began.elapsed()) / 4).clamp(QUICKEST_POLL, SLOWEST_POLL)).await;
            let now = self.succeeded().await?;
            if now > done {
                (done, moved_at) = (now, Instant::now());
            }
        }
        ensure!(done == jobs, "{jobs} jobs left {done} results: does something else use this queue?");
        Ok(())
    }

    async fn tally(&self) -> Result<Tally> {
        let counts = self.api.stats().await?.queues.remove(&self.load.queue).unwrap_or_default();
        let sum = |states: &[State]| states.iter().filter_map(|state| counts.get(state)).sum();
        Ok(Tally {
            succeeded: sum(&[State::Succeeded]),
            failed: sum(&[State::Dead, State::Cancelled]),
            retrying: sum(&[State::Retrying]),
            under_way: sum(&[State::Waiting, State::Queued, State::Running]),
        })
    }

    async fn set_paused(&self, paused: Option<bool>) -> Result<(), crate::api::Error> {
        let request = self.api.request(Method::PATCH, &format!("/v1/queues/{}", self.load.queue));
        self.api.send(request.json(&json!({ "paused": paused }))).await.map(drop)
    }
}
