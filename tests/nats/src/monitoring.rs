//! Asks a cluster's servers about themselves, over HTTP so that no client login is needed.

use std::collections::HashMap;

use jetjobs_local_nats::Port;
use serde::Deserialize;

/// Whether a request sent now would be answered. One sent to a group without a leader is dropped.
pub(crate) async fn is_settled(client: &reqwest::Client, monitors: &[Port]) -> reqwest::Result<bool> {
    let peers = monitors.len() - 1;
    let mut reports = Vec::new();
    for monitor in monitors {
        let get = |page| client.get(format!("http://{}/{page}", monitor.address())).send();
        get("healthz").await?.error_for_status()?;
        // Each peer has a pool of routes for clients' messages, and one more that elections use.
        let server: ServerReport = get("varz").await?.json().await?;
        if server.routes < peers * (server.cluster.pool_size + 1) {
            return Ok(false);
        }
        let page = get("jsz?accounts=true&streams=true&consumers=true").await?;
        reports.push(page.json::<JetStreamReport>().await?);
    }

    // Followers go on naming a leader that has crashed and come back, so all must agree.
    let mut leaders = HashMap::new();
    let mut groups = reports.iter().flat_map(JetStreamReport::leaders);
    let all_led =
        groups.all(|(group, leader)| !leader.is_empty() && *leaders.entry(group).or_insert(leader) == leader);
    let all_current = reports.iter().enumerate().any(|(index, JetStreamReport { meta_cluster, .. })| {
        let current = meta_cluster.replicas.iter().filter(|peer| peer.current && !peer.offline);
        meta_cluster.leader == format!("n{index}") && current.count() == peers
    });
    Ok(all_led && all_current)
}

#[derive(Deserialize)]
struct ServerReport {
    routes: usize,
    cluster: RouteSettings,
}

#[derive(Deserialize)]
struct RouteSettings {
    /// Absent before 2.10, which has one route to each peer.
    #[serde(default)]
    pool_size: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JetStreamReport {
    meta_cluster: Group,
    account_details: Vec<Account>,
}

impl JetStreamReport {
    /// Each group this server is in, as account, stream and consumer, with the leader it knows of.
    fn leaders(&self) -> Vec<([&str; 3], &str)> {
        let mut leaders = vec![([""; 3], &*self.meta_cluster.leader)];
        for account in &self.account_details {
            for stream in &account.stream_detail {
                leaders.push(([&account.name, &stream.name, ""], &stream.cluster.leader));
                for consumer in &stream.consumer_detail {
                    leaders.push(([&account.name, &stream.name, &consumer.name], &consumer.cluster.leader));
                }
            }
        }
        leaders
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Account {
    name: String,
    stream_detail: Vec<Asset>,
}

/// A stream or a consumer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Asset {
    name: String,
    cluster: Group,
    consumer_detail: Vec<Asset>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    leader: String,
    replicas: Vec<Peer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Peer {
    current: bool,
    offline: bool,
}
