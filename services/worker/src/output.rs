//! What a program printed or an endpoint answered, as a job's result.

use jetjobs::{Body, JobError};

pub(crate) const BINARY: &str = "application/octet-stream";

/// JSON if it is JSON, else a string if it is text, else the bytes as they are.
pub(crate) fn to_result(output: Vec<u8>, binary_type: &str) -> Result<Body, JobError> {
    let raw = Body::raw(output, binary_type);
    let bytes = raw.bytes();
    match (Body::json(bytes.slice_ref(bytes.trim_ascii())), str::from_utf8(bytes)) {
        (Ok(json), _) => Ok(json),
        (_, Ok(text)) => Ok(Body::of(&text)?),
        _ => Ok(raw),
    }
}

/// Another attempt would only say as much again.
pub(crate) fn too_large(what: &str, limit: u64) -> JobError {
    JobError::permanent(format_args!("{what} is over the limit of {limit} bytes (limits.body)"))
}
