use std::fmt::Display;
use std::sync::Arc;

use jetjobs_local_nats::ServerBuilder;
use jetjobs_test_nats::Cluster;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Broker, Rig, permissions};
use crate::database::Database;
use crate::fault::Faults;
use crate::service::Settings;
use crate::{Behind, PATIENCE, Store};

const SERVER_LIMITS: &str = "limits { max_request_batch: 256, duplicate_window: \"60s\" }\n";

/// The settings of a [`Rig`].
#[derive(Default)]
#[must_use]
pub struct RigBuilder {
    nodes: usize,
    store: Option<Store>,
    behind: Vec<Behind>,
    server: ServerBuilder,
    jetstream: String,
    is_open: bool,
    outbox: Option<Database>,
    settings: Settings,
}

impl RigBuilder {
    /// Runs the broker on this many nodes, each with a copy of every stream.
    pub fn nodes(mut self, nodes: usize) -> Self {
        self.nodes = nodes;
        self
    }

    /// Chooses the store.
    pub fn store(mut self, store: Store) -> Self {
        self.store = Some(store);
        self
    }

    /// Gives an application's database an outbox, and has the dispatchers relay that.
    pub async fn outbox(mut self, database: Database) -> Self {
        jetjobs_dispatcher::outbox::install(database.url().as_str()).await.expect("an outbox");
        self.settings.set("outboxes.shop.url", database.url_for_services());
        self.outbox = Some(database);
        self
    }

    /// Puts the pipeline behind something.
    pub fn behind(mut self, behind: Behind) -> Self {
        self.behind.push(behind);
        self
    }

    /// Starts a broker of one node from this, to give it logins or stored streams. It has no permissions of ours.
    pub fn server(mut self, server: ServerBuilder) -> Self {
        self.server = server;
        self.without_permissions()
    }

    /// Lets every service do anything, as a broker without logins does.
    pub fn without_permissions(mut self) -> Self {
        self.is_open = true;
        self
    }

    /// Sets the broker's `jetstream` block, such as `max_file_store: 10MB`.
    pub fn jetstream(mut self, text: impl Into<String>) -> Self {
        self.jetstream = text.into();
        self
    }

    /// Sets one key for every process, such as `queues.default.lease`. It wins over any TOML.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.settings.set(key, value);
        self
    }

    /// Adds TOML to every process's file.
    pub fn config(mut self, toml: impl AsRef<str>) -> Self {
        self.settings.add_toml(toml.as_ref());
        self
    }

    /// Sets an environment variable for every process.
    pub fn env(mut self, name: &str, value: impl Display) -> Self {
        self.settings.environment.insert(name.to_owned(), value.to_string());
        self
    }

    /// Starts the broker and makes the database. No service runs yet.
    pub async fn start(mut self) -> Rig {
        self.behind.extend(Behind::for_every_rig());
        // A server refuses an account that may have more than it has itself.
        let is_own_server = self.is_open || self.jetstream.contains("max_file_store");
        let is_limited = self.behind.contains(&Behind::Limits) && !is_own_server;
        let users = if self.is_open { String::new() } else { permissions::server_config(is_limited) };
        if is_limited {
            self.jetstream.insert_str(0, SERVER_LIMITS);
        }
        let broker = match self.nodes {
            0 | 1 => self
                .server
                .config(users)
                .jetstream(self.jetstream)
                .start()
                .await
                .map(Box::new)
                .map(Broker::One),
            nodes => {
                let cluster = Cluster::builder().config(users).jetstream(self.jetstream).start(nodes).await;
                cluster.map(|cluster| Broker::Many(cluster, nodes))
            }
        };
        let broker = broker.unwrap_or_else(|error| panic!("{error}"));
        let pool_mode = self.behind.iter().find_map(|behind| behind.pool_mode());
        let is_on_postgres = self.store.map_or(pool_mode.is_some(), |store| store == Store::Postgres);
        let database = if is_on_postgres { Some(Database::create(pool_mode).await) } else { None };

        let mut settings = Settings::default();
        settings.set("nats.url", broker.url());
        settings.set(
            "store.url",
            database.as_ref().map_or("sqlite://jetjobs.db".to_owned(), Database::url_for_services),
        );
        settings.overlay(self.settings);
        // No pool: a kept connection to a process that has been restarted would fail the next request.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        Rig {
            processes: Vec::new(),
            broker,
            database,
            outbox: self.outbox,
            settings,
            has_permissions: !self.is_open,
            has_nginx: self.behind.contains(&Behind::Nginx),
            collectors_wanted: if self.store == Some(Store::Postgres) { 2 } else { 1 },
            faults: Faults::default(),
            accidents: Mutex::default(),
            guests: Vec::new(),
            watch: None,
            ledger: Arc::default(),
            client: client.read_timeout(PATIENCE).build().expect("an HTTP client"),
            connection: OnceCell::new(),
            folder: TempDir::with_prefix("jetjobs-rig-").expect("a scratch folder"),
        }
    }
}
