//! `deploy/nats/permissions.conf`, on a broker that includes it as users do.

use std::fs;

use async_nats::{ConnectOptions, Event};
use jetjobs_core::model::Nats;
use jetjobs_local_nats::Server;
use jetjobs_tests::*;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::time::timeout;

pub const PERMISSIONS: &str = include_str!("../../../deploy/nats/permissions.conf");
const PASSWORD: &str = "secret";
/// The last is the test's own, and may do anything.
const USERS: &str = "include \"permissions.conf\"
authorization { timeout: 60, users = [
  { user: dispatcher, password: secret, permissions: $JETJOBS_DISPATCHER }
  { user: collector, password: secret, permissions: $JETJOBS_COLLECTOR }
  { user: worker, password: secret, permissions: $JETJOBS_WORKER }
  { user: submitter, password: secret, permissions: $JETJOBS_SUBMITTER }
  { user: operator, password: secret }
] }";

/// A rig whose broker has a user for each role, and the broker's folder.
pub async fn guarded(rig: RigBuilder, permissions: &str) -> (TempDir, Rig) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("permissions.conf"), permissions).unwrap();
    let server = Server::builder().data_dir(folder.path()).config(USERS);
    (folder, rig.set("nats.password", PASSWORD).server(server).start().await)
}

pub fn login(rig: &Rig, user: &str) -> Nats {
    let mut nats = rig.nats();
    (nats.user, nats.password) = (Some(user.to_owned()), Some(PASSWORD.to_owned()));
    nats
}

pub fn violations(rig: &mut Rig) -> Vec<String> {
    rig.node_log(0).lines().filter(|line| line.contains("Violation")).map(str::to_owned).collect()
}

#[tokio::test]
async fn each_role_is_refused_what_it_does_not_need() {
    let (everyone, but_dispatcher) =
        (["dispatcher", "collector", "worker", "submitter"], ["collector", "worker", "submitter"]);
    let (but_collector, outer) = (["dispatcher", "worker", "submitter"], ["worker", "submitter"]);
    let publishes: &[(&str, &[&str])] = &[
        ("orders.new", &everyone),
        ("blue-jobs.inbox.default", &everyone),
        ("$JS.API.STREAM.INFO.orders", &everyone),
        ("$JS.API.STREAM.CREATE.orders", &everyone),
        ("$JS.API.STREAM.DELETE.job-inbox", &everyone),
        ("$JS.API.STREAM.PURGE.job-inbox", &["dispatcher", "collector", "submitter"]),
        ("$JS.API.STREAM.PURGE.job-dlq", &everyone),
        ("$JS.API.STREAM.UPDATE.job-inbox", &but_dispatcher),
        ("$JS.API.STREAM.MSG.DELETE.job-inbox", &outer),
        ("$JS.API.CONSUMER.CREATE.job-inbox.queue-default", &but_dispatcher),
        ("$KV.job-settings.queue.default", &outer),
        ("$KV.job-cancels.id", &outer),
        ("$KV.job-settings.limits", &but_dispatcher),
        ("jobs.query.any", &but_dispatcher),
        ("jobs.steps.any", &["dispatcher", "collector", "submitter"]),
        ("jobs.reply.dispatcher.1", &but_dispatcher),
        ("$JS.API.CONSUMER.MSG.NEXT.job-results.collector", &but_collector),
        ("jobs.dlq.default.id", &but_collector),
        ("jobs.ended", &but_collector),
        ("$JS.API.CONSUMER.MSG.NEXT.job-inbox.queue-default", &["dispatcher", "collector", "submitter"]),
        ("$JS.ACK.job-inbox.queue-default.1.1.1.1.0", &["dispatcher", "collector", "submitter"]),
        ("$JS.API.STREAM.MSG.GET.job-inbox", &outer),
        ("$JS.API.STREAM.PURGE.OBJ_job-bodies", &outer),
        ("$JS.API.STREAM.MSG.GET.OBJ_job-bodies", &["submitter"]),
    ];
    let subscriptions: &[(&str, &[&str])] = &[
        (">", &everyone),
        ("jobs.inbox.*", &everyone),
        ("jobs.results", &everyone),
        ("jobs.reply.dispatcher.>", &but_dispatcher),
        ("jobs.reply.collector.>", &but_collector),
        ("jobs.reply.worker.>", &["dispatcher", "collector", "submitter"]),
        ("jobs.collectors", &but_collector),
        ("jobs.query.any", &but_collector),
        ("jobs.steps.any", &but_collector),
    ];

    let (_folder, mut rig) = guarded(Rig::builder(), PERMISSIONS).await;
    let mut attempts = 0;
    for role in everyone {
        let (report, mut errors) = mpsc::unbounded_channel();
        let options = ConnectOptions::with_user_and_password(role.into(), PASSWORD.into());
        let options = options.connection_timeout(PATIENCE).event_callback(move |event| {
            if let Event::ServerError(error) = event {
                let _ = report.send(error.to_string());
            }
            std::future::ready(())
        });
        let client = options.connect(rig.nats().url).await.unwrap();
        let mut expect_refusal = async |subject: &str| {
            let error = timeout(PATIENCE, errors.recv()).await;
            let error = error.unwrap_or_else(|_| panic!("{role} may use {subject}")).unwrap();
            assert!(error.contains("Permissions Violation") && error.contains(subject), "{role}: {error}");
            attempts += 1;
        };
        for (subject, _) in publishes.iter().filter(|(_, refused)| refused.contains(&role)) {
            client.publish(*subject, "".into()).await.unwrap();
            expect_refusal(subject).await;
        }
        for (subject, _) in subscriptions.iter().filter(|(_, refused)| refused.contains(&role)) {
            let _subscription = client.subscribe(*subject).await.unwrap();
            expect_refusal(subject).await;
        }
    }
    // The other tests take a log without violations for proof.
    until("the server to log each refusal", async || violations(&mut rig).len() == attempts).await;
}

#[tokio::test]
async fn renamed_roles_serve_a_namespace_and_wait_for_the_dispatcher_to_set_it_up() {
    // As docs/security.md does with sed.
    let renamed = PERMISSIONS.replace("job-", "blue-job-").replace("\"jobs.", "\"blue-jobs.");
    let (_folder, mut rig) = guarded(Rig::builder().set("nats.namespace", "blue"), &renamed).await;
    rig.spawn(Service::collector().set("nats.user", "collector")).await;
    rig.spawn(Service::worker().set("nats.user", "worker")).await;
    until("them to be refused the streams", async || !violations(&mut rig).is_empty()).await;

    let dispatcher = rig.start(Service::dispatcher().set("nats.user", "dispatcher")).await;
    let api = rig.api_of(dispatcher);
    let id = api.submit(json!({"kind": "echo", "key": "one"})).await;
    assert_eq!(api.ended(id).await.state, State::Succeeded);
}
