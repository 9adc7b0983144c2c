use std::net::TcpListener;
use std::time::Duration;

use jetjobs_local_nats::{Error, Server};
use jetjobs_test_nats::Freeze;
use tokio::time::timeout;

use crate::{jetstream_at, store_one, stored};

#[tokio::test]
async fn data_and_port_survive_a_stop_a_kill_and_a_restart() {
    let mut server = Server::start().await.unwrap();
    let url = server.url();
    store_one(&url, 1).await;

    server.stop().await;
    assert_eq!(server.pid(), None);
    assert!(server.log().contains("Server Exiting"));
    server.restart().await.unwrap();
    assert_eq!(stored(&url).await, 1);

    server.kill().await;
    assert!(!server.log().contains("Server Exiting"));
    server.restart().await.unwrap();
    let before = server.pid();
    server.restart().await.unwrap();
    assert_ne!(server.pid(), before);
    assert_eq!(stored(&url).await, 1);
}

#[tokio::test]
async fn a_frozen_server_answers_once_thawed_and_can_be_stopped_cleanly() {
    let mut server = Server::start().await.unwrap();
    let jetstream = jetstream_at(&server.url()).await;
    server.freeze();
    server.freeze();
    let mut answer = Box::pin(jetstream.query_account());
    assert!(timeout(Duration::from_millis(200), &mut answer).await.is_err());
    server.thaw();
    answer.await.unwrap();

    server.freeze();
    server.stop().await;
    assert!(server.log().contains("Server Exiting"));
}

#[tokio::test]
async fn a_data_folder_is_kept_and_serves_one_server_at_a_time() {
    let scratch = tempfile::tempdir().unwrap();
    let builder = Server::builder().data_dir(scratch.path().join("my \"$data\""));
    let mut first = builder.clone().start().await.unwrap();
    store_one(&first.url(), 1).await;
    assert!(matches!(builder.clone().start().await, Err(Error::DataInUse(_))));
    first.stop().await;
    drop(first);

    let second = builder.start().await.unwrap();
    assert_eq!(stored(&second.url()).await, 1);
}

#[tokio::test]
async fn extra_settings_apply() {
    let builder =
        Server::builder().config("authorization { token: sesame }").jetstream("max_file_store: 3MB");
    let server = builder.start().await.unwrap();
    assert!(async_nats::connect(server.url()).await.is_err());
    async_nats::ConnectOptions::with_token("sesame".into()).connect(server.url()).await.unwrap();
    assert!(server.log().contains("3.00 MB"), "{}", server.log());
}

#[tokio::test]
async fn a_failed_start_quotes_the_log() {
    let error = Server::builder().config("no_such_setting: 1").start().await.unwrap_err();
    assert!(error.to_string().contains("unknown field \"no_such_setting\""), "{error}");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let error = Server::builder().port(taken.local_addr().unwrap().port()).start().await.unwrap_err();
    assert!(error.to_string().contains("address already in use"), "{error}");
}
