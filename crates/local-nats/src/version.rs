use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use semver::Version;
use tokio::process::Command;
use tokio::time;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// The oldest server that the pipeline runs on.
pub(crate) const MINIMUM: Version = Version::new(2, 12, 5);
pub(crate) const ANY: Version = Version::new(0, 0, 0);

/// Runs the program to ask it, which also proves that it runs on this machine.
pub(crate) async fn of(program: &Path) -> Result<Version, String> {
    let mut command = Command::new(program);
    command.arg("--version").stdin(Stdio::null()).kill_on_drop(true);
    let ask = async {
        loop {
            match command.output().await {
                // A child forked while we wrote the file holds it open until that child execs.
                Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                    time::sleep(Duration::from_millis(10)).await;
                }
                other => break other,
            }
        }
    };
    let output = time::timeout(ANSWER_TIMEOUT, ask)
        .await
        .map_err(|_| format!("does not answer --version within {ANSWER_TIMEOUT:?}"))?
        .map_err(|error| format!("cannot be run: {error}"))?;
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    parse(&printed).ok_or_else(|| {
        let first_line = printed.lines().next().unwrap_or_default();
        format!("is not a working nats-server: --version printed {first_line:?}")
    })
}

/// A pre-release counts as its release.
fn parse(printed: &str) -> Option<Version> {
    let version = printed.lines().find_map(|line| line.strip_prefix("nats-server: v"))?;
    version.trim().split(['-', '+']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_and_compared_as_numbers() {
        assert_eq!(parse("nats-server: v2.14.0-RC.1\n"), Some(Version::new(2, 14, 0)));
        assert!(parse("nats-server: v2.9.10\n").unwrap() < MINIMUM);
        assert_eq!(parse("nats-server: v2.12"), None);
        assert_eq!(parse("Python 3.11.2"), None);
    }
}
