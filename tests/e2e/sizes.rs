//! Payloads and results at the edges: of a message, and of `limits.body`.

use jetjobs_core::model::wire::INLINE_BYTES;
use jetjobs_tests::*;

const LIMIT: usize = 1536 << 10;
/// What a result holds besides its padding.
const ANSWER: usize = r#"{"tag":1000000000,"padding":""}"#.len();

async fn pipeline() -> (Rig, Api) {
    let mut rig = Rig::builder().set("limits.body", "1536KiB").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    (rig, api)
}

#[tokio::test]
async fn bodies_pass_up_to_the_limit_and_are_refused_beyond_it() {
    let (rig, api) = pipeline().await;
    for size in [INLINE_BYTES, INLINE_BYTES + 1, LIMIT] {
        let sent = job([Act::Return(size - ANSWER)]).sized(size);
        let ended = api.ended(api.submit(&sent).await).await;
        assert_eq!(ended.state, State::Succeeded);
        let payload = ended.payload.unwrap();
        assert_eq!((payload.get().len(), ended.result.unwrap().get().len()), (size, size));
        assert!(serde_json::to_string(&sent).unwrap().contains(payload.get()));
    }

    assert_eq!(api.try_submit(job([Act::Succeed]).sized(LIMIT + 1)).await.status, 413);
    let flood = api.ended(api.submit(job([Act::Return(LIMIT + 1 - ANSWER)])).await).await;
    assert_eq!(flood.dead_reason, Some(DeadReason::Permanent));
    assert!(flood.error.unwrap().contains("result"));
    rig.verify().await;
    assert_eq!(rig.runs().len(), 4);
}

#[tokio::test]
async fn the_dead_letter_of_a_large_job_fits() {
    let (rig, api) = pipeline().await;
    for size in [INLINE_BYTES, LIMIT] {
        let failing = job([Act::Fail]).sized(size).max_attempts(5).with("backoff", json!(["1ms"]));
        let dead = api.ended(api.submit(failing).await).await;
        assert_eq!((dead.dead_reason, dead.attempts.len()), (Some(DeadReason::Exhausted), 5));
        assert_eq!(dead.payload.unwrap().get().len(), size);
    }
    rig.verify().await;
    assert_eq!((rig.messages("job-dlq").await, rig.runs().len()), (2, 10));
}
