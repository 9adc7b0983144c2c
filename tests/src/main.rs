//! The chaos run; or, when the first argument names a service, that service as the harness runs it.

use std::process::{self, ExitCode};
use std::{env, io, thread};

use jetjobs_runtime::Config;
use jetjobs_tests::{chaos, recorder};
use tokio_util::sync::CancellationToken;

fn main() -> ExitCode {
    match env::args().nth(1).as_deref() {
        Some("dispatcher") => serve("jetjobs-dispatcher", jetjobs_dispatcher::run),
        Some("collector") => serve("jetjobs-collector", jetjobs_collector::run),
        Some("worker") => serve("jetjobs-worker", jetjobs_worker::run),
        Some("recorder") => serve("jetjobs-recorder", recorder::run),
        _ => chaos::main(),
    }
}

fn serve<F>(name: &'static str, run: fn(Config, CancellationToken) -> F) -> ExitCode
where
    F: Future<Output = anyhow::Result<()>>,
{
    // The harness holds the other end, which closes however the harness dies.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1)
    });
    jetjobs_runtime::main_with_args(name, env::args_os().skip(1), run)
}
