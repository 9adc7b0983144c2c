//! Kinds for trying things out.

use std::time::Duration;

use jetjobs::{Body, Context, JobError};
use jetjobs_runtime::config::Period;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn echo(payload: Body, _: Context) -> Result<Body, JobError> {
    Ok(payload)
}

pub(crate) async fn sleep(payload: Body, cx: Context) -> Result<Body, JobError> {
    #[derive(Deserialize)]
    struct Sleep {
        r#for: Period,
    }
    let Sleep { r#for: period } = read(&payload, r#"{"for": "2s"}"#)?;
    let began = Instant::now();
    while began.elapsed() + PROGRESS_EVERY < period.0 {
        tokio::time::sleep(PROGRESS_EVERY).await;
        cx.progress(began.elapsed().div_duration_f64(period.0), "");
    }
    tokio::time::sleep_until(began + period.0).await;
    Ok(Body::of(&json!({ "slept": period }))?)
}

pub(crate) async fn sha256(payload: Body, _: Context) -> Result<Body, JobError> {
    #[derive(Deserialize)]
    struct Text {
        text: String,
    }
    let digest = if payload.is_json() {
        Sha256::digest(read::<Text>(&payload, r#"{"text": "..."}"#)?.text)
    } else {
        Sha256::digest(payload.bytes())
    };
    Ok(Body::of(&json!({ "sha256": hex::encode(digest) }))?)
}

pub(crate) async fn fail(payload: Body, cx: Context) -> Result<Body, JobError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Fail {
        times: Option<u32>,
        permanent: bool,
    }
    let fail: Option<Fail> = read(&payload, r#"{"times": 2} or {"permanent": true}"#)?;
    let attempt = cx.attempt();
    match fail.unwrap_or_default() {
        Fail { permanent: true, .. } => Err(JobError::permanent("failed for good, as asked")),
        Fail { times: Some(times), .. } if attempt > times => Ok(Body::of(&json!({ "attempt": attempt }))?),
        Fail { .. } => Err(JobError::retry(format_args!("failed on attempt {attempt}, as asked"))),
    }
}

fn read<T: DeserializeOwned>(payload: &Body, example: &str) -> Result<T, JobError> {
    serde_json::from_slice(payload.bytes())
        .map_err(|error| JobError::permanent(format_args!("expected a payload such as {example}: {error}")))
}
