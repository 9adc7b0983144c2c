//! Fetches Debian's signed package through the machine's own mirror.
//!
//! apt does the download and checks the signatures, with all of its state in a private folder:
//! this needs no root and leaves the system's lists and packages alone.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use tokio::process::Command;

const KEYRINGS: [&str; 2] =
    ["/usr/share/keyrings/debian-archive-keyring.gpg", "/usr/share/keyrings/debian-archive-keyring.pgp"];
const COMMAND_TIMEOUT: Duration = Duration::from_secs(600);

/// Leaves the program somewhere under `folder`, and returns its path.
pub(crate) async fn fetch(suite: &str, folder: &Path) -> Result<PathBuf, String> {
    // Without release information this lists the sources even before the first `apt-get update`.
    let list = ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"];
    let sources = run(Command::new("apt-get").args(list)).await?;
    let keyring = KEYRINGS.into_iter().find(|keyring| Path::new(keyring).exists());
    let keyring = keyring.ok_or("Debian's signing keys (debian-archive-keyring) are not installed")?;

    let mut failures = Vec::new();
    for (index, mirror) in mirrors(&sources).into_iter().enumerate() {
        let source = format!("deb [signed-by={keyring} target=Packages] {mirror} {suite} main\n");
        match fetch_from(&source, &folder.join(format!("{suite}-{index}"))).await {
            Ok(program) => return Ok(program),
            Err(reason) => failures.push(format!("{mirror}: {reason}")),
        }
    }
    Err(if failures.is_empty() { "apt has no Debian mirror".to_owned() } else { failures.join("; ") })
}

/// The sources that may be Debian's archive, likeliest first. A mirror can have any address, so a
/// source for one of Debian's suites counts too; a wrong guess fails the signature check.
fn mirrors(sources: &str) -> Vec<&str> {
    const SUITES: [&str; 10] = [
        "bullseye",
        "bookworm",
        "trixie",
        "forky",
        "duke",
        "sid",
        "oldstable",
        "stable",
        "testing",
        "unstable",
    ];
    let mut ranked: Vec<(u8, &str)> = sources
        .lines()
        .filter_map(|line| {
            let [uri, suite, "main"] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            match (uri.ends_with("/debian/"), SUITES.contains(&suite)) {
                (true, true) => Some((0, uri)),
                (false, true) if uri.contains("debian") => Some((1, uri)),
                (true, false) => Some((2, uri)),
                (false, true) => Some((3, uri)),
                (false, false) => None,
            }
        })
        .collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    let mut distinct = Vec::new();
    for (_, uri) in ranked {
        if !distinct.contains(&uri) {
            distinct.push(uri);
        }
    }
    distinct
}

async fn fetch_from(source: &str, work: &Path) -> Result<PathBuf, String> {
    let unwritable = |error| format!("cannot use {}: {error}", work.display());
    prepare(source, work).map_err(unwritable)?;
    for action in [&["update"][..], &["download", "nats-server"]] {
        run(Command::new("apt-get").args(["-qq", "-c", "apt.conf"]).args(action).current_dir(work)).await?;
    }
    let package = fs::read_dir(work)
        .map_err(unwritable)?
        .filter_map(|entry| Some(entry.ok()?.path()))
        .find(|path| path.extension().is_some_and(|extension| extension == "deb"))
        .ok_or("apt-get downloaded no package")?;
    run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(work.join("root"))).await?;
    ["root/usr/sbin/nats-server", "root/usr/bin/nats-server"]
        .into_iter()
        .map(|program| work.join(program))
        .find(|program| program.is_file() && !program.is_symlink())
        .ok_or_else(|| "the package holds no nats-server".to_owned())
}

/// The machine's proxy and login settings still apply. Its hooks, which write to the system, and
/// its pins, which may forbid the suite, do not.
fn prepare(source: &str, work: &Path) -> io::Result<()> {
    for folder in ["lists/partial", "cache/archives/partial", "empty"] {
        fs::create_dir_all(work.join(folder))?;
    }
    fs::write(work.join("sources.list"), source)?;
    let dir = work.display();
    let settings = format!(
        r#"#clear APT::Update;
#clear APT::Default-Release;
APT::Update::Error-Mode "any";
APT::Sandbox::User "root";
Acquire::Retries "1";
Dir::Cache "{dir}/cache";
Dir::Etc::preferences "/dev/null";
Dir::Etc::preferencesparts "{dir}/empty";
Dir::Etc::sourcelist "{dir}/sources.list";
Dir::Etc::sourceparts "{dir}/empty";
Dir::State::lists "{dir}/lists";
Dir::State::status "/dev/null";
"#
    );
    fs::write(work.join("apt.conf"), settings)
}

async fn run(command: &mut Command) -> Result<String, String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(COMMAND_TIMEOUT, output)
        .await
        .map_err(|_| format!("{program} did not finish within {COMMAND_TIMEOUT:?}"))?
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(format!("{program} failed: {}", complaint.lines().take(3).collect::<Vec<_>>().join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_are_recognised_at_any_address_and_tried_likeliest_first() {
        let sources = "\
            https://vendor.test/apt/ stable main\n\
            https://vendor.test/node/ nodistro main\n\
            https://vendor.test/linux/debian/ bookworm stable\n\
            http://mirror.test/debian-security/ bookworm-security main\n\
            mirror+file:/etc/apt/mirrors/debian.list/ trixie main\n\
            http://mirror.test/debian/ bookworm main\n\
            http://mirror.test/debian/ bookworm-updates main\n";
        assert_eq!(
            mirrors(sources),
            [
                "http://mirror.test/debian/",
                "mirror+file:/etc/apt/mirrors/debian.list/",
                "https://vendor.test/apt/"
            ]
        );
        assert!(mirrors("http://mirror.test/ubuntu/ noble main\n").is_empty());
    }
}
