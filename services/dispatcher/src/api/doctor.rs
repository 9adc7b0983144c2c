//! The doctor's findings about this pipeline's own streams.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::State};
use jetjobs_core::{Pipeline, broker::code};
use jetjobs_doctor::{Options, Scope};

use super::{
    Api, Result,
    types::{Diagnosis, Finding, Problem},
};

const PATIENCE: Duration = Duration::from_secs(20);

/// Look for what is wrong with the pipeline's streams and consumers
///
/// It only reads, and takes about two seconds while the pipeline is busy.
#[utoipa::path(
    get, path = "/v1/doctor", tag = "status", operation_id = "diagnose",
    responses((status = 200, description = "The findings, gravest first.", body = Diagnosis)),
)]
pub(super) async fn diagnose(State(api): State<Arc<Api>>) -> Result<Json<Diagnosis>> {
    api.diagnosis.get(examine(api.pipeline()?)).await.map(Json)
}

async fn examine(pipeline: &Pipeline) -> Result<Diagnosis> {
    let (broker, names) = (pipeline.broker(), pipeline.names());
    let mut streams = [&names.inbox, &names.results, &names.schedule, &names.dlq].map(String::clone).to_vec();
    match broker.stream_info(&names.advisories).await {
        // Another stream on this server may be the one that takes the advisories.
        Err(error) if error.is(&[code::STREAM_NOT_FOUND]) => {}
        found => streams.push(found.map(|_| names.advisories.clone())?),
    }
    let diagnose = jetjobs_doctor::diagnose(broker.client(), Scope::Streams(streams), Options::default());
    let report =
        broker.guarded(PATIENCE, async { Ok(diagnose.await) }).await?.map_err(Problem::unavailable)?;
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
