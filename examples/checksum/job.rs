//! What the client and the worker agree on.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Checksum {
    pub path: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Sum {
    pub sha256: String,
    pub bytes: u64,
}

impl jetjobs::Job for Checksum {
    const KIND: &'static str = "checksum";
    const QUEUE: &'static str = "files";
    type Output = Sum;
}

pub fn nats_url() -> String {
    std::env::var("NATS_URL").unwrap_or_else(|_| "nats://127.0.0.1:4222".to_owned())
}
