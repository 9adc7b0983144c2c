//! The doctor's findings about this pipeline's own streams.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use jetjobs_core::Error;
use jetjobs_doctor::{Options, Scope};

use super::state::{Api, Handles};
use super::types::{Diagnosis, Finding, Problem, Result};

const PATIENCE: Duration = Duration::from_secs(20);

/// Look for what is wrong with the pipeline's streams and consumers
///
/// It only reads, and takes about two seconds while the pipeline is busy.
#[utoipa::path(
    get, path = "/v1/doctor", tag = "status", operation_id = "diagnose",
    responses((status = 200, description = "The findings, gravest first.", body = Diagnosis)),
)]
pub(super) async fn diagnose(State(api): State<Arc<Api>>) -> Result<Json<Diagnosis>> {
    api.diagnosis.get(examine(api.handles()?)).await.map(Json)
}

async fn examine(Handles { streams, link, .. }: &Handles) -> Result<Diagnosis> {
    let scope = Scope::Streams(streams.carrying_jobs().await?);
    let diagnose = jetjobs_doctor::diagnose(streams, scope, Options::default());
    let report = link.guarded(PATIENCE, async { Ok(diagnose.await) }).await.map_err(Error::from)?;
    let report = report.map_err(Problem::unavailable)?;
    let findings = report.findings.into_iter().map(|finding| Finding {
        code: finding.code.to_string(),
        severity: finding.severity.to_string(),
        stream: finding.stream,
        consumer: finding.consumer,
        count: finding.count,
        message: finding.message,
        fix: finding.fix,
    });
    Ok(Diagnosis { findings: findings.collect(), streams: report.streams, consumers: report.consumers })
}
