use jetjobs_broker::Cluster;

use crate::{store_one, stored};

#[tokio::test]
async fn a_ready_cluster_places_three_replicas_and_takes_a_crashed_server_back() {
    let mut cluster = Cluster::start(3).await.unwrap();
    store_one(&cluster.url(), 3).await;
    for (index, server) in cluster.servers().iter().enumerate() {
        let info = async_nats::connect(server.url()).await.unwrap().server_info();
        assert_eq!(info.server_name, format!("n{index}"));
        assert!(info.connect_urls.is_empty(), "{:?}", info.connect_urls);
    }

    cluster[1].kill().await;
    assert!(cluster.ready().await.unwrap_err().to_string().contains("n1 is not running"));
    cluster[1].restart().await.unwrap();
    cluster.ready().await.unwrap();
    assert_eq!(stored(&cluster[1].url()).await, 1);
}
