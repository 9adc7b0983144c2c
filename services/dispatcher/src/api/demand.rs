//! How many slots a queue could use, for autoscalers.

use std::time::Duration;

use axum::Json;
use jetjobs_core::model::settings::Policy;

use super::input::Name;
use super::state::{Handles, Shared};
use super::types::{Demand, Problem, Result, schema};

/// Under a rate, the jobs that may start within this time count.
const HORIZON: Duration = Duration::from_secs(1);

/// Say how many slots a queue could use now
///
/// That is the jobs in workers' hands, and those that could start within the pauses and limits of the queue and its tenants.
/// It needs no worker, counts held jobs while a collector answers, and is never 0 while a job of the queue runs.
#[utoipa::path(
    get, path = "/v1/queues/{name}/demand", tag = "queues", operation_id = "getDemand",
    params(schema::NameParam),
    responses((status = 200, description = "The queue need not exist.", body = Demand)),
)]
pub(super) async fn get(api: Shared, Name(name): Name) -> Result<Json<Demand>> {
    let Handles { queues, queries, .. } = &**api.handles()?;
    // With no collector, none of them would be released.
    let held = if queues.get(&name).policy.fair { queries.demand(&name).await.unwrap_or(0) } else { 0 };
    let consumer = queues.consumer(&name);
    let is_clustered = async || Ok::<_, jetjobs_core::Error>(consumer.stream.info().await?.is_clustered());
    let slots = match consumer.info().await? {
        // A server of a cluster that has just taken the consumer on answers with zeros.
        Some(load) if load.cluster.leader.is_empty() && is_clustered().await? => {
            return Err(Problem::unavailable("the queue's consumer has no leader"));
        }
        Some(load) => {
            // The broker may allow less than the queue's own concurrency.
            let free = u64::try_from(load.config.max_ack_pending)
                .map_or(u64::MAX, |most| most.saturating_sub(load.num_ack_pending));
            slots(&queues.get(&name).policy, load.num_ack_pending, (load.num_pending + held).min(free))
        }
        // Its jobs may be running all the same.
        None if queues.contains(&name) => {
            return Err(Problem::unavailable("the queue's consumer is missing"));
        }
        None => 0,
    };
    Ok(Json(Demand { slots }))
}

fn slots(policy: &Policy, in_hand: u64, ready: u64) -> u64 {
    let by_rate =
        policy.rate.map_or(u64::MAX, |rate| HORIZON.div_duration_f64(rate.interval()).ceil() as u64);
    let by_concurrency = policy.concurrency.map_or(u64::MAX, |most| u64::from(most).saturating_sub(in_hand));
    in_hand + if policy.paused { 0 } else { ready.min(by_rate).min(by_concurrency) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_hold_back_the_jobs_that_wait_and_never_those_that_run() {
        let with = |change: fn(&mut Policy)| {
            let mut policy = Policy::default();
            change(&mut policy);
            slots(&policy, 3, 100)
        };
        assert_eq!([with(|_| {}), with(|it| it.paused = true)], [103, 3]);
        assert_eq!([with(|it| it.concurrency = Some(10)), with(|it| it.concurrency = Some(1))], [10, 3]);
        assert_eq!(
            [with(|it| it.rate = "20/s".parse().ok()), with(|it| it.rate = "1/h".parse().ok())],
            [23, 4]
        );
    }
}
