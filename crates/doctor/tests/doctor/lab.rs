//! A server, and short ways to put it into a state. Stream `S` takes the subjects `S.>`; its consumer is `c`.

use std::time::Duration;

use async_nats::{Client, HeaderMap, Message, Request};
use jetjobs_doctor::{Code, Domain, Finding, Options, Scope, diagnose};
use jetjobs_jetstream::{JetStream, Login};
use jetjobs_local_nats::{Binary, Server};
use serde_json::{Value, json};

pub const SECOND: u64 = 1_000_000_000;
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Lab {
    pub client: Client,
    pub domain: Domain,
}

fn merged(mut base: Value, fields: &Value) -> Value {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    base
}

pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

impl Lab {
    pub async fn start(binary: Binary) -> (Server, Self) {
        let server = Server::builder().binary(binary).start().await.unwrap();
        let lab = Self::connect(&server.url()).await;
        (server, lab)
    }

    pub async fn connect(url: &str) -> Self {
        let login = Login { url: url.to_owned(), ..Login::default() };
        let domain = JetStream::connect(&login, "test").await.unwrap().into();
        Self { client: async_nats::connect(url).await.unwrap(), domain }
    }

    pub fn is_at_least(&self, minor: i64) -> bool {
        self.client.is_server_compatible(2, minor, 0)
    }

    pub async fn api(&self, operation: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = self.client.request(format!("$JS.API.{operation}"), body.into()).await.unwrap();
        let reply: Value = serde_json::from_slice(&reply.payload).unwrap();
        assert!(reply["error"].is_null(), "{operation}: {reply}");
        reply
    }

    pub async fn stream(&self, name: &str, fields: Value) {
        let base = json!({"name": name, "subjects": [format!("{name}.>")]});
        self.api(&format!("STREAM.CREATE.{name}"), merged(base, &fields)).await;
    }

    pub async fn queue(&self, name: &str, consumer: Value) {
        self.stream(name, json!({"retention": "workqueue", "discard": "new", "max_msgs": 1_000_000})).await;
        self.consumer(name, "c", consumer).await;
    }

    pub async fn consumer(&self, stream: &str, name: &str, fields: Value) {
        let config = merged(json!({"durable_name": name, "ack_policy": "explicit"}), &fields);
        let body = json!({"stream_name": stream, "config": config});
        self.api(&format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), body).await;
    }

    pub async fn info(&self, stream: &str) -> Value {
        self.api(&format!("CONSUMER.INFO.{stream}.c"), Value::Null).await
    }

    pub async fn stored(&self, stream: &str) -> u64 {
        self.api(&format!("STREAM.INFO.{stream}"), Value::Null).await["state"]["messages"].as_u64().unwrap()
    }

    /// The body doubles as the `Nats-Msg-Id`.
    pub async fn publish(&self, subject: &str, body: &str) {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Msg-Id", body);
        headers.append("Tenant", "acme");
        headers.append("Tenant", "zürich: 1");
        let reply =
            self.client.request_with_headers(subject.to_owned(), headers, body.to_owned().into()).await;
        let reply: Value = serde_json::from_slice(&reply.unwrap().payload).unwrap();
        assert!(reply["error"].is_null() && reply["duplicate"].is_null(), "{reply}");
    }

    pub async fn fill(&self, stream: &str, prefix: &str, count: u64) {
        for number in 0..count {
            self.publish(&format!("{stream}.work"), &format!("{prefix}-{number}")).await;
        }
    }

    pub async fn pull(&self, stream: &str) -> Option<Message> {
        let body = json!({"batch": 1, "expires": SECOND / 5}).to_string();
        let request = Request::new().inbox(self.client.new_inbox()).payload(body.into());
        let reply = self.client.send_request(format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.c"), request).await;
        reply.ok().filter(|message| message.reply.is_some())
    }

    pub async fn take(&self, stream: &str) -> Message {
        eventually("a delivery", async || self.pull(stream).await).await
    }

    pub async fn answer(&self, message: &Message, ack: &'static str) {
        self.client.request(message.reply.clone().unwrap(), ack.into()).await.unwrap();
    }

    /// Sends in-progress acks for ever, as a long job does.
    pub async fn keep_alive(&self, message: &Message) {
        loop {
            self.answer(message, "+WPI").await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Answers everything with `ack` until the consumer has nothing left, and returns what was delivered.
    pub async fn drain(&self, stream: &str, ack: &'static str) -> Vec<Message> {
        let mut seen = Vec::new();
        eventually("the consumer to run dry", async || {
            while let Some(message) = self.pull(stream).await {
                self.answer(&message, ack).await;
                seen.push(message);
            }
            let info = self.info(stream).await;
            (info["num_pending"] == 0 && info["num_ack_pending"] == 0).then_some(())
        })
        .await;
        seen
    }

    /// Spawned, as a server would: that also proves that a diagnosis can move between threads.
    pub async fn diagnose(&self, stream: &str, options: &Options) -> Vec<Finding> {
        let (domain, scope, options) =
            (self.domain.clone(), Scope::Streams(vec![stream.to_owned()]), options.clone());
        let findings = tokio::spawn(async move { diagnose(domain, scope, options).await })
            .await
            .unwrap()
            .unwrap()
            .findings;
        assert!(findings.iter().all(|finding| finding.code != Code::Unreadable), "{findings:#?}");
        findings
    }

    pub async fn finds(&self, stream: &str, code: Code) -> Finding {
        self.finds_with(stream, code, &Options::default()).await
    }

    pub async fn finds_with(&self, stream: &str, code: Code, options: &Options) -> Finding {
        let findings = self.diagnose(stream, options).await;
        let found = findings.iter().find(|finding| finding.code == code).cloned();
        found.unwrap_or_else(|| panic!("no {code} on {stream} among {findings:#?}"))
    }

    pub async fn is_clear(&self, stream: &str, code: Code) {
        let findings = self.diagnose(stream, &Options::default()).await;
        assert!(findings.iter().all(|finding| finding.code != code), "{findings:#?}");
    }

    /// Makes exactly the change that a finding asks for.
    pub async fn apply(&self, finding: &Finding) {
        let (stream, change) = (&finding.stream, finding.change.as_ref().unwrap());
        if let Some(consumer) = &finding.consumer {
            self.consumer(stream, consumer, merged(self.info(stream).await["config"].take(), change)).await;
        } else {
            let config = self.api(&format!("STREAM.INFO.{stream}"), Value::Null).await["config"].take();
            self.api(&format!("STREAM.UPDATE.{stream}"), merged(config, change)).await;
        }
    }

    pub async fn finds_and_fixes(&self, stream: &str, code: Code) -> Finding {
        let finding = self.finds(stream, code).await;
        self.apply(&finding).await;
        self.is_clear(stream, code).await;
        finding
    }
}

pub fn body(message: &Message) -> String {
    String::from_utf8(message.payload.to_vec()).unwrap()
}

pub fn bodies(messages: &[Message]) -> Vec<String> {
    messages.iter().map(body).collect()
}
