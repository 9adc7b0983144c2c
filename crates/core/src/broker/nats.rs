use std::{fmt, path::PathBuf};

use async_nats::{ConnectOptions, ServerAddr};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// How to reach a pipeline's broker. A URL converts into one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Nats {
    /// One server, or several separated by commas.
    pub url: String,
    /// Put in front of every name, so that pipelines can share a server.
    pub namespace: Option<String>,
    /// How many servers keep a copy of each stream.
    pub replicas: u8,
    /// The user to connect as.
    pub user: Option<String>,
    /// That user's password.
    pub password: Option<String>,
    /// A token to connect with.
    pub token: Option<String>,
    /// A `.creds` file to connect with.
    pub credentials: Option<PathBuf>,
    /// PEM certificates to trust. Setting it makes TLS mandatory, as does a `tls://` URL.
    pub tls_ca: Option<PathBuf>,
    /// A PEM client certificate, for mutual TLS.
    pub tls_cert: Option<PathBuf>,
    /// That certificate's key.
    pub tls_key: Option<PathBuf>,
}

impl Default for Nats {
    fn default() -> Self {
        Self::from("nats://127.0.0.1:4222")
    }
}

impl From<&str> for Nats {
    fn from(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            namespace: None,
            replicas: 1,
            user: None,
            password: None,
            token: None,
            credentials: None,
            tls_ca: None,
            tls_cert: None,
            tls_key: None,
        }
    }
}

impl From<String> for Nats {
    fn from(url: String) -> Self {
        Self::from(url.as_str())
    }
}

/// Shows no secret, not even one inside the URL.
impl fmt::Debug for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nats")
            .field("servers", &self.hosts())
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}

impl Nats {
    /// The servers, fit for a log.
    pub(super) fn hosts(&self) -> String {
        let hosts = self
            .servers()
            .unwrap_or_default()
            .into_iter()
            .map(|addr| format!("{}:{}", addr.host(), addr.port()));
        hosts.collect::<Vec<_>>().join(", ")
    }

    /// The servers without their logins, which async-nats would write to its debug log.
    pub(super) fn addresses(&self) -> Result<Vec<ServerAddr>> {
        let bare = self.servers()?.into_iter().filter_map(|server| {
            let mut url = server.into_inner();
            url.set_password(None).and(url.set_username("")).ok()?;
            ServerAddr::from_url(url).ok()
        });
        Ok(bare.collect())
    }

    fn servers(&self) -> Result<Vec<ServerAddr>> {
        let servers: Result<_, _> = self.url.split(',').map(|url| url.trim().parse()).collect();
        // The parser's message may quote the URL, and with it a password.
        servers.map_err(|_| {
            Error::Misconfigured("nats.url: expected nats://HOST:PORT, or several with commas".into())
        })
    }

    pub(super) async fn secure(&self, mut options: ConnectOptions) -> Result<ConnectOptions> {
        let in_url = self.servers()?.into_iter().find(|addr| addr.username().is_some());
        let in_url =
            in_url.as_ref().map(|addr| (addr.username().map(unescape), addr.password().map(unescape)));
        match (self.user.clone(), self.password.clone(), in_url) {
            (Some(user), Some(password), _) | (None, None, Some((Some(user), Some(password)))) => {
                options = options.user_and_password(user, password);
            }
            (None, None, Some((Some(token), None))) => options = options.token(token),
            (None, None, _) => {}
            _ => return Err(Error::Misconfigured("nats.user and nats.password must be set together".into())),
        }
        if let Some(token) = &self.token {
            options = options.token(token.clone());
        }
        if let Some(path) = &self.credentials {
            let unusable =
                |error| Error::Misconfigured(format!("nats.credentials: {}: {error}", path.display()));
            options = options.credentials_file(path).await.map_err(unusable)?;
        }
        for (key, path) in [("ca", &self.tls_ca), ("cert", &self.tls_cert), ("key", &self.tls_key)] {
            if let Some(path) = path
                && let Err(error) = tokio::fs::File::open(path).await
            {
                return Err(Error::Misconfigured(format!("nats.tls_{key}: {}: {error}", path.display())));
            }
        }
        if let Some(ca) = &self.tls_ca {
            options = options.add_root_certificates(ca.clone()).require_tls(true);
        }
        match (&self.tls_cert, &self.tls_key) {
            (Some(cert), Some(key)) => {
                Ok(options.add_client_certificate(cert.clone(), key.clone()).require_tls(true))
            }
            (None, None) => Ok(options),
            _ => Err(Error::Misconfigured("nats.tls_cert and nats.tls_key must be set together".into())),
        }
    }
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}
