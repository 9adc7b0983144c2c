/// The result of everything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation did not happen.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No stream or consumer can have this name.
    #[error(
        "{0:?} cannot be the name of a stream or consumer: use 1 to 255 characters, without spaces or any of . * > / \\"
    )]
    InvalidName(String),
    /// The stream, consumer or message that was asked for does not exist.
    #[error("{0} does not exist")]
    NotFound(String),
    /// Going on would lose work or repeat it. The text says what to do instead.
    #[error("{0}")]
    Refused(String),
    /// The server answered with an error.
    #[error("the server refused {request}: {description} (error {code})")]
    Server {
        /// The subject of the request.
        request: String,
        /// JetStream's `err_code`.
        code: u32,
        /// The server's own words.
        description: String,
    },
    /// The server did not answer, or not intelligibly.
    #[error("no usable answer to {request}: {cause}")]
    NoAnswer {
        /// The subject of the request.
        request: String,
        /// What happened instead.
        cause: String,
    },
}

impl Error {
    pub(crate) const CONSUMER_NOT_FOUND: u32 = 10014;
    pub(crate) const MESSAGE_NOT_FOUND: u32 = 10037;
    pub(crate) const STREAM_NAME_IN_USE: u32 = 10058;
    pub(crate) const STREAM_NOT_FOUND: u32 = 10059;
    pub(crate) const WRONG_LAST_SEQUENCE: u32 = 10071;
    pub(crate) const FILTER_NOT_UNIQUE: u32 = 10100;

    pub(crate) fn no_answer(request: &str, cause: impl ToString) -> Self {
        Self::NoAnswer { request: request.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn is(&self, wanted: u32) -> bool {
        matches!(self, Self::Server { code, .. } if *code == wanted)
    }

    /// Whether something was deleted while it was being looked at.
    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::NotFound(_))
            || self.is(Self::STREAM_NOT_FOUND)
            || self.is(Self::CONSUMER_NOT_FOUND)
    }
}
