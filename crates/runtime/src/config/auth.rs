use std::path::PathBuf;

use jetjobs_core::Result;
use serde::Deserialize;

use super::{Secret, require};

/// The `[auth]` section: bearer tokens by role.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Auth {
    /// Tokens that may submit jobs.
    pub submit: Vec<Secret>,
    /// Tokens that may look.
    pub read: Vec<Secret>,
    /// Tokens that may do anything.
    pub admin: Vec<Secret>,
    /// More tokens, as lines of `ROLE TOKEN`.
    pub file: Option<PathBuf>,
}

impl Auth {
    pub(super) fn check(&self) -> Result<()> {
        let fits_a_header = |token: &Secret| {
            !token.expose().is_empty() && token.expose().bytes().all(|byte| byte.is_ascii_graphic())
        };
        for (role, tokens) in [("submit", &self.submit), ("read", &self.read), ("admin", &self.admin)] {
            require(role, tokens.iter().all(fits_a_header), "a token must be visible ASCII, without spaces")?;
        }
        Ok(())
    }
}
