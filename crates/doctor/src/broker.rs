//! The JetStream API as raw requests: typed configurations drop the fields that they do not know, and
//! send some that old servers reject.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_nats::{Client, Request, RequestErrorKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::info::{ApiError, Consumer, Stream, Version, parse_version};
use crate::message::{Message, Stored};
use crate::subject::token;
use crate::{Error, Result};

/// A connection, and the JetStream domain to address through it. A `&Client` converts into one.
#[derive(Clone, Debug)]
pub struct Broker {
    pub(crate) client: Client,
    prefix: String,
    domain: Arc<OnceCell<String>>,
}

/// What a list request found.
pub(crate) struct Listing<T> {
    pub(crate) items: Vec<T>,
    /// The names of those that exist, but that no server answered for.
    pub(crate) missing: Vec<String>,
}

impl From<&Client> for Broker {
    fn from(client: &Client) -> Self {
        Self { client: client.clone(), prefix: "$JS.API".to_owned(), domain: Arc::default() }
    }
}

impl From<&Broker> for Broker {
    fn from(broker: &Broker) -> Self {
        broker.clone()
    }
}

impl Broker {
    /// Addresses the JetStream of another domain, such as a leaf node's.
    pub fn in_domain(client: &Client, domain: &str) -> Result<Self> {
        Ok(Self { prefix: format!("$JS.{}.API", token(domain)?), ..client.into() })
    }

    /// The name of the domain that answers, which may be empty.
    pub(crate) async fn domain(&self) -> Result<&str> {
        let ask = async || {
            let account: Value = self.call("INFO", Value::Null).await?;
            Ok::<_, Error>(account["domain"].as_str().unwrap_or_default().to_owned())
        };
        Ok(self.domain.get_or_try_init(ask).await?)
    }

    /// `name`, made particular to this domain: subjects and acks cross leaf nodes.
    pub(crate) async fn own_name(&self, name: &str) -> Result<String> {
        let domain = self.domain().await?;
        Ok(if domain.is_empty() { name.to_owned() } else { format!("{name}-{domain}") })
    }

    pub(crate) async fn own_subject(&self, stream: &str, rest: &str) -> Result<String> {
        Ok(format!("{}.{rest}", self.own_name(stream).await?))
    }

    /// The last message on a subject of one of our own streams, also if it was stored without the domain.
    pub(crate) async fn last_own(&self, stream: &str, rest: &str) -> Result<Option<Message>> {
        let last = async |subject: String| Ok(if_present(self.last_on(stream, &subject).await)?.flatten());
        match last(self.own_subject(stream, rest).await?).await {
            Ok(None) if !self.domain().await?.is_empty() => last(format!("{stream}.{rest}")).await,
            found => found,
        }
    }

    pub(crate) fn api_subject(&self, operation: &str) -> String {
        format!("{}.{operation}", self.prefix)
    }

    /// Servers from 2.11 on sign their streams, which also holds across a leaf node.
    pub(crate) fn version(&self, stream: &Stream) -> Version {
        match stream.config.metadata.get("_nats.ver") {
            Some(version) => parse_version(version),
            None => parse_version(&self.client.server_info().version),
        }
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, operation: &str, body: Value) -> Result<T> {
        let payload = if body.is_null() { String::new() } else { body.to_string() };
        self.exchange(&self.api_subject(operation), Request::new().payload(payload.into())).await
    }

    pub(crate) async fn exchange<T: DeserializeOwned>(&self, subject: &str, request: Request) -> Result<T> {
        let reply =
            self.client.send_request(subject.to_owned(), request).await.map_err(|error| {
                match error.kind() {
                    RequestErrorKind::NoResponders => Error::no_answer(
                        subject,
                        "nothing listens there: is JetStream enabled for this account and domain?",
                    ),
                    RequestErrorKind::TimedOut => Error::no_answer(
                        subject,
                        "timed out: the user may lack permission, or the cluster a leader",
                    ),
                    RequestErrorKind::MaxPayloadExceeded => Error::Refused(
                        "with its new headers the message exceeds the server's max_payload".to_owned(),
                    ),
                    _ => Error::no_answer(subject, error),
                }
            })?;
        decode(subject, &reply.payload)
    }

    pub(crate) async fn stream<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let info = self.call(&format!("STREAM.INFO.{}", token(name)?), Value::Null).await;
        info.map_err(
            |error| if error.is_missing() { Error::NotFound(format!("stream {name}")) } else { error },
        )
    }

    pub(crate) async fn consumer<T: DeserializeOwned>(&self, stream: &str, name: &str) -> Result<T> {
        let info =
            self.call(&format!("CONSUMER.INFO.{}.{}", token(stream)?, token(name)?), Value::Null).await;
        let missing = || Error::NotFound(format!("consumer {name} of stream {stream}"));
        info.map_err(|error| if error.is_missing() { missing() } else { error })
    }

    pub(crate) async fn refresh(&self, consumer: &Consumer) -> Result<Consumer> {
        self.consumer(&consumer.stream_name, &consumer.name).await
    }

    pub(crate) async fn stream_names(&self) -> Result<Vec<String>> {
        let Listing { mut items, missing } = self.pages::<String>("STREAM.NAMES", json!({})).await?;
        items.extend(missing);
        Ok(items)
    }

    pub(crate) async fn stream_capturing(&self, subject: &str) -> Result<Option<String>> {
        Ok(self.pages("STREAM.NAMES", json!({"subject": subject})).await?.items.pop())
    }

    pub(crate) async fn consumers(&self, stream: &str) -> Result<Vec<Consumer>> {
        Ok(self.list_consumers(stream).await?.items)
    }

    pub(crate) async fn list_consumers(&self, stream: &str) -> Result<Listing<Consumer>> {
        self.pages(&format!("CONSUMER.LIST.{stream}"), json!({})).await
    }

    async fn pages<T: DeserializeOwned>(&self, operation: &str, mut body: Value) -> Result<Listing<T>> {
        #[derive(Deserialize)]
        struct Page<T> {
            total: usize,
            #[serde(alias = "streams", alias = "consumers")]
            items: Option<Vec<T>>,
            missing: Option<Vec<String>>,
        }
        let mut all = Listing { items: Vec::new(), missing: Vec::new() };
        loop {
            let offset = all.items.len() + all.missing.len();
            body["offset"] = offset.into();
            let page: Page<T> = self.call(operation, body.clone()).await?;
            all.items.extend(page.items.unwrap_or_default());
            all.missing.extend(page.missing.unwrap_or_default());
            let listed = all.items.len() + all.missing.len();
            if listed == offset || listed >= page.total {
                return Ok(all);
            }
        }
    }

    /// Messages per subject, for the first 100,000 subjects.
    pub(crate) async fn subject_counts(&self, stream: &str, filter: &str) -> Result<BTreeMap<String, u64>> {
        let info: Stream =
            self.call(&format!("STREAM.INFO.{stream}"), json!({"subjects_filter": filter})).await?;
        Ok(info.state.subjects)
    }

    /// Creates a stream unless it exists. Then it only gains the one subject of `config`, beside those that
    /// `keep` picks: an operator's own settings for it are left alone.
    pub(crate) async fn ensure_stream(
        &self,
        name: &str,
        replicas: u32,
        mut config: Value,
        keep: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let wanted = config["subjects"][0].clone();
        if if_present(self.stream::<Value>(name).await)?.is_none() {
            config["name"] = name.into();
            config["num_replicas"] = replicas.max(1).into();
            match self.call::<Value>(&format!("STREAM.CREATE.{name}"), config).await {
                Err(error) if error.is(Error::STREAM_NAME_IN_USE) => {}
                created => return created.map(drop),
            }
        }
        let mut config = self.stream::<Value>(name).await?["config"].take();
        if let Some(subjects) = config["subjects"].as_array_mut()
            && !subjects.contains(&wanted)
        {
            subjects.retain(|subject| subject.as_str().is_some_and(&keep));
            subjects.push(wanted);
            self.call::<Value>(&format!("STREAM.UPDATE.{name}"), config).await?;
        }
        Ok(())
    }

    pub(crate) async fn create_durable(&self, stream: &str, name: &str, config: &Value) -> Result<()> {
        let body = json!({"stream_name": stream, "config": config});
        self.call::<Value>(&format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), body).await.map(drop)
    }

    pub(crate) async fn delete_consumer(&self, stream: &str, name: &str) -> Result<()> {
        self.call::<Value>(&format!("CONSUMER.DELETE.{stream}.{name}"), Value::Null).await.map(drop)
    }

    pub(crate) async fn message(&self, stream: &str, sequence: u64) -> Result<Option<Message>> {
        if sequence == 0 {
            return Ok(None);
        }
        self.get(stream, json!({"seq": sequence})).await
    }

    pub(crate) async fn last_on(&self, stream: &str, subject: &str) -> Result<Option<Message>> {
        self.get(stream, json!({"last_by_subj": subject})).await
    }

    /// The first message at or after `from` that matches any of `filters`.
    pub(crate) async fn next_on(&self, stream: &str, filters: &[&str], from: u64) -> Result<Option<Message>> {
        let mut found = Vec::new();
        for filter in filters {
            found.extend(self.get(stream, json!({"seq": from.max(1), "next_by_subj": filter})).await?);
        }
        Ok(found.into_iter().min_by_key(|message| message.sequence))
    }

    async fn get(&self, stream: &str, body: Value) -> Result<Option<Message>> {
        #[derive(Deserialize)]
        struct Reply {
            message: Stored,
        }
        let operation = format!("STREAM.MSG.GET.{stream}");
        match self.call::<Reply>(&operation, body).await {
            Ok(reply) => {
                reply.message.decode().map(Some).map_err(|cause| Error::no_answer(&operation, cause))
            }
            Err(error) if error.is(Error::MESSAGE_NOT_FOUND) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Succeeds if the message is gone afterwards: versions differ in how they say "already deleted".
    pub(crate) async fn delete_message(&self, stream: &str, sequence: u64) -> Result<()> {
        let body = json!({"seq": sequence, "no_erase": true});
        match self.call::<Value>(&format!("STREAM.MSG.DELETE.{stream}"), body).await {
            Err(error) if self.message(stream, sequence).await?.is_some() => Err(error),
            _ => Ok(()),
        }
    }
}

pub(crate) fn decode<T: DeserializeOwned>(request: &str, reply: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Failure {
        error: Option<ApiError>,
    }
    let malformed = |error| Error::no_answer(request, error);
    match serde_json::from_slice::<Failure>(reply).map_err(malformed)?.error {
        Some(ApiError { err_code, description }) => {
            Err(Error::Server { request: request.to_owned(), code: err_code, description })
        }
        None => serde_json::from_slice(reply).map_err(malformed),
    }
}

/// Turns "it does not exist" into `None`.
pub(crate) fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_missing() => Ok(None),
        other => other.map(Some),
    }
}
