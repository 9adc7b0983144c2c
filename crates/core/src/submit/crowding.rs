//! The bound on held jobs. They are in the store, so the collector leaves a note of how many there are.

use std::collections::HashMap;

use crate::lifecycle::held::tenant_id;
use crate::model::names::note;
use crate::model::settings::Limits;
use crate::model::wire::{Crowding, Job, Message};
use crate::topology::Bucket;
use crate::{Error, Result};

/// The gate at the last look, and what this submitter has added since.
pub(super) struct Crowd {
    noted: Crowding,
    added: HashMap<i64, u64>,
}

impl Crowd {
    /// `on_their_way` is about how many jobs `job-held` has.
    pub(super) async fn read(notes: &Bucket, on_their_way: u64) -> Result<Self> {
        let mut noted = noted_crowding(notes).await?;
        noted.jobs += on_their_way;
        Ok(Self { noted, added: HashMap::new() })
    }

    pub(super) fn take(&mut self, job: &Job, limits: &Limits) -> Result<()> {
        let (tenant, jobs) = (tenant_id(&job.queue, &job.tenant), self.noted.jobs);
        let added = self.added.entry(tenant).or_default();
        let is_large = *added >= limits.small_tenant() || self.noted.large_tenants.contains(&tenant);
        if jobs >= limits.held_at_most() || (jobs >= limits.held && is_large) {
            let whose = if is_large && !job.tenant.is_empty() { ", and many are this tenant's" } else { "" };
            return Err(Error::Full(format!(
                "about {jobs} jobs are waiting their turn{whose} (limits.held)"
            )));
        }
        *added += 1;
        self.noted.jobs += 1;
        Ok(())
    }
}

pub async fn noted_crowding(notes: &Bucket) -> Result<Crowding> {
    let note = notes.get(note::CROWDING).await?;
    Ok(note.and_then(|note| Crowding::decode(note.payload).ok()).unwrap_or_default())
}
