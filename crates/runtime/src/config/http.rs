use std::net::{Ipv4Addr, SocketAddr};

use jetjobs_core::Result;
use jetjobs_core::model::settings::{ByteSize, Period};
use serde::Deserialize;

use super::{between, require};

/// The `[http]` section.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Http {
    /// Where the dispatcher listens.
    pub listen: SocketAddr,
    /// Whether it may listen beyond loopback with no tokens configured.
    pub allow_unauthenticated: bool,
    /// Further names that it accepts in the `Host` header.
    pub hosts: Vec<String>,
    /// How long a client may take over a request's headers.
    pub header_timeout: Period,
    /// How long a request's or an answer's body may stall.
    pub body_timeout: Period,
    /// The bytes of all large bodies in memory at once. It counts as at least twice `limits.body`.
    pub body_memory: ByteSize,
    /// Open connections.
    pub max_connections: usize,
    /// Requests that are waiting for a job to end.
    pub max_waiters: usize,
    /// The longest `?wait`.
    pub max_wait: Period,
    /// Where the dashboard links a trace to, with `{trace_id}` in it.
    pub trace_url: Option<String>,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            allow_unauthenticated: false,
            hosts: Vec::new(),
            header_timeout: Period::seconds(10),
            body_timeout: Period::seconds(60),
            body_memory: ByteSize(512 << 20),
            max_connections: 4096,
            max_waiters: 2048,
            max_wait: Period::seconds(5 * 60),
            trace_url: None,
        }
    }
}

impl Http {
    pub(super) fn check(&self) -> Result<()> {
        let is_host = |host: &String| !host.is_empty() && !host.contains(['/', ' ']);
        require("hosts", self.hosts.iter().all(is_host), "expected names such as jobs.example.com")?;
        require("header_timeout", !self.header_timeout.0.is_zero(), "must be more than 0s")?;
        require("body_timeout", !self.body_timeout.0.is_zero(), "must be more than 0s")?;
        between("max_connections", self.max_connections, 1..=1_000_000)?;
        between("max_waiters", self.max_waiters, 1..=1_000_000)?;
        between("max_wait", self.max_wait, Period::seconds(0)..=Period::seconds(24 * 3600))?;
        let is_link = |url: &String| {
            (url.starts_with("http://") || url.starts_with("https://")) && url.contains("{trace_id}")
        };
        require(
            "trace_url",
            self.trace_url.iter().all(is_link),
            "expected an http(s) URL with {trace_id} in it",
        )
    }
}
