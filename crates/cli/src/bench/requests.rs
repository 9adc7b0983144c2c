//! The measures that time single requests.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jetjobs_core::model::info::{JobInfo, State};
use jetjobs_dispatcher::api::types::JobPage;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};
use uuid::Uuid;

use super::figures::{Figures, Rates, Reads, Spread, rate};
use super::load::Load;
use super::queue::Queue;
use crate::api::Api;
use crate::exit::Misuse;

/// Jobs that open connections and fill caches before latency is measured.
const WARM_UP: u64 = 20;

pub async fn latency(api: &Api, load: &Load, jobs: u64) -> Result<Figures> {
    let mut times = Vec::new();
    for job in 0..WARM_UP + jobs {
        let (time, answer) = timed(api, post(api, load).query(&[("wait", "30s")])).await?;
        let info: JobInfo = serde_json::from_slice(&answer).context("a job had no result after 30s")?;
        ensure!(info.state == State::Succeeded, "job {} is {}", info.id, info.state.as_str());
        times.extend((job >= WARM_UP).then_some(time));
    }
    Ok(Figures::Latency { jobs, spread: Spread::of(times) })
}

pub async fn posts(queue: &Queue<'_>, jobs: u64, connections: u16, keyed: bool) -> Result<Figures> {
    let Queue { api, load, .. } = queue;
    let (run, numbers) = (Uuid::now_v7(), RefCell::new(0..jobs));
    let next = || numbers.borrow_mut().next();
    let connection = async || {
        let mut times = Vec::new();
        while let Some(number) = next() {
            let mut request = post(api, load);
            if keyed {
                request = request.header("Idempotency-Key", format!("bench-{run}-{number}"));
            }
            times.push(timed(api, request).await?.0);
        }
        anyhow::Ok(times)
    };
    let (began, mut times) = (Instant::now(), Vec::new());
    let mut running: FuturesUnordered<_> = (0..connections).map(|_| connection()).collect();
    while let Some(of_one) = running.next().await {
        times.extend(of_one?);
    }
    let submit = rate(jobs, began);
    queue.finish(jobs).await?;
    let rates = Rates { jobs, submit, drain: None, end_to_end: rate(jobs, began) };
    Ok(Figures::Posts { rates, spread: Spread::of(times) })
}

pub async fn reads(api: &Api, ids: Option<&Path>, requests: u64) -> Result<Figures> {
    let ids = match ids {
        Some(file) => listed_in(file)?,
        None => api.get::<JobPage>("/v1/jobs").await?.jobs.iter().map(|job| job.id).collect(),
    };
    ensure!(!ids.is_empty(), "there is no job to read: run `jetjobs bench bulk` first");
    let (mut gets, mut lists, mut stats) = (Vec::new(), Vec::new(), Vec::new());
    for id in ids.iter().cycle().take(requests as usize) {
        let job = format!("/v1/jobs/{id}");
        for (path, times) in [(&*job, &mut gets), ("/v1/jobs", &mut lists), ("/v1/stats", &mut stats)] {
            times.push(timed(api, api.request(Method::GET, path)).await?.0);
        }
    }
    let stored = api.stats().await?.counts.values().sum();
    let spreads =
        [("get", gets), ("list", lists), ("stats", stats)].map(|(read, times)| (read, Spread::of(times)));
    Ok(Figures::Reads(Reads { stored, spreads }))
}

fn listed_in(file: &Path) -> Result<Vec<Uuid>, Misuse> {
    let misuse = |cause: String| Misuse(format!("cannot read the ids in {}: {cause}", file.display()));
    let text = fs::read_to_string(file).map_err(|error| misuse(error.to_string()))?;
    text.split_whitespace().map(|id| Uuid::parse_str(id).map_err(|error| misuse(error.to_string()))).collect()
}

fn post(api: &Api, load: &Load) -> RequestBuilder {
    api.request(Method::POST, "/v1/jobs").header(CONTENT_TYPE, "application/json").body(load.line.clone())
}

/// The time until the last byte of the answer, and that answer.
async fn timed(api: &Api, request: RequestBuilder) -> Result<(Duration, Bytes)> {
    let began = Instant::now();
    let answer = api.send(request).await?.bytes().await.context("an answer broke off")?;
    Ok((began.elapsed(), answer))
}
