//! Names that become part of subjects and of commands.

use jetjobs_jetstream::info::ConsumerInfo;

use crate::{Error, Result};

/// Refuses a name that would change the meaning of the API subject that it is put into.
pub(crate) fn token(name: &str) -> Result<&str> {
    let forbidden = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
    if name.is_empty() || name.len() > 255 || name.contains(forbidden) {
        return Err(Error::InvalidName(name.to_owned()));
    }
    Ok(name)
}

/// The stream and consumer as arguments of a command.
pub(crate) fn arguments(consumer: &ConsumerInfo) -> String {
    format!("{} {}", quoted(&consumer.stream_name), quoted(&consumer.name))
}

/// A name as it must be typed in a shell: fixes get pasted, and names may hold `$` or `;`.
pub(crate) fn quoted(name: &str) -> String {
    if name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
        name.to_owned()
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        for name in ["", "a.b", "*", ">", "a b", "a\r\n"] {
            assert!(token(name).is_err(), "{name:?}");
        }
        assert_eq!(quoted("it's;"), r"'it'\''s;'");
    }
}
