//! `jetjobs check`.

use std::{env, fs};

use jetjobs_local_nats::{Port, Server};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use crate::rig::{Dev, Ran, feed, jetjobs};

/// Runs it in an empty folder, which must stay so. A setting is written as `SECTION__KEY`, or is for `OTEL_`.
fn check(nats: &str, args: &[&str], settings: &[(&str, &str)]) -> Ran {
    let (folder, mut command) = (TempDir::new().unwrap(), jetjobs(&[&["check"], args].concat()));
    command.current_dir(&folder).env("JETJOBS_NATS__URL", nats);
    for (name, value) in settings {
        command.env(if name.contains("__") { format!("JETJOBS_{name}") } else { (*name).to_owned() }, value);
    }
    let ran = feed(&mut command, "");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    ran
}

async fn server(config: &str) -> Server {
    Server::builder().config(config).start().await.unwrap()
}

#[tokio::test]
async fn a_bare_server_will_do_and_is_left_bare() {
    let server = server("").await;
    let report = check(&server.url(), &["--json"], &[]).exits(0).json();
    let findings = report["findings"].as_array().unwrap();
    for topic in [
        "version",
        "payload",
        "streams",
        "storage",
        "replicas",
        "clock",
        "permissions",
        "sync",
        "store",
        "traces",
    ] {
        assert!(findings.iter().any(|finding| finding["check"] == topic), "no {topic} in {report:#}");
    }
    let has_its_cure = |finding: &Value| finding["fix"].is_string() == (finding["severity"] != "ok");
    assert!(report["ok"] == true && findings.iter().all(has_its_cure), "{report:#}");
    let jetstream = async_nats::jetstream::new(async_nats::connect(server.url()).await.unwrap());
    assert_eq!(jetstream.query_account().await.unwrap().streams, 0);
}

#[test]
fn a_running_pipeline_passes() {
    let dev = Dev::start("");
    check(&dev.nats, &["--strict"], &[]).exits(0).says("This configuration will work here.");
}

#[tokio::test]
async fn each_problem_of_the_broker_is_a_line_with_its_cure() {
    let limited = "accounts { A { jetstream { max_streams: 4 }, users: [{ user: a, password: a }] } }
                   no_auth_user: a, max_payload: 512KB";
    check(&server(limited).await.url(), &[], &[("NATS__REPLICAS", "3")])
        .exits(1)
        .prints("the account allows 4 streams and has 0, but jetjobs needs 11 more: raise max_streams to 11")
        .prints("max_payload is 524288: jetjobs needs at least 1048576")
        .prints("nats.replicas is 3, but the broker is one server")
        .says("Found 3 problems.");
}

#[test]
fn the_other_checks_go_on_without_a_broker() {
    let nobody = Port::reserve().unwrap();
    let [nats, traces, store] =
        ["nats://", "http://", "postgres://u:hunter2@"].map(|to| format!("{to}{}", nobody.address()));
    let ran = check(&nats, &[], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &traces), ("STORE__URL", &store)])
        .exits(1)
        .prints("that the broker runs")
        .prints("that the database is running")
        .prints(&format!("cannot export spans to {traces}"));
    assert!(!ran.out().contains("hunter2"));
}

#[tokio::test]
async fn a_login_is_held_to_the_role_of_its_service() {
    let roles = include_str!("../../../../deploy/nats/permissions.conf");
    let users = ["dispatcher", "collector", "worker", "submitter"].map(|role| {
        format!("{{ user: {role}, password: p, permissions: $JETJOBS_{} }}", role.to_uppercase())
    });
    let roles = roles.replace(r#""jobs.dlq.*.*", "#, "");
    let server = server(&format!("{roles}\nauthorization {{ users: [{}] }}", users.join(", "))).await;
    let check_as = |user, args| check(&server.url(), args, &[("NATS__USER", user), ("NATS__PASSWORD", "p")]);

    check_as("dispatcher", &[]).exits(0).prints("this user may do all that the dispatcher does");
    check_as("worker", &["--service", "worker"]).exits(0).prints("this user may do all that the worker does");
    check_as("worker", &["--service", "dispatcher"]).exits(1).prints("this login is not for the dispatcher");
    check_as("collector", &[])
        .exits(1)
        .prints("the collector's user may not publish to jobs.dlq.*.*: give it");
}

#[tokio::test]
async fn a_broker_that_syncs_seldom_fails_only_a_strict_check() {
    for (interval, words, strict) in [("2m", "syncs every 2m", 1), ("always", "syncs every write", 0)] {
        let monitor = Port::reserve().unwrap();
        let server = Server::builder().config(format!("http: \"{}\"", monitor.address()));
        let server = server.jetstream(format!("sync_interval: \"{interval}\"")).start().await.unwrap();
        let monitor = format!("--monitor=http://{}", monitor.address());
        check(&server.url(), &[&monitor], &[]).exits(0).prints(words);
        check(&server.url(), &[&monitor, "--strict"], &[]).exits(strict);
    }
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_database_is_tried_with_its_users_rights_and_left_empty() {
    let mut url: reqwest::Url = env::var("JETJOBS_TEST_POSTGRES").unwrap().parse().unwrap();
    let name = format!("jetjobs_test_{}", uuid::Uuid::now_v7().simple());
    let mut admin = PgConnection::connect(url.as_str()).await.unwrap();
    let mut run = async |statement: &str| {
        sqlx::raw_sql(AssertSqlSafe(statement.replace("NAME", &name))).execute(&mut admin).await.unwrap();
    };
    run("CREATE ROLE NAME LOGIN PASSWORD 'p'; CREATE SCHEMA NAME; GRANT USAGE ON SCHEMA NAME TO NAME").await;
    url.set_username(&name).and(url.set_password(Some("p"))).unwrap();
    let server = server("").await;
    let check = || check(&server.url(), &[], &[("STORE__URL", url.as_str())]);

    check().exits(1).prints("grant its user CREATE on the schema");
    run("GRANT CREATE ON SCHEMA NAME TO NAME").await;
    check().exits(0).prints("a collector will set it up").prints("Postgres is reached directly");
    run("ALTER ROLE NAME SET default_transaction_read_only = on").await;
    check().exits(1).prints("connect to the primary");
    // Without CASCADE, this fails if any table is left.
    run("DROP SCHEMA NAME; DROP ROLE NAME").await;
}
