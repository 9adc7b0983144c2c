//! The dispatcher's sections: `[http]` and `[auth]`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use jetjobs_core::Result;
use jetjobs_core::model::settings::{ByteSize, Period};
use serde::Deserialize;
use smart_default::SmartDefault;

use super::{Secret, between, require};

#[derive(Clone, Debug, PartialEq, Deserialize, SmartDefault)]
#[serde(default)]
pub struct Http {
    #[default((Ipv4Addr::LOCALHOST, 8080).into())]
    pub listen: SocketAddr,
    pub allow_unauthenticated: bool,
    /// Further names that it accepts in the `Host` header.
    pub hosts: Vec<String>,
    #[default(Period::seconds(10))]
    pub header_timeout: Period,
    /// How long a request's or an answer's body may stall.
    #[default(Period::seconds(60))]
    pub body_timeout: Period,
    /// The bytes of all large bodies in memory at once. It counts as at least twice `limits.body`.
    #[default(ByteSize(512 << 20))]
    pub body_memory: ByteSize,
    #[default(4096)]
    pub max_connections: usize,
    /// Requests that are waiting for a job to end.
    #[default(2048)]
    pub max_waiters: usize,
    #[default(Period::seconds(5 * 60))]
    pub max_wait: Period,
    /// Where the dashboard links a trace to, with `{trace_id}` in it.
    pub trace_url: Option<String>,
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
        let is_http = |url: &str| url.starts_with("http://") || url.starts_with("https://");
        let is_link = self.trace_url.iter().all(|url| is_http(url) && url.contains("{trace_id}"));
        require("trace_url", is_link, "expected an http(s) URL with {trace_id} in it")
    }
}

/// The `[auth]` section: bearer tokens by role.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Auth {
    pub submit: Vec<Secret>,
    pub read: Vec<Secret>,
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
