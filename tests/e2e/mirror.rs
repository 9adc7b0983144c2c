//! What a worker's copy of the cancellations reads, and in which order, after the broker has restarted.

use jetjobs_core::model::Nats;
use jetjobs_core::topology::Connection;
use jetjobs_jetstream::{Mirror, Mirrored, Puts};
use jetjobs_local_nats::Server;
use jetjobs_tests::*;

#[derive(Default)]
struct Keys(Vec<String>);

impl Mirrored for Keys {
    fn apply(&mut self, key: &str, _: &[u8]) {
        self.0.push(key.to_owned());
    }
}

async fn broker_with(entries: usize) -> (Server, Connection) {
    let server = Server::start().await.unwrap();
    let connection = Connection::open(&Nats::from(server.url()), "test").await.unwrap();
    let entries = (0..entries).map(|key| (key.to_string(), "x".into()));
    Puts::start(connection.cancels()).put_all(entries).await.unwrap();
    (server, connection)
}

#[tokio::test]
async fn a_restart_that_loses_nothing_leads_to_no_second_reading() {
    let (mut server, connection) = broker_with(2).await;
    let (mirror, keys) = Mirror::<Keys>::start(connection.cancels()).await.unwrap();
    server.restart().await.unwrap();
    until("the connection", async || mirror.catch_up().await.is_ok()).await;

    connection.cancels().put("1", "y".into()).await.unwrap();
    mirror.catch_up().await.unwrap();
    assert_eq!(keys.borrow().0, ["0", "1", "1"]);
}

#[tokio::test]
async fn the_newest_entries_do_not_wait_while_the_rest_is_read_again() {
    let (mut server, connection) = broker_with(20_000).await;
    let (files, backup) = (server.store_dir(), tempfile::tempdir().unwrap());
    server.stop().await;
    copy_files(&files.join("."), backup.path());
    server.restart().await.unwrap();
    until("a write", async || connection.cancels().put("lost", "x".into()).await.is_ok()).await;
    let (mirror, keys) = Mirror::<Keys>::start(connection.cancels()).await.unwrap();
    let known = keys.borrow().0.len();

    server.stop().await;
    std::fs::remove_dir_all(&files).unwrap();
    std::fs::rename(backup.path(), &files).unwrap();
    server.restart().await.unwrap();
    until("the connection", async || mirror.catch_up().await.is_ok()).await;
    let read_at = |key| keys.borrow().0[known..].iter().position(|it| it == key).unwrap();
    assert!(read_at("19999") < read_at("18000"));
}
