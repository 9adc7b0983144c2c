//! Telling whether two submits are of the same job. Reservations store the result, so it must never change.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::model::wire::{Body, INLINE_BYTES};

const FINGERPRINT_BYTES: usize = 20;
/// Each level is parsed again, so the depth bounds the work.
const MAX_DEPTH: usize = 16;

/// Two payloads that differ only in white space or the order of their fields are the same job.
pub(super) fn fingerprint(kind: &str, payload: Option<&Body>) -> Bytes {
    let mut digest = Sha256::new().chain_update(kind).chain_update([0]);
    if let Some(payload) = payload {
        let is_small_json = payload.is_json() && payload.inline.len() <= INLINE_BYTES;
        match is_small_json.then(|| canonical(&payload.inline)).flatten() {
            Some(json) => digest.update(json),
            None => digest.update(&payload.inline),
        }
    }
    Bytes::copy_from_slice(&digest.finalize()[..FINGERPRINT_BYTES])
}

/// Sorts fields and drops white space. Numbers stay text: as floats, two long ids could be equal.
fn canonical(text: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(text.len());
    write(serde_json::from_slice(text).ok()?, MAX_DEPTH, &mut out).map(|()| out)
}

fn write(value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let text = value.get();
    let first = *text.as_bytes().first()?;
    out.push(first);
    match first {
        b'{' if depth > 0 => {
            for (name, field) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()? {
                serde_json::to_writer(&mut *out, &name).ok()?;
                write(field, depth - 1, out)?;
            }
        }
        b'[' if depth > 0 => {
            for item in serde_json::from_str::<Vec<&RawValue>>(text).ok()? {
                write(item, depth - 1, out)?;
            }
        }
        b'"' => serde_json::to_writer(&mut *out, &serde_json::from_str::<String>(text).ok()?).ok()?,
        _ => out.extend_from_slice(text.as_bytes()),
    }
    out.push(b';');
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(json: &'static str) -> Bytes {
        fingerprint("resize", Some(&Body::json(json)))
    }

    #[test]
    fn layout_does_not_make_another_job() {
        assert_eq!(of(r#"{"a":[1,2],"b":"é"}"#), of("{ \"b\": \"\\u00e9\",\n  \"a\": [1, 2] }"));
    }

    #[test]
    fn content_does() {
        assert_ne!(of("123456789012345678901234567890"), of("123456789012345678901234567891"));
        assert_ne!(of("[[1],2]"), of("[[1,2]]"));
        assert_ne!(of("1"), fingerprint("crop", Some(&Body::json("1"))));
    }
}
