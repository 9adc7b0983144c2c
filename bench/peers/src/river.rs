//! River on Postgres, with the batch size, pool and fetch intervals of its own `riverqueue bench`.

use std::time::Duration;

use anyhow::Result;
use riverqueue::{
    BoxError, Client, Job, JobArgs, QUEUE_DEFAULT, QueueConfig, RunHandle, WorkContext, WorkOutcome, Workers,
    event::{EventKind, EventReceiver, EventRecvError},
    migrate::PostgresMigrator,
    sqlx::{self, PgPool, postgres::PgPoolOptions},
};
use serde::{Deserialize, Serialize};

use crate::measure::{Load, System, Tally, spawn};

const CONNECTIONS: u32 = 50;
const FETCH_COOLDOWN: Duration = Duration::from_millis(2);
const FETCH_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Deserialize, JobArgs, Serialize)]
#[river(kind = "echo")]
struct Echo {
    data: String,
}

async fn echo(context: WorkContext, job: Job<Echo>) -> Result<WorkOutcome, BoxError> {
    context.record_output(&job.args)?;
    Ok(WorkOutcome::Complete)
}

pub struct River {
    pool: PgPool,
    client: Client,
    job: Echo,
    running: Option<RunHandle>,
}

impl System for River {
    const BATCH: usize = 5000;

    async fn connect(url: &str, load: &Load, ended: Tally) -> Result<Self> {
        let pool = PgPoolOptions::new().max_connections(CONNECTIONS).connect(url).await?;
        PostgresMigrator::new(pool.clone()).migrate_up().await?;
        let mut workers = Workers::new();
        workers.add_fn(echo)?;
        let client = Client::builder(pool.clone())
            .workers(workers)
            .fetch_cooldown(FETCH_COOLDOWN)
            .queue(
                QUEUE_DEFAULT,
                QueueConfig::new(load.concurrency).with_fetch_poll_interval(FETCH_POLL_INTERVAL),
            )
            .build()?;
        spawn(tally(client.subscribe(&[EventKind::JobCompleted])?, ended));
        Ok(Self { pool, client, job: Echo::deserialize(&load.payload)?, running: None })
    }

    async fn submit(&self, jobs: usize) -> Result<()> {
        self.client.insert_many(std::iter::repeat_n(self.job.clone(), jobs)).await?;
        Ok(())
    }

    async fn start_working(&mut self) -> Result<()> {
        Ok(self.running.insert(self.client.start()?).wait_ready().await?)
    }

    async fn count_results(&self) -> Result<usize> {
        let query = "SELECT count(*) FROM river_job WHERE state = 'completed' AND metadata ? 'output'";
        Ok(sqlx::query_scalar::<_, i64>(query).fetch_one(&self.pool).await? as usize)
    }
}

/// River sends an event once the job's result is committed.
async fn tally(mut completions: EventReceiver, ended: Tally) -> Result<()> {
    loop {
        let jobs = match completions.recv().await {
            Ok(_) => 1,
            Err(EventRecvError::Lagged(missed)) => missed as usize,
            Err(_) => return Ok(()),
        };
        ended.send_modify(|ended| *ended += jobs);
    }
}
