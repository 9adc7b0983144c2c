//! Large bodies whose job never came to be stored.

use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::model::time;

use crate::shared::Shared;
use crate::store::{CHUNK, Gap};

const ORPHAN_AGE: Duration = Duration::from_hours(24);
/// A store that has missed events does not know every job, and may yet give way to one that does.
const SPARED_AFTER_GAP: Duration = Duration::from_hours(30 * 24);

pub async fn remove_orphans(Shared { store, backlog, effects, .. }: &Shared) -> Result<()> {
    // An object's job may be waiting in job-results or job-held, however old it is.
    let committed_until = backlog.lag().await?.committed_until;
    let mut objects = effects.bodies.list(None).await?;
    // Read after the list, since a restore notes the gap before it writes a body.
    if store
        .fact()
        .await?
        .is_some_and(|gap: Gap| time::between(gap.until, committed_until) < SPARED_AFTER_GAP)
    {
        return Ok(());
    }
    objects.retain(|(.., begun)| time::between(begun.as_microsecond(), committed_until) > ORPHAN_AGE);
    for objects in objects.chunks(CHUNK) {
        let owners = store.get_many(&Vec::from_iter(objects.iter().map(|(_, id, _)| *id))).await?;
        for (object, id, _) in objects.iter().filter(|(_, id, _)| !owners.contains_key(id)) {
            tracing::info!(job_id = %id, "removing an object whose job is not stored");
            effects.bodies.remove(object).await?;
        }
    }
    Ok(())
}
