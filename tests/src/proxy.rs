//! A TCP proxy that fails the way networks do.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jetjobs_local_nats::Port;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// What a [`Proxy`] does with its connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Everything passes. Connections that have lost bytes are closed, since TCP leaves no gaps.
    Open,
    /// Connections are closed, new ones too.
    Cut,
    /// Nothing passes and nothing is lost.
    Stalled,
    /// The present connections are stalled and new ones work, as when a firewall has forgotten them.
    Silent,
    /// What the client sends is dropped.
    DropRequests,
    /// What the server sends is dropped.
    DropReplies,
}

/// Listens on loopback and passes connections on, until it is dropped.
pub struct Proxy {
    port: Port,
    link: watch::Sender<Link>,
    traffic: Arc<Traffic>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Traffic {
    connections: AtomicU64,
    writes: AtomicU64,
}

impl Proxy {
    /// A proxy for the server at `target`, which is `HOST:PORT`.
    pub async fn start(target: impl ToString) -> Self {
        let port = Port::reserve().expect("a free port");
        let listener = TcpListener::bind(port.address()).await.expect("the reserved port");
        let (link, links) = watch::channel(Link::Open);
        let traffic = Arc::default();
        let accepting = tokio::spawn(accept(listener, target.to_string(), links, Arc::clone(&traffic)));
        Self { port, link, traffic, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Changes what happens from now on.
    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    /// How many connections clients have opened.
    pub fn connections(&self) -> u64 {
        self.traffic.connections.load(Ordering::Relaxed)
    }

    /// How many chunks have passed, in both directions. A client that spins shows here.
    pub fn writes(&self) -> u64 {
        self.traffic.writes.load(Ordering::Relaxed)
    }
}

async fn accept(listener: TcpListener, target: String, links: watch::Receiver<Link>, traffic: Arc<Traffic>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else { continue };
        traffic.connections.fetch_add(1, Ordering::Relaxed);
        connections.spawn(relay(client, target.clone(), links.clone(), Arc::clone(&traffic)));
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(
    mut client: TcpStream,
    target: String,
    links: watch::Receiver<Link>,
    traffic: Arc<Traffic>,
) -> io::Result<()> {
    let is_spared = *links.borrow() == Link::Silent;
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let direction = |dropped_by| Direction { links: links.clone(), dropped_by, is_spared, traffic: &traffic };
    tokio::select! {
        ended = direction(Link::DropRequests).pump(from_client, to_server) => ended,
        ended = direction(Link::DropReplies).pump(from_server, to_client) => ended,
    }
}

struct Direction<'a> {
    links: watch::Receiver<Link>,
    dropped_by: Link,
    /// Opened while older connections were silent.
    is_spared: bool,
    traffic: &'a Traffic,
}

impl Direction<'_> {
    async fn pump(mut self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        let mut has_gap = false;
        loop {
            let link = *self.links.borrow_and_update();
            if link == Link::Cut || (has_gap && link != self.dropped_by) {
                return Ok(());
            }
            self.is_spared &= link == Link::Silent;
            let is_held = link == Link::Stalled || (link == Link::Silent && !self.is_spared);
            let length = tokio::select! {
                biased;
                changed = self.links.changed() => {
                    changed.map_err(io::Error::other)?;
                    continue;
                }
                read = from.read(&mut buffer), if !is_held => read?,
            };
            if length == 0 {
                return Ok(());
            } else if link == self.dropped_by {
                has_gap = true;
            } else {
                self.traffic.writes.fetch_add(1, Ordering::Relaxed);
                to.write_all(&buffer[..length]).await?;
            }
        }
    }
}
