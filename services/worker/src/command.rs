//! Command handlers: one process per job.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jetjobs::{Body, Context, JobError};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Take};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::output;
use crate::process::{Launcher, PIPE_PATIENCE, describe};

/// `EX_DATAERR` of sysexits.h.
const FAILS_FOR_GOOD: i32 = 65;
/// From SIGTERM to SIGKILL. The SDK drops a stopped handler after a second.
const TERMINATION_GRACE: Duration = Duration::from_millis(800);

pub(crate) async fn run(launcher: Arc<Launcher>, payload: Body, cx: Context) -> Result<Body, JobError> {
    let mut command = launcher.command();
    tell_about_job(&mut command, &payload, &cx);
    let (mut group, stdin, stdout) = launcher.spawn(command)?;
    let mut feeding = pin!(feed(stdin, &payload).fuse());
    let mut printed = Printed { stdout: stdout.take(cx.max_result_bytes() + 1), bytes: Vec::new() };
    let mut is_reading = true;

    let status = loop {
        tokio::select! {
            status = group.wait() => break status?,
            () = &mut feeding => {}
            read = printed.read_to_end(), if is_reading => {
                read?;
                is_reading = false;
            }
            () = cx.stopped() => {
                group.terminate();
                // The output closes when the descendants too have tidied up.
                let tidied_up = async { tokio::join!(group.wait(), printed.read_to_end()) };
                let _ = timeout(TERMINATION_GRACE, tidied_up).await;
                return Err(JobError::retry("stopped"));
            }
        }
    };

    if !status.success() {
        let error = group.last_words(&describe(status)).await;
        let is_final = status.code() == Some(FAILS_FOR_GOOD);
        return Err(if is_final { JobError::permanent(error) } else { JobError::retry(error) });
    }
    group.kill();
    timeout(PIPE_PATIENCE, printed.read_to_end()).await.unwrap_or(Ok(()))?;
    output::to_result(printed.bytes, output::BINARY)
}

fn tell_about_job(command: &mut Command, payload: &Body, cx: &Context) {
    command
        .env("JETJOBS_JOB_ID", cx.id().to_string())
        .env("JETJOBS_ATTEMPT", cx.attempt().to_string())
        .env("JETJOBS_KIND", cx.kind())
        .env("JETJOBS_QUEUE", cx.queue())
        .env("JETJOBS_CONTENT_TYPE", payload.content_type())
        .env("TRACEPARENT", cx.traceparent().unwrap_or_else(|| unsampled_traceparent(cx.id().as_u128())))
        .envs(cx.tracestate().map(|tracestate| ("TRACESTATE", tracestate)));
}

/// For a job without a trace, so that a program can rely on the variable. Neither id may be zero.
fn unsampled_traceparent(job: u128) -> String {
    format!("00-{:032x}-{:016x}-00", job.max(1), (job as u64).max(1))
}

async fn feed(mut stdin: ChildStdin, payload: &Body) {
    // A program need not read its input.
    let _ = stdin.write_all(payload.bytes()).await;
}

/// Standard output, up to one byte more than a result may have.
struct Printed {
    stdout: Take<ChildStdout>,
    bytes: Vec<u8>,
}

impl Printed {
    /// Loses nothing if it is interrupted.
    async fn read_to_end(&mut self) -> Result<(), JobError> {
        while self.stdout.read_buf(&mut self.bytes).await? > 0 {}
        match self.stdout.limit() {
            0 => Err(output::too_large("standard output", self.bytes.len() as u64 - 1)),
            _ => Ok(()),
        }
    }
}
