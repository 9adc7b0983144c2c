//! Reading a request's body, within the limits on its size, its pace and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use futures_util::StreamExt;
use jetjobs_core::model::settings::Period;
use jetjobs_core::model::{ENVELOPE_BYTES, json};
use serde::de::DeserializeOwned;
use serde_json::Map;
use tokio::time::{Instant, timeout};

use super::state::Api;
use super::types::{Problem, Result};

/// The size of a body that holds settings. A schedule's has a job of up to 64 KiB in it.
pub(super) const SETTINGS_BYTES: u64 = 128 << 10;
/// A body must keep up this many bytes a second, or one byte now and then would hold memory for ever.
const SLOWEST_RATE: u64 = 4 << 10;
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A request's body, as it arrives.
pub(super) struct Upload(BodyDataStream);

impl Upload {
    pub(super) fn new(headers: &HeaderMap, body: Body) -> Result<Self> {
        if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            let reason = "compressed bodies are not taken";
            return Err(Problem::about(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Encoding", reason));
        }
        Ok(Self(body.into_data_stream()))
    }

    /// The next piece, or nothing at the end. It is safe to drop this future and call again.
    pub(super) async fn next(&mut self, patience: Duration) -> Result<Option<Bytes>> {
        let piece = timeout(patience, self.0.next()).await.map_err(|_| {
            let reason = format!("nothing arrived for {}", Period(patience));
            Problem::about(StatusCode::REQUEST_TIMEOUT, "body", reason)
        })?;
        piece.transpose().map_err(|error| Problem::invalid("body", format!("was cut short: {error}")))
    }
}

impl Api {
    /// The most that a job may take as JSON.
    pub(super) fn max_job_bytes(&self) -> u64 {
        self.config.limits.body.0 + ENVELOPE_BYTES
    }

    pub(super) fn over_body_limit(&self, field: &str) -> Problem {
        let reason = format!("is over the limit of {} (limits.body)", self.config.limits.body);
        Problem::about(StatusCode::PAYLOAD_TOO_LARGE, field, reason)
    }

    /// For a route whose body may be left out.
    pub(super) async fn read_optional<T: DeserializeOwned + Default>(
        &self,
        headers: &HeaderMap,
        body: Body,
        limit: u64,
    ) -> Result<T> {
        match self.read(headers, body, limit).await?.ok_or_else(|| too_large(limit))? {
            bytes if matches!(bytes.trim_ascii(), b"" | b"null") => Ok(T::default()),
            bytes => parse_object(&bytes),
        }
    }

    /// For a route that takes none. Clients that must send something may send `{}` or `null`.
    pub(super) async fn refuse_body(&self, headers: &HeaderMap, body: Body) -> Result<()> {
        if body.is_end_stream() {
            return Ok(());
        }
        let bytes = self.read(headers, body, SETTINGS_BYTES).await?;
        let is_nothing = |bytes: &[u8]| {
            let fields = serde_json::from_slice::<Option<Map<_, _>>>(bytes);
            bytes.trim_ascii().is_empty() || fields.is_ok_and(|fields| fields.unwrap_or_default().is_empty())
        };
        match bytes {
            Some(bytes) if is_nothing(&bytes) => Ok(()),
            _ => Err(Problem::invalid("body", "this route takes none, so nothing was done")),
        }
    }

    /// Reads a whole body. Gives nothing as soon as it is known to be over `limit`.
    pub(super) async fn read(&self, headers: &HeaderMap, body: Body, limit: u64) -> Result<Option<Bytes>> {
        let announced = body.size_hint().exact();
        if announced.is_some_and(|size| size > limit) {
            return Ok(None);
        }
        let mut upload = Upload::new(headers, body)?;
        let (started, patience) = (Instant::now(), self.config.http.body_timeout.0);
        // Memory is taken as bytes arrive, so that announcing a large body holds none.
        let (mut bytes, mut share) = (Vec::new(), self.memory.empty_share());
        while let Some(piece) = upload.next(patience).await? {
            let size = (bytes.len() + piece.len()) as u64;
            if size > limit {
                return Ok(None);
            }
            if started.elapsed() > patience + Duration::from_secs(size / SLOWEST_RATE) {
                let reason = format!("arrives at less than {SLOWEST_RATE} bytes a second");
                return Err(Problem::about(StatusCode::REQUEST_TIMEOUT, "body", reason));
            }
            share.resize(size)?;
            if bytes.is_empty() && announced == Some(size) {
                return Ok(Some(share.attach(piece)));
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(Some(share.attach(bytes)))
    }
}

/// A small JSON object, whatever its Content-Type says: `curl -d` calls everything a form.
pub(super) struct Object<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for Object<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self> {
        let (head, body) = request.into_parts();
        let bytes =
            api.read(&head.headers, body, SETTINGS_BYTES).await?.ok_or_else(|| too_large(SETTINGS_BYTES))?;
        parse_object(&bytes).map(Self)
    }
}

fn too_large(limit: u64) -> Problem {
    Problem::about(StatusCode::PAYLOAD_TOO_LARGE, "body", format!("is over the limit of {limit} bytes"))
}

fn parse_object<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    // serde would read the fields from an array too.
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(Problem::invalid("body", "must be a JSON object"));
    }
    let malformed =
        |error: &serde_json::Error| Problem::invalid("body", format!("is not valid JSON: {error}"));
    let huge = json::huge_field(text, SETTINGS_BYTES as usize, &["payload", "payload_base64"]);
    if let Some(name) = huge.map_err(|error| malformed(&error))? {
        return Err(Problem::invalid(&name, format!("is over the limit of {SETTINGS_BYTES} bytes")));
    }
    let mut json = serde_json::Deserializer::from_slice(text);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let (path, reason) = (error.path().to_string(), error.inner().to_string());
        let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
        match error.inner().is_data() {
            true => Problem::invalid(if path == "." { "body" } else { &path }, reason),
            false => malformed(error.inner()),
        }
    })?;
    json.end().map(|()| value).map_err(|error| malformed(&error))
}
