use serde::Deserialize;

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq, Deserialize, derive_more::Debug, derive_more::From)]
#[debug("[redacted]")]
#[from(String, &str)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}
