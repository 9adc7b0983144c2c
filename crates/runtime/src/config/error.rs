use std::fmt;

use serde::de::{self, Expected, Unexpected};

const ADDRESS: &str = r#"an IP address and a port, such as "127.0.0.1:8080""#;

/// What is wrong with a configuration, and where. It quotes no secret.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{key}{}: {reason}", source.as_ref().map(|it| format!(" (from {it})")).unwrap_or_default())]
pub struct ConfigError {
    pub(super) key: String,
    reason: String,
    source: Option<String>,
}

impl ConfigError {
    /// A fault in `key`. A service that ends with one exits with status 2.
    pub fn new(key: impl Into<String>, reason: impl ToString) -> Self {
        Self { key: key.into(), reason: reason.to_string(), source: None }
    }

    /// Says where the fault is, unless something nearer to it has.
    pub(super) fn at(mut self, key: &str, source: Option<&str>) -> Self {
        if self.key.is_empty() {
            self.key = key.to_owned();
        }
        self.source = self.source.or_else(|| source.map(str::to_owned));
        self
    }
}

impl std::error::Error for ConfigError {}

impl de::Error for ConfigError {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        match reason.to_string().as_str() {
            "invalid socket address syntax" => Self::new("", format_args!("expected {ADDRESS}")),
            reason => Self::new("", reason),
        }
    }

    // Serde's own wording quotes the value, which may be a secret in the wrong place.
    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {}", plainly(expected)))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("out of range: expected {}", plainly(expected)))
    }

    fn unknown_field(_: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format_args!("unknown key; the keys here are: {}", known.join(", ")))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("expected one of: {}", expected.join(", ")))
    }
}

/// Replaces the names of Rust's types.
fn plainly(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    let plain = match expected.as_str() {
        "u8" => "a whole number up to 255",
        "u16" => "a whole number up to 65535",
        "u32" => "a whole number up to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => r#"a list such as ["a", "b"]"#,
        "socket address" => ADDRESS,
        "a map" => "a table of keys",
        other => other,
    };
    plain.to_owned()
}

/// The key `name` inside `parent`, as TOML writes it.
pub(super) fn join(parent: &str, name: &str) -> String {
    let dot = if parent.is_empty() { "" } else { "." };
    let bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if bare { format!("{parent}{dot}{name}") } else { format!("{parent}{dot}{name:?}") }
}
