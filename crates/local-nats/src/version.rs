use std::fmt;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// A nats-server version, without any pre-release suffix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The 2 of 2.12.5.
    pub major: u32,
    /// The 12 of 2.12.5.
    pub minor: u32,
    /// The 5 of 2.12.5.
    pub patch: u32,
}

impl Version {
    /// The oldest server that the pipeline runs on.
    pub const MINIMUM: Self = Self::new(2, 12, 5);

    pub(crate) const ANY: Self = Self::new(0, 0, 0);

    /// The version `major.minor.patch`.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// Runs the program to ask it, which also proves that it runs on this machine.
    pub(crate) async fn of(program: &Path) -> Result<Self, String> {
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
        Self::parse(&printed).ok_or_else(|| {
            let first_line = printed.lines().next().unwrap_or_default();
            format!("is not a working nats-server: --version printed {first_line:?}")
        })
    }

    fn parse(printed: &str) -> Option<Self> {
        let version = printed.lines().find_map(|line| line.strip_prefix("nats-server: v"))?;
        let mut numbers = version.trim().split(['.', '-', '+']).map(|number| number.parse().ok());
        Some(Self::new(numbers.next()??, numbers.next()??, numbers.next()??))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_and_compared_as_numbers() {
        assert_eq!(Version::parse("nats-server: v2.14.0-RC.1\n"), Some(Version::new(2, 14, 0)));
        assert!(Version::parse("nats-server: v2.9.10\n").unwrap() < Version::MINIMUM);
        assert_eq!(Version::parse("nats-server: v2.12"), None);
        assert_eq!(Version::parse("Python 3.11.2"), None);
    }
}
