//! One run per key, whatever happens between the first send and the resend.

use std::collections::BTreeSet;

use jetjobs_tests::*;

#[tokio::test]
async fn a_resent_key_names_its_job_however_that_ended() {
    let mut rig = Rig::builder().set("queues.default.lease", "1m").start().await;
    let api = rig.serve().await;
    let dispatcher = rig.dispatcher();
    rig.start(Service::recorder()).await;
    let endings = [
        (job([Act::Succeed]), State::Succeeded),
        (job([Act::Fail]).max_attempts(1), State::Dead),
        (job([Act::FailForGood]), State::Dead),
        (job([Act::Hang]).with("timeout", "200ms").max_attempts(1), State::Dead),
        (job([Act::Hang]), State::Cancelled),
    ]
    .map(|(job, state)| (job.keyed(), state));
    let ids = api.submit_all(endings.iter().map(|(job, _)| job)).await;
    rig.started(ids[4], 1).await;
    assert!(api.cancel(ids[4]).await.is_success());

    let cut_short: Vec<_> = (0..500).map(|_| json!(job([Act::Succeed]).keyed()).to_string()).collect();
    let kill_midway = async {
        until("the upload to be under way", async || rig.runs().len() > ids.len()).await;
        rig.kill(dispatcher).await;
    };
    tokio::join!(api.bulk(&cut_short), kill_midway);
    rig.restart(dispatcher).await;
    rig.verify().await;
    rig.restart_node(0).await;

    for ((job, state), id) in endings.iter().zip(ids) {
        let resent = api.insist(job).await;
        assert_eq!((resent.id(), &resent.json()["duplicate"]), (id, &json!(true)));
        assert_eq!(api.job(id).await.state, *state);
    }
    assert!(api.bulk(&cut_short).await.iter().all(|answer| answer.id.is_some()));
    assert_eq!((rig.verify().await.jobs, rig.runs().len()), (505, 505));
}

#[tokio::test]
async fn a_bulk_upload_cut_by_a_broker_restart_can_be_sent_again() {
    const MALFORMED: usize = 17;
    const TOO_LARGE: usize = 5000;
    const REPEATED: usize = 9000;
    let mut rig = Rig::builder().set("limits.body", "64KiB").start().await;
    let api = rig.serve().await;
    let mut rows: Vec<_> = (0..10_000).map(|_| json!(job([Act::Succeed]).keyed()).to_string()).collect();
    rows[MALFORMED - 1] = r#"{"kind": "script", "payload": "#.to_owned();
    rows[TOO_LARGE - 1] = json!(job([Act::Succeed]).sized(70_000).keyed()).to_string();
    rows[REPEATED - 1] = rows[0].clone();

    let restart_midway = async {
        until("the upload to be under way", async || rig.messages("job-inbox").await > 100).await;
        rig.restart_node(0).await;
    };
    let (first, ()) = tokio::join!(api.bulk(&rows), restart_midway);
    assert!(first.iter().map(|answer| answer.line).eq(1..=10_000), "{} answers", first.len());

    // A machine too busy to answer in time is one more reason to send the same rows again.
    let is_final =
        |answers: &Vec<Line>| answers.len() == 10_000 && answers.iter().all(|line| line.status != Some(503));
    rig.ready(rig.dispatcher()).await;
    let second =
        until_some("every row's answer", async || Some(api.bulk(&rows).await).filter(is_final)).await;

    let refused: Vec<_> = second.iter().filter_map(|answer| Some((answer.line, answer.status?))).collect();
    assert_eq!(refused, [(MALFORMED, 400), (TOO_LARGE, 413)]);
    assert_eq!((second[REPEATED - 1].id, second[REPEATED - 1].duplicate), (second[0].id, true));
    for (first, second) in first.iter().zip(&second).filter(|(first, _)| first.id.is_some()) {
        assert_eq!((second.id, second.duplicate), (first.id, true), "line {}", first.line);
    }
    assert_eq!(second.iter().filter_map(|answer| answer.id).collect::<BTreeSet<_>>().len(), 9997);

    rig.start(Service::recorder().set("worker.concurrency", 64)).await;
    assert_eq!((rig.verify().await.jobs, rig.runs().len()), (9997, 9997));
}
