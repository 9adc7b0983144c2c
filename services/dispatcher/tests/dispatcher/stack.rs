//! A pipeline in this process, and ways to call it.

use std::net::SocketAddr;
use std::time::Duration;

use jetjobs::{Body, CancellationToken, Context, JobError, Worker};
use jetjobs_local_nats::Server;
use jetjobs_runtime::Config;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub const DEADLINE: Duration = Duration::from_secs(60);
pub const NO_JOB: &str = "01890000-0000-7000-8000-000000000000";

/// A service that runs until it is stopped or dropped.
pub struct Service {
    shutdown: CancellationToken,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Service {
    fn spawn<F>(run: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let shutdown = CancellationToken::new();
        Self { task: tokio::spawn(run(shutdown.clone())), shutdown }
    }

    pub async fn ended(&mut self) -> anyhow::Result<()> {
        timeout(DEADLINE, &mut self.task).await.unwrap().unwrap()
    }

    pub async fn stop(&mut self) {
        self.shutdown.cancel();
        self.ended().await.unwrap();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.shutdown.cancel();
    }
}

pub struct Stack {
    pub dispatcher: Service,
    pub address: SocketAddr,
    pub config: Config,
    pub broker: Server,
    client: reqwest::Client,
    services: Vec<Service>,
    store: TempDir,
}

impl Stack {
    /// Every service, with `settings` as the configuration file.
    pub async fn whole(settings: &str) -> Self {
        let mut stack = Self::bare(settings).await;
        stack.add_collector().await;
        stack.add_worker();
        stack
    }

    /// Only a broker and a dispatcher.
    pub async fn bare(settings: &str) -> Self {
        let stack = Self::on(Server::start().await.unwrap(), settings).await;
        stack.ready().await;
        stack
    }

    /// A dispatcher that has only just been started.
    pub async fn on(broker: Server, settings: &str) -> Self {
        crate::telemetry::start();
        let config = configure(&broker, settings);
        let (dispatcher, address) = dispatcher(&config).await;
        // No pool: the dispatcher closes idle connections, and a test must not race that.
        let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().pool_max_idle_per_host(0);
        let client = client.timeout(DEADLINE).build().unwrap();
        Self {
            dispatcher,
            address,
            config,
            broker,
            client,
            services: Vec::new(),
            store: TempDir::new().unwrap(),
        }
    }

    pub async fn restart_dispatcher(&mut self, settings: &str) {
        self.dispatcher.stop().await;
        self.config = configure(&self.broker, settings);
        (self.dispatcher, self.address) = dispatcher(&self.config).await;
    }

    pub async fn ready(&self) {
        eventually("readiness", async || (self.get("/readyz").await.status == 200).then_some(())).await;
    }

    pub async fn add_collector(&mut self) {
        let mut config = self.config.clone();
        config.store.url = format!("sqlite://{}/jobs.db", self.store.path().display()).as_str().into();
        self.services.push(Service::spawn(|shutdown| jetjobs_collector::run(config, shutdown)));
        eventually("the collector", async || (self.get("/v1/stats").await.status == 200).then_some(())).await;
    }

    /// A worker on `default`: `echo` succeeds, `fail` dies with its payload as the error, `hang` never ends.
    pub fn add_worker(&mut self) {
        let worker = Worker::builder(())
            .handle_raw("echo", async |body: Body, _: Context| Ok(body))
            .handle_raw("fail", async |body: Body, _: Context| {
                Err(JobError::permanent(body.parse::<String>()?))
            })
            .handle_raw("hang", |_: Body, _: Context| std::future::pending());
        let nats = self.config.nats.clone();
        self.services.push(Service::spawn(|shutdown| async { Ok(worker.run(nats, shutdown).await?) }));
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.address))
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(self.request(Method::GET, path)).await
    }

    pub async fn call(&self, method: Method, path: &str, body: impl ToString) -> Reply {
        send(self.request(method, path).body(body.to_string())).await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.call(Method::POST, path, body).await
    }

    /// Submits a job, and gives its path.
    pub async fn submit(&self, job: Value) -> String {
        format!("/v1/jobs/{}", self.post("/v1/jobs", job).await.ok(202)["id"].as_str().unwrap())
    }

    pub async fn queue(&self, name: &str) -> Value {
        let queues = self.get("/v1/queues").await.ok(200);
        queues["queues"]
            .as_array()
            .unwrap()
            .iter()
            .find(|queue| queue["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until the value at `pointer` in the answer to `path` is `expected`, and gives that answer.
    pub async fn until(&self, path: &str, pointer: &str, expected: Value) -> Value {
        eventually(&format!("{path} {pointer} = {expected}"), async || {
            Some(self.get(path).await.json()).filter(|answer| answer.pointer(pointer) == Some(&expected))
        })
        .await
    }

    /// Opens a connection, and sends `text` as it is.
    pub async fn dial(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }
}

fn configure(broker: &Server, settings: &str) -> Config {
    Config { nats: broker.url().into(), ..Config::from_toml(settings).unwrap() }
}

async fn dispatcher(config: &Config) -> (Service, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (Service::spawn(|shutdown| jetjobs_dispatcher::serve(listener, config.clone(), shutdown)), address)
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
}

pub async fn send(request: RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Reply { status, headers, bytes: response.bytes().await.unwrap().into() }
}

impl Reply {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }

    pub fn lines(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{}", self.text());
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn ok(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        self.json()
    }

    /// Checks that this is a whole problem document, and gives its detail.
    #[track_caller]
    pub fn problem(&self, status: u16, field: Option<&str>) -> String {
        let problem = self.ok(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!((&problem["status"], &problem["field"]), (&json!(status), &json!(field)), "{problem}");
        assert_eq!(self.headers.contains_key("retry-after"), [429, 503].contains(&status));
        let detail = problem["detail"].as_str().unwrap();
        assert!(detail.contains(field.unwrap_or_default()), "{problem}");
        detail.to_owned()
    }
}

/// All that the dispatcher sends before it closes the connection.
pub async fn read_to_end(mut stream: TcpStream) -> String {
    let mut text = String::new();
    timeout(DEADLINE, stream.read_to_string(&mut text)).await.unwrap().unwrap();
    text
}

/// Reads until `marker` has come.
pub async fn read_until(stream: &mut TcpStream, marker: &str) {
    let mut bytes = Vec::new();
    while !String::from_utf8_lossy(&bytes).contains(marker) {
        let read = timeout(DEADLINE, stream.read_buf(&mut bytes)).await.unwrap().unwrap();
        assert_ne!(read, 0, "closed before {marker:?}: {}", String::from_utf8_lossy(&bytes));
    }
}

pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(25)).await,
            }
        }
    };
    timeout(DEADLINE, poll).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}
