use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type of job. Its value is the payload, as JSON.
pub trait Job: Serialize + DeserializeOwned + Send + 'static {
    /// The name that chooses the handler: 1 to 128 letters, digits and `_-.:`.
    ///
    /// It is stored with every job, so the type may be renamed but this must stay.
    const KIND: &'static str;

    /// Where jobs of this type go, unless the submit says otherwise.
    const QUEUE: &'static str = jetjobs_core::model::names::DEFAULT_QUEUE;

    /// What the handler returns.
    type Output: Serialize + DeserializeOwned + Send + 'static;
}
