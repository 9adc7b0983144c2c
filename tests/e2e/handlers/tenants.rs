use axum::Router;
use axum::http::HeaderMap;
use axum::routing::post;
use jetjobs_tests::{Rig, Service, json};
use tokio::net::TcpListener;

use super::all_succeed_at_once;

#[tokio::test]
async fn every_form_of_handler_is_told_the_tenant_as_text() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let resident = r#"echo '{"type": "ready"}' >&4
        sed -u -E 's/.*"id":("[^"]*").*"tenant":("([^"\\]|\\.)*").*/{"type":"result","id":\1,"result":\2}/' <&3 >&4"#;
    let config = format!(
        "handlers.endpoint.url = 'http://{}'\nhandlers.command.command = {}\nhandlers.resident.resident = {}",
        listener.local_addr().unwrap(),
        json!(["sh", "-c", r#"printf %s "$JETJOBS_TENANT""#]),
        json!(["sh", "-c", resident]),
    );
    let answer = async |headers: HeaderMap| headers["jetjobs-tenant"].to_str().unwrap().to_owned();
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    rig.start(Service::worker().config(config)).await;

    let tenant = "é $(id)\r\nx: \"1\"";
    let jobs = ["command", "resident", "endpoint"].map(|kind| json!({"kind": kind, "tenant": tenant}));
    let jobs = all_succeed_at_once(&api, &api.submit_all(jobs).await).await;
    let told =
        jobs.iter().map(|job| serde_json::from_str::<String>(job.result.as_ref().unwrap().get()).unwrap());
    let told = Vec::from_iter(told);
    assert_eq!(told[..2], [tenant, tenant]);
    assert!(told[2].starts_with("%C3%A9%20") && told[2].contains("%0D%0A"), "{told:?}");
}
