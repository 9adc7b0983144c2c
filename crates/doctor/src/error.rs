use jetjobs_jetstream::{Cause, code};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0:?} cannot be the name of a stream or consumer: use 1 to 255 characters, without spaces or any of . * > / \\"
    )]
    InvalidName(String),
    #[error("{0} does not exist")]
    NotFound(String),
    /// Going on would lose work or repeat it. The text says what to do instead.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Request(jetjobs_jetstream::Error),
    /// What the server answered does not say that it was done.
    #[error("no usable answer to {request}: {cause}")]
    NoAnswer { request: String, cause: String },
}

impl From<jetjobs_jetstream::Error> for Error {
    fn from(error: jetjobs_jetstream::Error) -> Self {
        match error.cause {
            Cause::TooLarge => Self::Refused(format!("with its new headers, {}", error.cause)),
            _ => Self::Request(error),
        }
    }
}

impl Error {
    pub(crate) fn no_answer(request: &str, cause: impl ToString) -> Self {
        Self::NoAnswer { request: request.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn is(&self, wanted: u32) -> bool {
        matches!(self, Self::Request(error) if error.is(&[wanted]))
    }

    /// Whether something was deleted while it was being looked at.
    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::NotFound(_))
            || self.is(code::STREAM_NOT_FOUND)
            || self.is(code::CONSUMER_NOT_FOUND)
    }
}
