//! The contexts that the `nats` command line saves.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::Deserialize;

use super::Misuse;

/// Connection settings. An empty one is not set.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub url: String,
    pub creds: String,
    pub nkey: String,
    pub user: String,
    pub password: String,
    pub token: String,
    pub ca: String,
    pub cert: String,
    pub key: String,
    pub tls_first: bool,
    pub inbox_prefix: String,
    pub jetstream_domain: String,
    jetstream_api_prefix: String,
    socks_proxy: String,
    nsc: String,
}

impl Context {
    pub fn directory() -> Option<PathBuf> {
        let configured = env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        Some(configured.or_else(|| Some(env::home_dir()?.join(".config")))?.join("nats"))
    }

    /// The name that `nats context select` chose.
    pub fn selected(directory: &Path) -> Option<String> {
        let name = fs::read_to_string(directory.join("context.txt")).ok()?;
        Some(name.trim().to_owned()).filter(|name| !name.is_empty())
    }

    pub fn load(directory: &Path, name: &str) -> Result<Self, Misuse> {
        let path = directory.join("context").join(format!("{name}.json"));
        let unusable =
            |cause: String| Misuse(format!("cannot use context {name} ({}): {cause}", path.display()));
        let text = fs::read_to_string(&path).map_err(|error| unusable(error.to_string()))?;
        // The parser's own message may quote a secret.
        let context: Self = serde_json::from_str(&text)
            .map_err(|error| unusable(format!("it is malformed at line {}", error.line())))?;
        // Ignoring one of these would reach a different server or account than the one meant.
        let unsupported = [
            ("jetstream_api_prefix", &context.jetstream_api_prefix),
            ("socks_proxy", &context.socks_proxy),
            ("nsc", &context.nsc),
        ];
        match unsupported.iter().find(|(_, value)| !value.is_empty()) {
            Some((field, _)) => Err(unusable(format!("its setting {field} is not supported"))),
            None => Ok(context),
        }
    }
}

/// Contexts may write paths from the home directory.
pub fn path(text: &str) -> PathBuf {
    match (text.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    }
}
