use jetjobs_core::Result;
use serde::Deserialize;

use super::{Secret, require};

/// The `[store]` section.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Store {
    /// `sqlite://FILE` or `postgres://...`.
    pub url: Secret,
    /// How durable a commit is.
    pub sync: StoreSync,
}

/// How durable a commit is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StoreSync {
    /// It survives a power cut.
    Full,
    /// It survives a crash of the process.
    Normal,
}

impl Default for Store {
    fn default() -> Self {
        Self { url: "sqlite://jetjobs.db".into(), sync: StoreSync::Full }
    }
}

impl Store {
    pub(super) fn check(&self) -> Result<()> {
        let is_known = ["sqlite:", "postgres://", "postgresql://"]
            .iter()
            .any(|scheme| self.url.expose().starts_with(scheme));
        require("url", is_known, "expected sqlite://FILE or postgres://USER@HOST/DATABASE")
    }
}
