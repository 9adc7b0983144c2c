use std::io;
use std::path::PathBuf;

use crate::version::MINIMUM;

/// Why there is no running server. Each message is complete and says what to do next.
#[derive(thiserror::Error)]
pub enum Error {
    #[error("NATS_SERVER_BIN is set, but {reason}. Point it at a nats-server binary, or unset it")]
    Override { reason: String },
    #[error("no nats-server is installed:\n{}Run `jetjobs broker install` to fetch one.", bullets(tried))]
    NotInstalled { tried: Vec<String> },
    #[error(
        "could not find or fetch nats-server:\n{}\
         To install it by hand, get version {MINIMUM} or later from https://nats.io/download/ \
         (or `brew install nats-server`), then put it on the PATH or set NATS_SERVER_BIN.",
        bullets(tried)
    )]
    Unavailable { tried: Vec<String> },
    #[error("another nats-server is using {}. Stop it, or choose another folder", .0.display())]
    DataInUse(PathBuf),
    #[error("nats-server {reason}. Its log ends:\n{log}")]
    Start { reason: String, log: String },
    #[error("could not {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

impl Error {
    pub fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.into(), cause }
    }
}

// Most of these are met through `unwrap` in a test, where a quoted log must stay readable.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

fn bullets(items: &[String]) -> String {
    items.iter().map(|item| format!("  - {item}\n")).collect()
}

/// Hides the user and password of every URL in `text`: mirrors often carry them.
pub(crate) fn without_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '\n']).next().unwrap_or_default();
        clean.push_str("://");
        clean.push_str(authority.rfind('@').map_or(part, |at| &part[at + 1..]));
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden() {
        assert_eq!(
            without_credentials("https://me:p@ss@mirror.test/a@b and http://plain.test me@home"),
            "https://mirror.test/a@b and http://plain.test me@home"
        );
    }
}
