//! Schedules on a live pipeline. The rules for clock changes are tested beside the timetable.

use jetjobs_tests::*;
use jiff::Timestamp;
use reqwest::Method;

async fn put(api: &Api, schedule: Value) {
    let reply = api.send(Method::PUT, "/v1/schedules/beat", schedule).await;
    assert!(reply.is_success(), "{reply:?}");
}

/// The tick of each job that the schedule has made, in seconds, and when the job was made.
async fn ticks(api: &Api) -> Vec<(i64, i64)> {
    let mut ticks = Vec::new();
    api.each_job(|job| {
        let tick: Timestamp = job.key.unwrap().strip_prefix("cron:beat:").unwrap().parse().unwrap();
        assert!(job.created_at >= tick, "a tick came early");
        ticks.push((tick.as_second(), job.created_at.as_second()));
    })
    .await;
    ticks.sort_unstable();
    ticks
}

async fn more_ticks(api: &Api, more: usize) {
    let wanted = ticks(api).await.len() + more;
    until("more ticks", async || ticks(api).await.len() >= wanted).await;
}

#[tokio::test]
async fn three_dispatchers_make_one_job_a_tick_whatever_becomes_of_them() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let others = [rig.start(Service::dispatcher()).await, rig.start(Service::dispatcher()).await];
    put(&api, json!({"cron": "@every 1s", "job": {"kind": "echo"}})).await;
    more_ticks(&api, 3).await;

    for other in others {
        rig.kill(other).await;
    }
    rig.stream("job-schedule").await.purge("jobs.schedule.cron.>").await.unwrap();
    more_ticks(&api, 2).await;
    rig.restart_node(0).await;
    more_ticks(&api, 2).await;

    let ticks = ticks(&api).await;
    assert!(ticks.windows(2).all(|pair| pair[0].0 < pair[1].0), "a tick made two jobs: {ticks:?}");
    assert_eq!(api.send(Method::DELETE, "/v1/schedules/beat", json!({})).await.status, 204);
    until("the alarms to go", async || rig.messages("job-schedule").await == 0).await;
}

#[tokio::test]
async fn ticks_missed_in_an_outage_are_not_made_up() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    put(&api, json!({"cron": "@every 1s", "job": {"kind": "echo"}})).await;
    more_ticks(&api, 1).await;

    rig.stop(rig.dispatcher()).await;
    let down_at = Timestamp::now().as_second();
    until("four ticks to pass", async || Timestamp::now().as_second() > down_at + 4).await;
    let up_at = Timestamp::now().as_second();
    rig.restart(rig.dispatcher()).await;
    more_ticks(&api, 2).await;

    let late = ticks(&api).await.into_iter().filter(|(tick, made_at)| *tick < up_at && *made_at >= up_at);
    assert_eq!(late.count(), 1);
}

#[tokio::test]
async fn a_schedule_can_skip_ticks_while_its_last_job_has_not_ended() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    put(&api, json!({"cron": "@every 1s", "job": {"kind": "echo"}, "overlap": "skip"})).await;

    until("two skipped ticks", async || rig.log(rig.dispatcher()).matches("skipping a tick").count() >= 2)
        .await;
    assert_eq!(ticks(&api).await.len(), 1);
    rig.start(Service::worker()).await;
    more_ticks(&api, 2).await;
}
