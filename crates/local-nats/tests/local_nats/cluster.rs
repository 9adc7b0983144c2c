use async_nats::jetstream::consumer::pull;
use jetjobs_local_nats::{Binary, Source};
use jetjobs_test_nats::Cluster;

use crate::{jetstream_at, store_one, stored};

#[tokio::test]
async fn a_ready_cluster_places_three_replicas_and_takes_a_crashed_server_back() {
    let mut cluster = Cluster::start(3).await.unwrap();
    store_one(&cluster.url(), 3).await;
    for (index, server) in cluster.servers().iter().enumerate() {
        let info = async_nats::connect(server.url()).await.unwrap().server_info();
        assert_eq!(info.server_name, format!("n{index}"));
        assert!(info.connect_urls.is_empty(), "{:?}", info.connect_urls);
    }

    let stream = jetstream_at(&cluster.url()).await.get_stream("kept").await.unwrap();
    for (name, num_replicas) in [("one", 1), ("three", 3)] {
        let config = pull::Config { durable_name: Some(name.into()), num_replicas, ..Default::default() };
        stream.create_consumer(config).await.unwrap();
    }

    cluster[1].kill().await;
    assert!(cluster.ready().await.unwrap_err().to_string().contains("n1 is not running"));
    cluster[1].restart().await.unwrap();
    cluster.ready().await.unwrap();
    assert_eq!(stored(&cluster[1].url()).await, 1);
}

#[tokio::test]
#[ignore = "needs apt with a Debian mirror"]
async fn the_servers_of_older_debian_suites_are_cached_and_form_clusters() {
    for (suite, minor) in [("bookworm", 9), ("trixie", 10)] {
        let binary = Binary::debian(suite).await.unwrap();
        assert_eq!(binary.version.minor, minor);
        assert_eq!(Binary::debian(suite).await.unwrap().source, Source::Cache);
        let cluster = Cluster::builder().binary(binary).start(3).await.unwrap();
        store_one(&cluster.url(), 3).await;
    }
}
