//! The connection itself: whether it is up, and when it drops.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, Event, ServerInfo};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::denials::Denials;
use crate::info::{Version, parse_version};
use crate::{ConnectError, Error, Login, Result};

/// Three of these without an answer end the connection.
const PING_INTERVAL: Duration = Duration::from_secs(3);
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const TIMED_OUT: &str = "timed out: the user may lack permission, or the cluster a leader";

/// A connection that reconnects by itself. It can be watched through this, and nothing can be sent.
#[derive(Clone, Debug)]
pub struct Link {
    pub(crate) client: Client,
    session: Arc<Mutex<Session>>,
    denials: Arc<Denials>,
}

#[derive(Debug, Default)]
struct Session {
    ended: CancellationToken,
    /// When it connected, or until then when the one before it ended. The first has no such time.
    since: Option<Instant>,
}

impl Link {
    pub(crate) async fn open(login: &Login, program: &str) -> Result<Self, ConnectError> {
        let session = Arc::<Mutex<Session>>::default();
        let reply_prefix = login.reply_prefix.as_deref().unwrap_or("_INBOX");
        let denials = Arc::new(Denials::new(reply_prefix));
        let observed = (Arc::clone(&session), Arc::clone(&denials));
        let options = ConnectOptions::new()
            .name(program)
            .custom_inbox_prefix(reply_prefix)
            .ping_interval(PING_INTERVAL)
            .request_timeout(None)
            .reconnect_delay_callback(|attempts| {
                Duration::from_millis(50 * attempts.saturating_sub(1).min(10) as u64)
                    .mul_f64(1.0 + fastrand::f64())
            })
            .event_callback(move |event| {
                observe(&event, &observed.0, &observed.1);
                std::future::ready(())
            });
        Ok(Self { client: login.connect(options).await?, session, denials })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// A token that is cancelled when the connection next drops.
    pub fn session(&self) -> CancellationToken {
        self.session.lock().ended.clone()
    }

    /// Whether the connection is up, and has been ever since `time`.
    pub fn is_up_since(&self, time: Instant) -> bool {
        self.is_connected() && self.session.lock().since.is_none_or(|since| since < time)
    }

    /// What the server said of itself. Its `server_id` is new each time that it starts.
    pub fn server(&self) -> ServerInfo {
        self.client.server_info()
    }

    /// Whether the server is of that version, or a later one.
    pub fn has_version(&self, version: Version) -> bool {
        parse_version(&self.server().version) >= version
    }

    /// Runs `exchange`, unless the connection is down, drops meanwhile, or stays silent for `patience`.
    pub async fn guarded<T>(
        &self,
        patience: Duration,
        exchange: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let session = self.session();
        if !self.is_connected() {
            return Err(Error::no_answer("not connected"));
        }
        tokio::select! {
            biased;
            result = timeout(patience, exchange) => result.unwrap_or_else(|_| Err(Error::no_answer(TIMED_OUT))),
            () = session.cancelled() => Err(Error::no_answer("the connection dropped")),
        }
    }

    /// The same for a request to `subject`. It fails at once if the user lacks the permission.
    ///
    /// The caller pins `exchange`, since each layer that took it by value would double the size of its future.
    pub(crate) async fn asking<T>(
        &self,
        subject: &str,
        patience: Duration,
        exchange: Pin<&mut impl Future<Output = Result<T>>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            denial = self.denials.of(subject) => Err(denial),
            result = self.guarded(patience, exchange) => result.map_err(|error| error.asking(subject)),
        }
    }

    /// Waits until the server has read everything sent so far, acks included.
    pub async fn flush(&self) {
        // A round trip: the client's own flush only writes to the socket. Nobody needs to answer it.
        let trip =
            async { self.client.request(self.client.new_inbox(), Bytes::new()).await.map_err(Error::closed) };
        let _ = self.guarded(Duration::from_secs(1), trip).await;
    }
}

fn observe(event: &Event, session: &Mutex<Session>, denials: &Denials) {
    match event {
        Event::Disconnected => {
            tracing::warn!("lost the connection to NATS; reconnecting");
            let next = Session { ended: CancellationToken::new(), since: Some(Instant::now()) };
            let last = std::mem::replace(&mut *session.lock(), next);
            last.ended.cancel();
            denials.forget();
        }
        Event::Connected if session.lock().since.is_some() => {
            session.lock().since = Some(Instant::now());
            tracing::info!("connected to NATS again");
        }
        Event::ServerError(error) => {
            denials.hear(&error.to_string());
            tracing::warn!(%error, "NATS reports an error");
        }
        event => tracing::debug!(%event, "NATS connection event"),
    }
}
