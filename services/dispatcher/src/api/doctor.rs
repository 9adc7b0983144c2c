//! The doctor's findings about this pipeline's own streams.

use std::time::Duration;

use axum::Json;
use jetjobs_core::Error;
use jetjobs_doctor::{Options, Report, Scope};

use super::state::{Handles, Shared};
use super::types::{Problem, Result};

const PATIENCE: Duration = Duration::from_secs(20);

/// Look for what is wrong with the pipeline's streams and consumers
///
/// It only reads, and takes about two seconds while the pipeline is busy.
#[utoipa::path(
    get, path = "/v1/doctor", tag = "status", operation_id = "diagnose",
    responses((status = 200, description = "The findings, gravest first.", body = Report)),
)]
pub(super) async fn diagnose(api: Shared) -> Result<Json<Report>> {
    api.diagnosis.get(examine(api.handles()?)).await.map(Json)
}

async fn examine(Handles { streams, link, .. }: &Handles) -> Result<Report> {
    let scope = Scope::Streams(streams.carrying_jobs().await?);
    let diagnose = jetjobs_doctor::diagnose(streams, scope, Options::default());
    let report = link.guarded(PATIENCE, async { Ok(diagnose.await) }).await.map_err(Error::from)?;
    let mut report = report.map_err(Problem::unavailable)?;
    // The API does not offer changes to streams that the pipeline manages itself.
    report.findings.iter_mut().for_each(|finding| finding.change = None);
    Ok(report)
}
