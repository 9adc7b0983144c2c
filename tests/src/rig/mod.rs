//! A pipeline under test: its broker, its store and its processes.

mod accidents;
mod audit;
mod builder;
mod damage;
mod faults;
mod permissions;
mod scene;
mod traces;
mod watch;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::{fs, thread};

pub use accidents::{Snapshot, copy_files};
pub use builder::RigBuilder;
use jetjobs_core::model::Nats;
use jetjobs_core::topology::Connection;
use jetjobs_jetstream::{JetStream, Stream};
use jetjobs_local_nats::{Port, Server};
use jetjobs_test_nats::Cluster;
use parking_lot::Mutex;
pub use scene::Scene;
use tempfile::TempDir;
use tokio::sync::OnceCell;
use uuid::Uuid;

use crate::check::{Accident, Ledger};
use crate::database::Database;
use crate::fault::Faults;
use crate::process::Process;
use crate::service::{Role, Settings};
use crate::{
    Api, ProcessId, Proxy, Reply, Run, Service, behind, recorder, runs, until, until_count, until_some,
};

const LOG_LINES_SHOWN: usize = 40;

/// A broker, a store, and the processes that were started on them. Dropping it ends them all.
pub struct Rig {
    // First, so that they are killed before what they use goes away.
    processes: Vec<Process>,
    broker: Broker,
    database: Option<Database>,
    /// The application's database, if it has an outbox.
    pub outbox: Option<Database>,
    settings: Settings,
    has_permissions: bool,
    has_nginx: bool,
    pub(crate) collectors_wanted: usize,
    faults: Faults,
    accidents: Mutex<Vec<Accident>>,
    /// The proxies of the [guests](Self::guest).
    guests: Vec<Proxy>,
    /// From the first recording worker on.
    watch: Option<watch::Watch>,
    ledger: Arc<Mutex<Ledger>>,
    client: reqwest::Client,
    connection: OnceCell<Connection>,
    folder: TempDir,
}

enum Broker {
    One(Box<Server>),
    Many(Cluster, usize),
}

impl Rig {
    /// A rig with one broker node, SQLite, default settings, and no process yet.
    pub async fn new() -> Self {
        Self::builder().start().await
    }

    /// Begins any other rig.
    pub fn builder() -> RigBuilder {
        RigBuilder::default()
    }

    /// Starts a dispatcher and the store's collectors, and waits until they are ready.
    pub async fn serve(&mut self) -> Api {
        let dispatcher = self.start(Service::dispatcher()).await;
        for _ in 0..self.collectors_wanted {
            self.start(Service::collector()).await;
        }
        self.api_of(dispatcher)
    }

    /// Starts a process, and waits until it is ready.
    pub async fn start(&mut self, service: Service) -> ProcessId {
        let id = self.spawn(service).await;
        self.declare_for(id).await;
        self.ready(id).await;
        id
    }

    /// Starts a process, and does not wait.
    pub async fn spawn(&mut self, mut service: Service) -> ProcessId {
        let id = ProcessId(self.processes.len());
        let port = Port::reserve().expect("a free port");
        let mut settings = self.settings.clone();
        settings
            .set(if service.role == Role::Dispatcher { "http.listen" } else { "ops.listen" }, port.address());
        if self.has_permissions {
            permissions::log_in(&mut settings, service.role);
        }
        if service.role == Role::Recorder && self.watch.is_none() {
            self.watch = Some(watch::Watch::start(self.broker.url()));
        }
        let mut proxies = Vec::new();
        if service.is_proxied {
            for node in 0..self.nodes() {
                proxies.push(Proxy::start(format!("127.0.0.1:{}", self.node(node).port())).await);
            }
            let urls: Vec<_> = proxies.iter().map(|proxy| format!("nats://{}", proxy.address())).collect();
            settings.set("nats.url", urls.join(","));
        }
        settings.overlay(service.settings);
        service.settings = settings;
        let mut process = Process::new(id, service, port, proxies, self.folder());
        if self.has_nginx && process.role == Role::Dispatcher {
            process.nginx = Some(behind::nginx(process.port.address()).await);
        }
        process.spawn(&self.faults);
        self.processes.push(process);
        id
    }

    /// Waits until a process says that it is ready.
    pub async fn ready(&self, id: ProcessId) {
        let process = self.process(id);
        until(&format!("{} to be ready", process.name), async || {
            assert_eq!(process.exit(), None, "{} has exited", process.name);
            self.probe(id, "/readyz").await.is_success()
        })
        .await;
    }

    /// Waits until a process has exited.
    pub async fn exited(&self, id: ProcessId) -> ExitStatus {
        let process = self.process(id);
        until_some(&format!("{} to exit", process.name), async || process.exit()).await
    }

    pub(crate) fn name(&self, id: ProcessId) -> &str {
        &self.process(id).name
    }

    /// The system's id of a process, while it lives.
    pub fn pid(&self, id: ProcessId) -> Option<u32> {
        self.process(id).pid().map(|pid| pid.as_raw().cast_unsigned())
    }

    /// GETs `/healthz`, `/readyz` or `/metrics` from a process.
    pub async fn probe(&self, id: ProcessId, path: &str) -> Reply {
        Reply::to(self.client.get(format!("http://{}{path}", self.address(id)))).await
    }

    /// Where a process listens, past any nginx.
    pub fn address(&self, id: ProcessId) -> SocketAddr {
        self.process(id).port.address()
    }

    /// All that a process has written to standard output and error, through its restarts.
    pub fn log(&self, id: ProcessId) -> String {
        self.process(id).read("log")
    }

    /// The system's id of a node of the broker while it lives, and the folder of its data.
    pub(crate) fn node_on_machine(&self, node: usize) -> (Option<u32>, PathBuf) {
        (self.broker.node(node).pid(), self.broker.node(node).store_dir())
    }

    /// What a node of the broker has logged since it last started.
    pub fn node_log(&mut self, node: usize) -> String {
        self.node(node).log()
    }

    /// The URL of the Postgres database, if that is the store.
    pub fn database_url(&self) -> Option<String> {
        self.database.as_ref().map(|database| database.url().into())
    }

    /// The first dispatcher.
    pub fn dispatcher(&self) -> ProcessId {
        self.with_role(Role::Dispatcher).next().expect("a dispatcher was started")
    }

    /// The collectors.
    pub fn collectors(&self) -> Vec<ProcessId> {
        self.with_role(Role::Collector).collect()
    }

    /// A client of a dispatcher.
    pub fn api_of(&self, id: ProcessId) -> Api {
        let process = self.process(id);
        let base = match &process.nginx {
            Some(nginx) => format!("http://{}{}", nginx.address(), behind::PREFIX),
            None => format!("http://{}", process.port.address()),
        };
        Api { client: self.client.clone(), base, ledger: Arc::clone(&self.ledger) }
    }

    /// The scratch folder in which every process works.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// How to reach the broker, past any proxy.
    pub fn nats(&self) -> Nats {
        self.broker.url().into()
    }

    /// The test's own connection to the pipeline. Like any client, it creates streams that are missing.
    pub async fn connection(&self) -> &Connection {
        let connect = async || Connection::open(&self.nats(), "test").await.ok();
        self.connection.get_or_init(|| until_some("a connection to the pipeline", connect)).await
    }

    /// The client of that connection, which can do anything to the broker.
    pub async fn jetstream(&self) -> JetStream {
        self.connection().await.streams().into()
    }

    /// A stream, by its name.
    pub async fn stream(&self, name: &str) -> Stream {
        Stream::new(&self.jetstream().await, name)
    }

    /// How many messages a stream holds.
    pub async fn messages(&self, name: &str) -> u64 {
        let stream = self.stream(name).await;
        until_some(name, async || stream.info().await.ok()).await.state.messages
    }

    /// Waits until a stream is empty.
    pub async fn emptied(&self, stream: &str) {
        until_count(&format!("messages in {stream}"), 0, async || self.messages(stream).await).await;
    }

    /// Every run of the recording workers so far, in the order of their starts.
    pub fn runs(&self) -> Vec<Run> {
        let of_worker = |id| runs::parse(id, &self.process(id).read("runs"));
        let mut runs: Vec<_> = self.with_role(Role::Recorder).flat_map(of_worker).collect();
        runs.sort_by_key(|run| run.started_at);
        runs
    }

    /// The runs of one job so far.
    pub fn runs_of(&self, job: Uuid) -> Vec<Run> {
        self.runs().into_iter().filter(|run| run.job == job).collect()
    }

    /// Waits until a job's `nth` run, counted from 1, has started.
    pub async fn started(&self, job: Uuid, nth: usize) -> Run {
        until_some(&format!("run {nth} of job {job}"), async || self.runs_of(job).get(nth - 1).copied()).await
    }

    /// Lets the runs go on that wait for the latch, now or later.
    pub fn open_latch(&self) {
        fs::write(self.folder().join(recorder::LATCH), "").expect("a writable scratch folder");
    }

    /// Says whether the folder is left in place when the rig is dropped.
    pub(crate) fn keep_folder(&mut self, is_kept: bool) {
        self.folder.disable_cleanup(is_kept);
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = ProcessId> {
        (0..self.processes.len()).map(ProcessId).filter(move |id| self.process(*id).role == role)
    }

    fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.0]
    }

    fn nodes(&self) -> usize {
        match self.broker {
            Broker::One(_) => 1,
            Broker::Many(_, nodes) => nodes,
        }
    }

    fn node(&mut self, node: usize) -> &mut Server {
        match &mut self.broker {
            Broker::One(server) => server,
            Broker::Many(cluster, _) => &mut cluster[node],
        }
    }
}

impl Broker {
    fn node(&self, node: usize) -> &Server {
        match self {
            Self::One(server) => server,
            Self::Many(cluster, _) => &cluster[node],
        }
    }

    fn url(&self) -> String {
        match self {
            Self::One(server) => server.url(),
            Self::Many(cluster, _) => cluster.url(),
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let show = |name: &str, log: String| {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- {name}\n{}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
        };
        for node in 0..self.nodes() {
            show(&format!("node {node}"), self.node(node).log());
        }
        for process in &self.processes {
            show(&process.name, process.read("log"));
        }
        eprintln!("---- from the logs in {}", self.folder().display());
    }
}
