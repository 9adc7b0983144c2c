//! Jobs that an application submits in its own transaction. Every test here needs Postgres.

use jetjobs_tests::*;
use reqwest::Method;
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

/// An application's database with an outbox, and a pipeline whose dispatchers relay it.
struct Shop {
    rig: Rig,
}

impl Shop {
    async fn open(rig: RigBuilder, pool_mode: Option<&str>) -> Self {
        let database = Database::create(pool_mode).await;
        // Installing it once more must do no harm.
        jetjobs_dispatcher::outbox::install(database.url().as_str()).await.unwrap();
        Self { rig: rig.outbox(database).await.start().await }
    }

    async fn connect(&self) -> PgConnection {
        PgConnection::connect(self.rig.outbox.as_ref().unwrap().url().as_str()).await.unwrap()
    }

    async fn submit_all(&self, jobs: impl IntoIterator<Item = Value>) -> Vec<Uuid> {
        let (mut connection, mut ids) = (self.connect().await, Vec::new());
        let mut transaction = connection.begin().await.unwrap();
        for job in jobs {
            ids.push(submit(&mut transaction, &job).await);
        }
        transaction.commit().await.map(|()| ids).unwrap()
    }

    async fn until_rows(&self, rows: u64) {
        let count = async || {
            sqlx::query_scalar::<_, i64>("SELECT count(*) FROM jetjobs.outbox")
                .fetch_one(&mut self.connect().await)
                .await
        };
        until_count("rows in the outbox", rows, async || count().await.unwrap().unsigned_abs()).await;
    }
}

async fn submit(connection: &mut PgConnection, job: &Value) -> Uuid {
    let call =
        sqlx::query_scalar::<_, String>("SELECT jetjobs.submit($1::jsonb)::text").bind(job.to_string());
    call.fetch_one(connection).await.unwrap().parse().unwrap()
}

async fn ended(api: &Api, id: Uuid) -> JobInfo {
    api.fetch(&format!("/v1/jobs/{id}?wait=50s")).await
}

fn plain() -> Value {
    json!(job([Act::Succeed]))
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_job_exists_if_and_only_if_its_transaction_commits_however_late() {
    let mut shop = Shop::open(Rig::builder(), None).await;
    let api = shop.rig.serve().await;
    shop.rig.start(Service::recorder()).await;
    let (mut slow, mut failing) = (shop.connect().await, shop.connect().await);
    let (mut slow, mut failing) = (slow.begin().await.unwrap(), failing.begin().await.unwrap());
    let (late, undone) = (submit(&mut slow, &plain()).await, submit(&mut failing, &plain()).await);
    let prompt = shop.submit_all([plain()]).await[0];
    assert_eq!(ended(&api, prompt).await.state, State::Succeeded);
    assert_eq!(api.get(&format!("/v1/jobs/{late}")).await.status, 404);

    failing.rollback().await.unwrap();
    let (job, committed) = tokio::join!(ended(&api, late), slow.commit());
    assert!(committed.is_ok() && job.state == State::Succeeded);
    shop.until_rows(0).await;
    assert_eq!(api.get(&format!("/v1/jobs/{undone}?wait=100ms")).await.status, 404);
    assert_eq!(shop.rig.runs().len(), 2);
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_relay_that_dies_after_publishing_makes_no_second_job() {
    let mut shop = Shop::open(Rig::builder(), None).await;
    let forms = [("queue", "default"), ("key", "k"), ("ordering_key", "k"), ("delay", "100ms")];
    let ids =
        shop.submit_all(forms.map(|(field, value)| json!(job([Act::Succeed]).with(field, value)))).await;
    let doomed = shop.rig.spawn(Service::dispatcher().crash_at("outbox-before-delete")).await;
    shop.rig.exited(doomed).await;
    shop.rig.start(Service::collector()).await;
    shop.rig.start(Service::recorder()).await;
    // The delayed one needs a dispatcher.
    until("the others to run", async || shop.rig.runs().len() >= 3).await;
    shop.rig.emptied("job-inbox").await;
    // So that it has forgotten the ids of their messages.
    shop.rig.restart_node(0).await;

    shop.until_rows(4).await;
    shop.rig.restart(doomed).await;
    shop.until_rows(0).await;
    let api = shop.rig.api_of(doomed);
    api.counted(State::Succeeded, 4).await;
    for stream in ["job-held", "job-schedule", "job-inbox"] {
        shop.rig.emptied(stream).await;
    }
    assert_eq!(Vec::from_iter(ids.iter().map(|id| shop.rig.runs_of(*id).len())), [1; 4]);
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_row_that_is_refused_only_when_it_is_sent_again_leaves_its_job_alone() {
    let mut shop = Shop::open(Rig::builder(), None).await;
    let id = shop.submit_all([json!({"kind": "echo", "payload": "x".repeat(2000)})]).await[0];
    let doomed = shop.rig.spawn(Service::dispatcher().crash_at("outbox-before-delete")).await;
    shop.rig.exited(doomed).await;
    let stricter = shop.rig.start(Service::dispatcher().set("limits.body", "1KiB")).await;
    shop.until_rows(0).await;

    shop.rig.start(Service::collector()).await;
    shop.rig.emptied("job-results").await;
    assert_eq!(shop.rig.api_of(stricter).job(id).await.state, State::Queued);
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer: set JETJOBS_TEST_POSTGRES"]
async fn two_relays_behind_a_pooler_send_each_row_once_and_in_order() {
    let mut shop = Shop::open(Rig::builder(), Some("transaction")).await;
    let api = shop.rig.serve().await;
    let other = shop.rig.start(Service::dispatcher()).await;
    shop.rig.start(Service::recorder()).await;
    let mut ids = Vec::new();
    for round in 0..20 {
        ids.extend(
            shop.submit_all((0..10).map(|_| json!(job([Act::Succeed]).with("ordering_key", "k")))).await,
        );
        if round % 5 == 2 {
            shop.rig.kill(other).await;
            shop.rig.restart(other).await;
        }
    }
    api.counted(State::Succeeded, 200).await;
    shop.until_rows(0).await;
    assert!(shop.rig.runs().into_iter().map(|run| run.job).eq(ids));
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_bad_row_ends_with_its_reason_and_blocks_nothing() {
    let mut shop = Shop::open(Rig::builder().set("limits.body", "1MiB"), None).await;
    let api = shop.rig.serve().await;
    shop.rig.start(Service::worker()).await;
    let keyed = |payload: u8| json!({"kind": "echo", "key": "k", "payload": payload});
    let first = api.submit(keyed(1)).await;
    let bad = [
        (json!({"payload": 1, "labels": {"order": 4711}}), "labels"),
        (json!([1]), "outbox"),
        (json!({"kind": "echo", "queue": "a b", "ordering_key": "k"}), "queue"),
        (json!({"kind": "echo", "priority": 1}), "fair"),
        (json!({"kind": "echo", "payload": "x".repeat(2 << 20)}), "limits.body"),
        (keyed(2), "key"),
    ];
    let good = [keyed(1), json!({"kind": "echo", "ordering_key": "k"})];
    let ids = shop.submit_all(bad.iter().map(|(row, _)| row.clone()).chain(good)).await;
    for (id, (_, cause)) in ids.iter().zip(&bad) {
        let job = ended(&api, *id).await;
        assert!(job.state == State::Dead && job.error.as_ref().unwrap().contains(cause), "{job:?}");
    }
    assert_eq!(api.fetch::<Value>("/v1/jobs/counts?label=order=4711").await["counts"]["dead"], 1);
    let known = ended(&api, ids[6]).await;
    assert_eq!((known.state, known.replaced_by), (State::Cancelled, Some(first)));
    assert_eq!(ended(&api, ids[7]).await.state, State::Succeeded);
    shop.until_rows(0).await;
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn rows_for_a_full_queue_stay_and_others_go_by() {
    let mut shop = Shop::open(Rig::builder().set("limits.queue_depth", 5), None).await;
    let api = shop.rig.serve().await;
    shop.rig.start(Service::worker()).await;
    assert!(api.send(Method::PATCH, "/v1/queues/default", json!({"paused": true})).await.is_success());
    shop.submit_all(vec![json!({"kind": "echo"}); 12]).await;
    shop.until_rows(7).await;
    shop.submit_all([json!({"kind": "echo", "queue": "other"})]).await;
    api.counted(State::Queued, 6).await;
    assert!(api.send(Method::PATCH, "/v1/queues/default", json!({"paused": false})).await.is_success());
    api.counted(State::Succeeded, 12).await;
    shop.until_rows(0).await;
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_database_without_an_outbox_is_a_problem_until_it_has_one() {
    let database = Database::create(None).await;
    let mut rig = Rig::builder().set("outboxes.shop.url", database.url_for_services()).start().await;
    let api = rig.serve().await;
    let is_named = async || api.get("/v1/problems").await.text.contains("jetjobs outbox install");
    until("the problem", is_named).await;
    assert!(api.get("/metrics").await.text.contains("jetjobs_outbox_failing{outbox=\"shop\"} 1"));
    assert!(!rig.log(rig.dispatcher()).contains(database.url().password().unwrap_or("no password")));
    jetjobs_dispatcher::outbox::install(database.url().as_str()).await.unwrap();
    until("its end", async || !is_named().await).await;
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_long_row_of_refused_jobs_holds_up_only_its_like_and_its_ordering_keys() {
    let mut shop = Shop::open(Rig::builder().set("limits.scheduled", 1).set("limits.held", 100), None).await;
    let api = shop.rig.serve().await;
    let ordered = |tenant: &str, key: &str| json!({"kind": "echo", "tenant": tenant, "ordering_key": key});
    let delayed = vec![json!({"kind": "echo", "delay": "1h"}); 1100];
    shop.submit_all([delayed, vec![ordered("large", "a"); 1200]].concat()).await;
    let last = shop.submit_all([ordered("small", "a"), ordered("small", "b"), json!({"kind": "echo"})]).await;
    until("the plain job", async || api.get(&format!("/v1/jobs/{}", last[2])).await.is_success()).await;
    shop.rig.start(Service::worker()).await;
    assert_eq!(ended(&api, last[1]).await.state, State::Succeeded);
    api.counted(State::Succeeded, 1203).await;
    let behind = ended(&api, last[0]).await;
    let before: Value =
        api.fetch(&format!("/v1/jobs/counts?tenant=large&until={}", behind.finished_at.unwrap())).await;
    assert_eq!(before["counts"]["succeeded"], 1200);
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_row_that_outlasts_its_claim_makes_no_second_job() {
    let mut shop = Shop::open(Rig::builder().set("retention.keys", "1s"), None).await;
    let api = shop.rig.serve().await;
    shop.rig.start(Service::recorder()).await;
    let mut connection = shop.connect().await;
    let mut transaction = connection.begin().await.unwrap();
    let id = submit(&mut transaction, &plain()).await;
    sqlx::raw_sql("CREATE TABLE undeleted AS TABLE jetjobs.outbox").execute(&mut *transaction).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(ended(&api, id).await.state, State::Succeeded);
    let keys = shop.rig.connection().await.keys();
    until("the claim to expire", async || keys.get(&format!("claim.{id}.0")).await.unwrap().is_none()).await;
    shop.rig.restart_node(0).await;

    let restore = "INSERT INTO jetjobs.outbox OVERRIDING SYSTEM VALUE TABLE undeleted";
    sqlx::raw_sql(restore).execute(&mut connection).await.unwrap();
    shop.until_rows(0).await;
    shop.rig.emptied("job-inbox").await;
    assert_eq!(shop.rig.runs().len(), 1);
}
