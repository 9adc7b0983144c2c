use jetjobs::testing::Trial;
use jetjobs::{Body, JobError};
use serde_json::{Value, json};

use crate::rig::{Bench, body};

async fn run(toml: &str, kind: &str, attempt: u32, payload: Value) -> Result<Value, JobError> {
    let handler = Bench::new(toml).0.get(kind).unwrap();
    Ok(Trial::new(()).attempt(attempt).run_raw(handler, body(&payload)).await?.parse().unwrap())
}

#[tokio::test]
async fn echo_changes_not_a_byte() {
    for payload in [
        Body::json(r#"{"b": 1.10, "a": 123456789012345678901234567890}"#).unwrap(),
        Body::raw(vec![255], "a/b"),
    ] {
        let echoed = Trial::new(()).run_raw(Bench::new("").0.get("echo").unwrap(), payload.clone()).await;
        assert_eq!(echoed.unwrap(), payload);
    }
}

#[tokio::test]
async fn sleep_and_sha256() {
    assert_eq!(run("", "sleep", 1, json!({"for": "5ms"})).await.unwrap(), json!({"slept": "5ms"}));
    let digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(run("", "sha256", 1, json!({"text": "abc"})).await.unwrap(), json!({"sha256": digest}));
    let error = run("", "sleep", 1, json!({"for": 2})).await.unwrap_err();
    assert!(error.is_permanent() && error.to_string().contains(r#"{"for": "2s"}"#), "{error}");
}

#[tokio::test]
async fn fail_fails_as_often_as_asked() {
    assert!(!run("", "fail", 2, json!({"times": 2})).await.unwrap_err().is_permanent());
    assert_eq!(run("", "fail", 3, json!({"times": 2})).await.unwrap(), json!({"attempt": 3}));
    assert!(run("", "fail", 1, json!({"permanent": true})).await.unwrap_err().is_permanent());
    assert!(!run("", "fail", 99, Value::Null).await.unwrap_err().is_permanent());
}

#[tokio::test]
async fn a_configured_handler_wins() {
    assert_eq!(run("handlers.echo.command = ['printf', 'mine']", "echo", 1, json!(1)).await.unwrap(), "mine");
}
