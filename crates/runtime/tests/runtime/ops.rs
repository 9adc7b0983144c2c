use jetjobs_runtime::{Config, Health, Telemetry, ops};
use opentelemetry::{KeyValue, global};

fn serve(health: &Health) -> ops::Guard {
    ops::serve(Some(([127, 0, 0, 1], 0).into()), health.clone()).unwrap()
}

fn get(server: &ops::Guard, path: &str) -> (u16, String) {
    let response = reqwest::blocking::get(format!("http://{}{path}", server.address.unwrap())).unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

#[test]
fn probes_follow_the_checks() {
    let health = Health::default();
    let server = serve(&health);
    assert_eq!(get(&server, "/readyz"), (503, "starting\n".into()));
    health.ready_if(|| Ok(()));
    assert_eq!(get(&server, "/readyz").0, 200);
    health.ready_if(|| Err("no broker".into()));
    assert_eq!(get(&server, "/readyz"), (503, "no broker\n".into()));
    assert_eq!(get(&server, "/healthz").0, 200);
    health.alive_if(|| Err("wedged".into()));
    assert_eq!(get(&server, "/healthz"), (503, "wedged\n".into()));
}

#[test]
fn a_taken_port_is_reported_with_its_key() {
    let first = serve(&Health::default());
    let error = ops::serve(first.address, Health::default()).err().unwrap();
    assert!(error.to_string().starts_with("ops.listen: "), "{error}");
}

#[test]
fn metrics_have_prometheus_names_and_buckets_for_seconds() {
    let telemetry = Telemetry::start("test", &Config::default().log).unwrap();
    let meter = global::meter("jetjobs");
    meter.u64_counter("jetjobs.things").build().add(2, &[KeyValue::new("queue", "a")]);
    meter.f64_histogram("jetjobs.run").with_unit("s").build().record(0.002, &[]);
    let (_, text) = get(&serve(&Health::default()), "/metrics");
    for line in [
        r#"jetjobs_things_total{queue="a"} 2"#,
        r#"jetjobs_run_seconds_bucket{le="0.001"} 0"#,
        r#"jetjobs_run_seconds_bucket{le="0.0025"} 1"#,
        r#"jetjobs_run_seconds_bucket{le="3600"} 1"#,
    ] {
        assert!(text.contains(line), "{line} is not in {text}");
    }
    telemetry.finish();
}
