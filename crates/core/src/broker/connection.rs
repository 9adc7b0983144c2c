use std::{error::Error as _, io, sync::Arc, time::Duration};

use async_nats::{
    Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, HeaderMap, Message, Request,
    RequestErrorKind, Subscriber, connection::State, rustls, subject::ToSubject,
};
use bytes::Bytes;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Notify;

use super::{Nats, publish::Confirmations};
use crate::{Error, Result};

/// Earlier servers delete messages that have used up their deliveries, or never fire schedules.
const OLDEST_SERVER: (i64, i64, i64) = (2, 12, 5);
/// The pipeline sizes its messages for the server's default `max_payload`.
const MESSAGE_BYTES: usize = 1 << 20;
/// Three of these without an answer end the connection.
const PING_INTERVAL: Duration = Duration::from_secs(3);
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// JetStream's error codes that the pipeline acts on.
#[allow(missing_docs)]
pub mod code {
    pub const CONSUMER_NOT_FOUND: u32 = 10014;
    pub const NO_RESOURCES: u32 = 10023;
    pub const ACCOUNT_FULL: u32 = 10002;
    pub const NO_MESSAGE: u32 = 10037;
    pub const SEQUENCE_NOT_FOUND: u32 = 10043;
    pub const INVALID_STREAM: u32 = 10052;
    pub const DELETE_FAILED: u32 = 10057;
    pub const STREAM_NAME_IN_USE: u32 = 10058;
    pub const STREAM_NOT_FOUND: u32 = 10059;
    pub const SUBJECTS_OVERLAP: u32 = 10065;
    pub const WRONG_LAST_SEQUENCE: u32 = 10071;
    pub const REPLICAS_NEED_CLUSTER: u32 = 10074;
    pub const STORE_FAILED: u32 = 10077;
    pub const ID_IN_FLIGHT: u32 = 10158;
    pub const SUBJECT_IN_FLIGHT: u32 = 10164;
}

/// Why a request to the broker failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BrokerError {
    /// No answer came. The request may have been carried out all the same.
    #[error("the broker is unavailable: {0}")]
    NoAnswer(&'static str),
    /// Nothing listens on the subject: a stream or consumer is missing, or has no leader just now.
    #[error("the broker is unavailable: a stream or consumer is missing or has no leader")]
    NoResponders,
    /// JetStream said no.
    #[error("the broker refused: {description} ({code})")]
    Refused {
        /// One of JetStream's error codes.
        code: u32,
        /// The server's words.
        description: String,
    },
}

impl BrokerError {
    /// Whether JetStream refused with one of `codes`.
    pub fn is(&self, codes: &[u32]) -> bool {
        matches!(self, Self::Refused { code, .. } if codes.contains(code))
    }

    /// Whether a stream or the server's storage has no room.
    pub fn is_full(&self) -> bool {
        self.is(&[code::STORE_FAILED, code::NO_RESOURCES, code::ACCOUNT_FULL])
    }
}

impl From<BrokerError> for Error {
    fn from(error: BrokerError) -> Self {
        if error.is_full() { Self::Full(error.to_string()) } else { Self::Unavailable(error.to_string()) }
    }
}

/// A connection that reconnects by itself, and whose requests fail fast meanwhile.
#[derive(Clone)]
pub struct Broker {
    client: Client,
    dropped: Arc<Notify>,
    pub(super) confirmations: Arc<Confirmations>,
}

impl Broker {
    pub(crate) async fn connect(nats: &Nats, name: &str, reply_prefix: String) -> Result<Self> {
        let dropped = Arc::new(Notify::new());
        let notify = Arc::clone(&dropped);
        let options = ConnectOptions::new()
            .name(name)
            .custom_inbox_prefix(reply_prefix)
            .ping_interval(PING_INTERVAL)
            .request_timeout(None)
            .reconnect_delay_callback(|attempts| {
                Duration::from_millis(50 * attempts.saturating_sub(1).min(10) as u64)
                    .mul_f64(1.0 + fastrand::f64())
            })
            .event_callback(move |event| {
                observe(&event, &notify);
                std::future::ready(())
            });
        let client = nats.secure(options).await?.connect(nats.addresses()?).await.map_err(|error| {
            let message = |cause| format!("cannot connect to NATS at {}: {cause}", nats.hosts());
            if let Some(refusal) = tls_refusal(&error) {
                return Error::Misconfigured(message(format!("TLS error: {refusal}")));
            }
            let message = message(error.to_string());
            match error.kind() {
                ConnectErrorKind::Authentication
                | ConnectErrorKind::AuthorizationViolation
                | ConnectErrorKind::Tls => Error::Misconfigured(message),
                _ => Error::Unavailable(message),
            }
        })?;
        check_server(&client)?;
        let confirmations = Arc::new(Confirmations::start(&client, Arc::clone(&dropped)).await?);
        Ok(Self { client, dropped, confirmations })
    }

    /// The underlying connection.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether the connection is up.
    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Runs `exchange`, unless the connection is down, drops meanwhile, or stays silent for `patience`.
    pub async fn guarded<T>(
        &self,
        patience: Duration,
        exchange: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<T, BrokerError> {
        let dropped = self.dropped.notified();
        if !self.is_connected() {
            return Err(BrokerError::NoAnswer("not connected"));
        }
        tokio::select! {
            biased;
            result = tokio::time::timeout(patience, exchange) => result.unwrap_or(Err(BrokerError::NoAnswer("timed out"))),
            () = dropped => Err(BrokerError::NoAnswer("the connection dropped")),
        }
    }

    /// Sends a request and waits for its one reply.
    pub async fn request(
        &self,
        subject: impl ToSubject,
        headers: Option<HeaderMap>,
        payload: Bytes,
        patience: Duration,
    ) -> Result<Message, BrokerError> {
        let request = Request::new().payload(payload);
        let request = match headers {
            Some(headers) => request.headers(headers),
            None => request,
        };
        self.guarded(patience, async {
            self.client.send_request(subject, request).await.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => BrokerError::NoResponders,
                RequestErrorKind::MaxPayloadExceeded => {
                    BrokerError::Refused { code: 0, description: error.to_string() }
                }
                _ => BrokerError::NoAnswer("the request could not be sent"),
            })
        })
        .await
    }

    /// Calls the JetStream API at `$JS.API.{path}`. A null `body` is not sent.
    pub async fn api<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &serde_json::Value,
    ) -> Result<T, BrokerError> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        decode(&self.request(format!("$JS.API.{path}"), None, body, REQUEST_TIMEOUT).await?.payload)
    }

    /// Sends a message that nobody confirms.
    pub async fn announce(&self, subject: impl ToSubject, payload: Bytes) {
        if self.is_connected() {
            let _ = self.client.publish(subject, payload).await;
        }
    }

    /// Subscribes to `subject`. The subscription outlives reconnects.
    pub async fn subscribe(&self, subject: String) -> Result<Subscriber, BrokerError> {
        self.guarded(REQUEST_TIMEOUT, async { self.client.subscribe(subject).await.map_err(closed) }).await
    }

    /// Waits until the server has read everything sent so far, acks included.
    pub async fn flush(&self) {
        // A round trip: the client's own flush only writes to the socket. Nobody needs to answer it.
        let _ = self.request(self.client.new_inbox(), None, Bytes::new(), Duration::from_secs(1)).await;
    }
}

pub(super) fn closed(_: impl std::error::Error) -> BrokerError {
    BrokerError::NoAnswer("the connection is closed")
}

/// Reads a JetStream reply, which is either `T` or an error.
pub(super) fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T, BrokerError> {
    #[derive(Deserialize)]
    struct Reply {
        error: Option<Refusal>,
    }
    #[derive(Deserialize)]
    struct Refusal {
        #[serde(default)]
        err_code: u32,
        description: String,
    }

    let unreadable =
        |error| BrokerError::Refused { code: 0, description: format!("unreadable reply: {error}") };
    match serde_json::from_slice::<Reply>(reply).map_err(unreadable)?.error {
        Some(Refusal { err_code, description }) => Err(BrokerError::Refused { code: err_code, description }),
        None => serde_json::from_slice(reply).map_err(unreadable),
    }
}

/// async-nats reports a certificate that either side rejects as it does a broken connection.
fn tls_refusal(error: &ConnectError) -> Option<&rustls::Error> {
    let cause = error.source()?.downcast_ref::<io::Error>()?.get_ref()?;
    cause.downcast_ref().filter(|_| error.kind() == ConnectErrorKind::Io)
}

fn observe(event: &Event, dropped: &Notify) {
    match event {
        Event::Disconnected => {
            tracing::warn!("lost the connection to NATS; reconnecting");
            dropped.notify_waiters();
        }
        Event::Connected => tracing::info!("connected to NATS"),
        Event::ServerError(error) => tracing::warn!(%error, "NATS reports an error"),
        event => tracing::debug!(%event, "NATS connection event"),
    }
}

fn check_server(client: &Client) -> Result<()> {
    let info = client.server_info();
    let (major, minor, patch) = OLDEST_SERVER;
    let problem = if !client.is_server_compatible(major, minor, patch) {
        format!("nats-server {} is too old: jetjobs needs {major}.{minor}.{patch} or later", info.version)
    } else if !info.jetstream {
        "this nats-server runs without JetStream: start it with -js".to_owned()
    } else if info.max_payload < MESSAGE_BYTES {
        format!(
            "this nats-server's max_payload is {}: jetjobs needs at least {MESSAGE_BYTES}",
            info.max_payload
        )
    } else {
        return Ok(());
    };
    Err(Error::Misconfigured(problem))
}
