//! Idempotency keys, which must outlive the broker's dedup window and its restarts.
//!
//! A *reservation* ties a key to a job id before that job is published. Whoever finds it unconfirmed
//! publishes again, which can put two copies in the queue. Only the one that gets the claim runs.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::bodies::INLINE_BYTES;
use crate::model::wire::{Body, Job, Message, Reservation};
use crate::topology::{Bucket, Connection};
use crate::{Error, Result};

const DIGEST_BYTES: usize = 20;

pub struct Keys(Bucket);

/// A key's reservation, and the revision at which it was read or written.
pub(super) struct Reserved {
    pub(super) reservation: Reservation,
    revision: u64,
}

impl Keys {
    pub fn new(connection: &Connection) -> Self {
        Self(connection.keys())
    }

    /// Reserves `job`'s key for it, or gives the reservation that was there first.
    pub(super) async fn reserve(&self, job: &Job) -> Result<Reserved> {
        let key = reservation_key(job);
        let fingerprint = fingerprint(&job.kind, job.payload.as_ref());
        let ours = Reservation { job_id: job.id.clone(), fingerprint, confirmed: false };
        // It takes a second round only if the key expires between the two requests.
        for _ in 0..3 {
            if let Some(revision) = self.0.swap(&key, 0, ours.encode_to_vec().into()).await? {
                return Ok(Reserved { reservation: ours, revision });
            }
            let Some(first) = self.read(&key).await? else { continue };
            if first.reservation.fingerprint != ours.fingerprint {
                // The id stays unsaid: whoever has it may read that job, even with a token that only submits.
                return Err(Error::Conflict(
                    "key: already used for a job with another kind or payload".into(),
                ));
            }
            return Ok(first);
        }
        Err(Error::Unavailable("the key's reservation could not be read".into()))
    }

    /// Spares later resends the work of publishing again. If this fails, they are only slower.
    pub(super) async fn confirm(&self, job: &Job, reserved: Reserved) {
        let confirmed = Reservation { confirmed: true, ..reserved.reservation }.encode_to_vec();
        let _ = self.0.swap(&reservation_key(job), reserved.revision, confirmed.into()).await;
    }

    /// Frees the key of a job that is being removed, so that no resend is told of a job that has gone.
    pub async fn release(&self, job: &Job) -> Result<()> {
        if !job.key.is_empty()
            && let Some(reserved) = self.read(&reservation_key(job)).await?
            && reserved.reservation.job_id == job.id
        {
            self.0.erase(reserved.revision).await?;
        }
        Ok(())
    }

    async fn read(&self, key: &str) -> Result<Option<Reserved>> {
        Ok(self.0.get(key).await?.and_then(|entry| {
            Some(Reserved { reservation: Reservation::decode(entry.payload).ok()?, revision: entry.sequence })
        }))
    }
}

/// Hashed, because a key is the user's text and this becomes a subject.
fn reservation_key(job: &Job) -> String {
    format!("key.{}.{}", job.queue, BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(&job.key)[..DIGEST_BYTES]))
}

/// Two payloads that differ only in white space or the order of their fields are the same job.
fn fingerprint(kind: &str, payload: Option<&Body>) -> Bytes {
    let mut digest = Sha256::new().chain_update(kind).chain_update([0]);
    if let Some(payload) = payload {
        let is_small_json = payload.is_json() && payload.inline.len() <= INLINE_BYTES;
        match is_small_json.then(|| canonical::json(&payload.inline)).flatten() {
            Some(canonical) => digest.update(canonical),
            None => digest.update(&payload.inline),
        }
    }
    Bytes::copy_from_slice(&digest.finalize()[..DIGEST_BYTES])
}

mod canonical {
    use std::collections::BTreeMap;

    use serde_json::value::RawValue;

    /// Each level is parsed again, so the depth bounds the work.
    const MAX_DEPTH: usize = 16;

    /// Sorts fields and drops white space. Numbers stay text: as floats, two long ids could be equal.
    pub(super) fn json(text: &[u8]) -> Option<Vec<u8>> {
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
