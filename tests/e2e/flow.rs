//! The plain path, through three separate processes.

use jetjobs_tests::*;

#[tokio::test]
async fn ten_thousand_jobs_become_ten_thousand_results() {
    let mut rig = Rig::builder().set("queues.default.lease", "1m").start().await;
    let api = rig.serve().await;
    rig.start(Service::worker()).await;

    let ids = api.submit_all((0..10_000).map(|n| json!({"kind": "echo", "payload": n}))).await;
    assert_eq!(rig.verify().await.jobs, 10_000);

    let mut results = std::collections::HashMap::new();
    api.each_job(|job| {
        assert_eq!((job.state, job.attempts.len()), (State::Succeeded, 1), "{job:?}");
        results.insert(job.id, job.result.unwrap().get().to_owned());
    })
    .await;
    assert_eq!(results, ids.into_iter().zip((0..).map(|n| n.to_string())).collect());
    assert_eq!((rig.messages("job-inbox").await, rig.messages("job-results").await), (0, 0));
}
