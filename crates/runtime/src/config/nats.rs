use jetjobs_core::Result;
use jetjobs_core::model::{Nats, names};

use super::{between, require};

pub(super) fn check(nats: &Nats) -> Result<()> {
    require("url", nats.has_valid_url(), "expected nats://HOST:PORT, or several with commas")?;
    nats.namespace.as_deref().map(|namespace| names::check_name("namespace", namespace)).transpose()?;
    between("replicas", nats.replicas, 1..=5)?;
    require(
        "user",
        nats.user.is_some() == nats.password.is_some(),
        "must be set together with nats.password",
    )?;
    require(
        "tls_cert",
        nats.tls_cert.is_some() == nats.tls_key.is_some(),
        "must be set together with nats.tls_key",
    )
}
