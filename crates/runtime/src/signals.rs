use std::sync::mpsc;
use std::{io, process, thread};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that SIGTERM or SIGINT cancels. A second signal ends the process at once.
///
/// Signals are watched from a thread of their own, so they work while the runtime is blocked.
pub fn shutdown_on_signal() -> CancellationToken {
    let shutdown = CancellationToken::new();
    let (watching, started) = mpsc::channel();
    let token = shutdown.clone();
    let spawned = thread::Builder::new().name("signals".to_owned()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
        runtime?.block_on(watch(token, watching))
    });
    if spawned.is_err() || started.recv().is_err() {
        tracing::warn!("cannot watch for signals, so the first one will end the process at once");
    }
    shutdown
}

async fn watch(shutdown: CancellationToken, watching: mpsc::Sender<()>) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    watching.send(()).map_err(io::Error::other)?;
    let mut next = async || {
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        }
    };
    next().await;
    shutdown.cancel();
    process::exit(128 + next().await.as_raw_value())
}
