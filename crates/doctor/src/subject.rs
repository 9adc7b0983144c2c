//! Subject patterns, and the names that become part of subjects.

use crate::{Error, Result};

/// Whether some subject matches both patterns. With a literal on one side, whether it matches the other.
pub(crate) fn overlap(left: &str, right: &str) -> bool {
    let (mut left, mut right) = (left.split('.'), right.split('.'));
    loop {
        match (left.next(), right.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
            _ => return false,
        }
    }
}

/// Refuses a name that would change the meaning of the API subject that it is put into.
pub(crate) fn token(name: &str) -> Result<&str> {
    let forbidden = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
    if name.is_empty() || name.len() > 255 || name.contains(forbidden) {
        return Err(Error::InvalidName(name.to_owned()));
    }
    Ok(name)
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
    fn patterns_overlap_when_a_subject_fits_both() {
        for (a, b) in [("a.b", "a.b"), ("a.*", "*.b"), ("a.>", "a.b.c"), (">", "a")] {
            assert!(overlap(a, b) && overlap(b, a), "{a} {b}");
        }
        for (a, b) in [("a.b", "a.c"), ("a.>", "a"), ("a.*", "a.b.c")] {
            assert!(!overlap(a, b) && !overlap(b, a), "{a} {b}");
        }
    }

    #[test]
    fn names_stay_text() {
        for name in ["", "a.b", "*", ">", "a b", "a\r\n"] {
            assert!(token(name).is_err(), "{name:?}");
        }
        assert_eq!(quoted("it's;"), r"'it'\''s;'");
    }
}
