//! The job of `../../ledger.py`, as a Rust type.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub name: String,
    pub text: String,
    pub fail_first: bool,
}

impl jetjobs::Job for Entry {
    const KIND: &'static str = "ledger";
    type Output = String;
}
