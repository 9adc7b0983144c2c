//! Fetches the NATS project's official release.

use std::error::Error;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use flate2::read::GzDecoder;
use semver::Version;
use sha2::{Digest, Sha256};

pub(crate) const PINNED: Version = Version::new(2, 15, 1);

const OFFICIAL_URL: &str = "https://github.com/nats-io/nats-server/releases/download";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The archive is under a tenth of this.
const MAX_DOWNLOAD_MIB: usize = 128;

pub(crate) fn base_url() -> String {
    let mirror = env::var("JETJOBS_NATS_RELEASES_URL").ok().filter(|url| !url.is_empty());
    mirror.unwrap_or_else(|| OFFICIAL_URL.to_owned())
}

/// Leaves the verified program in `folder`, and returns its path.
pub(crate) async fn fetch(base_url: &str, folder: &Path) -> Result<PathBuf, String> {
    let release = format!("{}/v{PINNED}", base_url.trim_end_matches('/'));
    let name = archive_name()?;
    let client = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .build()
        .map_err(|error| format!("cannot set up HTTPS: {}", root_cause(&error)))?;

    let sums = download(&client, &format!("{release}/SHA256SUMS")).await?;
    let sums = String::from_utf8_lossy(&sums);
    let expected = listed_sum(&sums, &name).ok_or_else(|| format!("SHA256SUMS does not list {name}"))?;
    let archive = download(&client, &format!("{release}/{name}")).await?;
    let actual = hex::encode(Sha256::digest(&archive));
    if !actual.eq_ignore_ascii_case(expected) {
        return Err(format!("{name} has the checksum {actual}, but SHA256SUMS says {expected}"));
    }

    let program = folder.join("nats-server");
    tokio::task::spawn_blocking(move || unpack(&archive, &program).map(|()| program))
        .await
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| format!("cannot unpack {name}: {error}"))
}

fn archive_name() -> Result<String, String> {
    let platform = match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => "linux-amd64",
        ("linux", "aarch64") => "linux-arm64",
        ("macos", "x86_64") => "darwin-amd64",
        ("macos", "aarch64") => "darwin-arm64",
        (os, arch) => return Err(format!("no archive is known for {os} on {arch}")),
    };
    Ok(format!("nats-server-v{PINNED}-{platform}.tar.gz"))
}

async fn download(client: &reqwest::Client, url: &str) -> Result<Vec<u8>, String> {
    let response = client.get(url).send().await;
    let mut response = response.map_err(|error| format!("cannot reach {url}: {}", root_cause(&error)))?;
    if !response.status().is_success() {
        return Err(format!("{url} answered {}", response.status()));
    }
    let mut body = Vec::new();
    let cut = |error| format!("the download of {url} was cut short: {}", root_cause(&error));
    while let Some(chunk) = response.chunk().await.map_err(cut)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_DOWNLOAD_MIB << 20 {
            return Err(format!("{url} is larger than {MAX_DOWNLOAD_MIB} MiB"));
        }
    }
    Ok(body)
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn listed_sum<'a>(sums: &'a str, name: &str) -> Option<&'a str> {
    sums.lines().find_map(|line| {
        let (sum, file) = line.split_once(' ')?;
        (file.trim().trim_start_matches('*') == name).then_some(sum)
    })
}

/// Copies out the one file wanted, so no path in the archive decides where anything is written.
fn unpack(archive: &[u8], program: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with("nats-server") {
            let mut file = File::options().write(true).create_new(true).mode(0o755).open(program)?;
            return io::copy(&mut entry, &mut file).map(drop);
        }
    }
    Err(io::Error::other("it holds no nats-server"))
}
