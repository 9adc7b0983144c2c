use bytes::Bytes;
use jetjobs_core::Error;
use jetjobs_core::model::wire;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// A payload or a result, as bytes. They come out exactly as they went in.
#[derive(Clone, Debug, PartialEq)]
pub struct Body(pub(crate) wire::Body);

impl Body {
    /// JSON text. It is checked, but not changed.
    pub fn json(text: impl Into<Bytes>) -> Result<Self, Error> {
        let text = text.into();
        serde_json::from_slice::<&RawValue>(&text).map_err(|error| Error::invalid("body", error))?;
        Ok(Self(wire::Body::json(text)))
    }

    /// A value, as JSON.
    pub fn of(value: &impl Serialize) -> Result<Self, Error> {
        let text = serde_json::to_vec(value).map_err(|error| Error::invalid("body", error))?;
        Ok(Self(wire::Body::json(text)))
    }

    /// Bytes that the pipeline does not look into, such as an image.
    pub fn raw(bytes: impl Into<Bytes>, content_type: &str) -> Self {
        Self(wire::Body::raw(bytes, content_type))
    }

    /// The bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.0.inline
    }

    /// Whether they are JSON text.
    pub fn is_json(&self) -> bool {
        self.0.is_json()
    }

    /// Their media type.
    pub fn content_type(&self) -> &str {
        self.0.media_type()
    }

    /// Reads them as JSON.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.parse_as("body")
    }

    pub(crate) fn parse_as<T: DeserializeOwned>(&self, field: &str) -> Result<T, Error> {
        serde_json::from_slice(self.bytes()).map_err(|error| Error::invalid(field, error))
    }

    /// `stored`, with the bytes that were fetched for it.
    pub(crate) fn loaded(stored: &wire::Body, bytes: Bytes) -> Self {
        Self(wire::Body { inline: bytes, content_type: stored.content_type.clone(), ..wire::Body::default() })
    }
}
