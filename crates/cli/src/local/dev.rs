use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use jetjobs_jetstream::Login;
use jetjobs_local_nats::Lock;
use jetjobs_runtime::Config;
use jetjobs_runtime::config::Store;
use serde_json::json;
use tokio::net::TcpListener;

use super::stack::{Stack, store_in};
use super::start_telemetry;
use crate::exit::Misuse;
use crate::terminal::{self, Tone, say};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration, in TOML: handlers, queues and the rest
    #[arg(short, long, value_name = "FILE", env = "JETJOBS_CONFIG")]
    config: Option<PathBuf>,
    /// Where jobs and results are kept
    #[arg(long, value_name = "DIR", env = "JETJOBS_DATA", default_value = ".jetjobs")]
    data: PathBuf,
    /// The address of the API and dashboard; port 0 is any free one [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The broker's port; 0 is any free one [default: 4222]
    #[arg(long, value_name = "PORT")]
    nats_port: Option<u16>,
    /// How many workers to run; 0 leaves the jobs to your own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=64))]
    workers: u8,
}

impl Args {
    pub async fn run(self, json: bool) -> anyhow::Result<ExitCode> {
        let mut config = Config::load(self.config.as_deref())?;
        let nats_port = self.nats_port.map_or_else(|| local_port(&config.nats.url), Ok)?;
        let _lock = lock(&self.data)?;
        let listener = bind(self.listen.unwrap_or(config.http.listen), "--listen 127.0.0.1:PORT").await?;
        drop(bind((Ipv4Addr::LOCALHOST, nats_port).into(), "--nats-port PORT").await?);
        if config.store.url == Store::default().url {
            config.store.url = store_in(&self.data);
        }

        let telemetry = start_telemetry(&config, "warn")?;
        let stop = jetjobs_runtime::shutdown_on_signal();
        let starting = stop.run_until_cancelled(Stack::start(config, listener, nats_port, &self.data));
        let Some(mut stack) = starting.await.transpose()? else { return Ok(ExitCode::SUCCESS) };
        let serving = stop.run_until_cancelled(self.serve(&mut stack, json));
        let served = serving.await.unwrap_or_else(|| {
            say("Stopping once running jobs have finished; Ctrl-C again exits at once.");
            Ok(())
        });
        let stopped = stack.stop().await;
        telemetry.finish();
        served.and(stopped).map(|()| ExitCode::SUCCESS)
    }

    async fn serve(&self, stack: &mut Stack, json: bool) -> anyhow::Result<()> {
        (0..self.workers).for_each(|_| stack.add_worker(|_| {}));
        stack.ready().await?;
        if json {
            terminal::json(&json!({"url": stack.url, "nats": stack.broker.url()}))?;
        } else {
            self.greet(stack)?;
        }
        stack.during(std::future::pending()).await
    }

    fn greet(&self, stack: &Stack) -> anyhow::Result<()> {
        let (url, config) = (&stack.url, &stack.config);
        let queues: Vec<_> = config.worker.queues.iter().map(|queue| queue.name.as_str()).collect();
        let kinds: Vec<_> =
            config.handlers.keys().map(String::as_str).chain(["the built-in kinds"]).collect();
        let workers = match self.workers {
            0 => "none".to_owned(),
            count => format!("{count} on {}, for {}", queues.join(", "), kinds.join(", ")),
        };
        terminal::write(&format!("{}\n", Tone::Strong.paint("jetjobs is ready.")))?;
        terminal::fields([
            ("  API and dashboard", url.clone()),
            ("  NATS", stack.broker.url()),
            ("  Workers", workers),
            ("  Data", self.data.display().to_string()),
        ])?;
        let has_tokens = config.auth != Default::default();
        let token = if has_tokens { r#" -H "Authorization: Bearer $JETJOBS_TOKEN""# } else { "" };
        Ok(terminal::write(&format!(
            "\nTry it:\n\n  curl '{url}/v1/jobs?wait=10s'{token} -H 'Content-Type: application/json' \\\n    \
             -d '{{\"kind\": \"sha256\", \"payload\": {{\"text\": \"hello\"}}}}'\n\nCtrl-C stops it."
        ))?)
    }
}

/// The port in `nats.url`. Another machine's broker is refused, as it is likely to be production's.
fn local_port(url: &str) -> Result<u16, Misuse> {
    let hosts = Login { url: url.to_owned(), ..Login::default() }.hosts().unwrap_or_default();
    let port = hosts
        .iter()
        .find(|(host, _)| hosts.len() == 1 && jetjobs_runtime::is_loopback(host))
        .map(|(_, port)| *port);
    let advice = "dev runs a broker of its own, and nats.url names another: pass --nats-port to override it";
    port.ok_or_else(|| Misuse(advice.into()))
}

/// Held until the process ends, however it does.
fn lock(data: &Path) -> anyhow::Result<Lock> {
    let unwritable = || format!("cannot keep data in {}", data.display());
    let is_new = !data.exists();
    fs::create_dir_all(data).with_context(unwritable)?;
    if is_new {
        fs::write(data.join(".gitignore"), "*\n").with_context(unwritable)?;
    }
    let lock = Lock::try_take(&data.join("dev.lock")).with_context(unwritable)?;
    let advice = "Stop it, or choose another folder with --data";
    lock.with_context(|| format!("another `jetjobs dev` is using {}. {advice}", data.display()))
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
            bail!("{address} is in use. Stop what listens there, or choose another port with {flag}")
        }
        bound => bound.with_context(|| format!("cannot listen on {address}")),
    }
}
