//! Each search runs in a child process whose PATH, cache and release site belong to the test.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flate2::Compression;
use flate2::write::GzEncoder;
use jetjobs_local_nats::{Binary, Port};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::{child_process, is_child_process};

#[tokio::test]
#[ignore = "a child process of other tests"]
async fn search() {
    if is_child_process() {
        let found =
            if std::env::var_os("LOCATE").is_some() { Binary::locate().await } else { Binary::find().await };
        match found {
            Ok(binary) => eprintln!("found {} from {}", binary.version, binary.source),
            Err(error) => eprintln!("{error}"),
        }
    }
}

struct Machine {
    home: TempDir,
    site: Port,
}

#[derive(Clone, Copy, PartialEq)]
enum Site {
    Good,
    WrongSum,
    CutDownload,
    TooOld,
}

impl Machine {
    fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap(), site: Port::reserve().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn install(&self, folder: &str, version: &str) -> String {
        let program = self.path(folder).join("nats-server");
        fs::create_dir_all(self.path(folder)).unwrap();
        fs::write(&program, stand_in(version)).unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        program.display().to_string()
    }

    async fn search(&self, variables: &[(&str, &str)]) -> String {
        let output = child_process("finding::search")
            .env_remove("NATS_SERVER_BIN")
            .env("PATH", std::env::join_paths([self.path("first"), self.path("second")]).unwrap())
            .env("JETJOBS_CACHE_DIR", self.path("cache"))
            .env("JETJOBS_NATS_RELEASES_URL", format!("http://me:sesame@{}", self.site.address()))
            .env("NO_PROXY", "127.0.0.1")
            .envs(variables.iter().copied())
            .output();
        String::from_utf8(output.await.unwrap().stderr).unwrap()
    }

    /// Serves a release, and counts the downloads of its archive.
    async fn serve(&self, site: Site) -> Arc<AtomicUsize> {
        let archive = archive(if site == Site::TooOld { "2.10.0" } else { "2.15.1" });
        let sum = hex::encode(Sha256::digest(if site == Site::WrongSum { &archive[1..] } else { &archive }));
        let sums = ["darwin-amd64", "darwin-arm64", "linux-amd64", "linux-arm64"]
            .map(|platform| format!("{sum}  nats-server-v2.15.1-{platform}.tar.gz\n"))
            .concat();
        let listener = TcpListener::bind(self.site.address()).await.unwrap();
        let downloads = Arc::new(AtomicUsize::new(0));
        let counter = downloads.clone();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let mut lines = BufReader::new(&mut socket).lines();
                let request = lines.next_line().await.unwrap().unwrap();
                while lines.next_line().await.unwrap().is_some_and(|header| !header.is_empty()) {}
                let (body, withheld) = if request.starts_with("GET /v2.15.1/SHA256SUMS ") {
                    (sums.as_bytes(), 0)
                } else {
                    assert!(request.starts_with("GET /v2.15.1/nats-server-v2.15.1-"), "{request}");
                    counter.fetch_add(1, Ordering::SeqCst);
                    (&archive[..], if site == Site::CutDownload { 20 } else { 0 })
                };
                let head =
                    format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                socket.write_all(&[head.as_bytes(), &body[..body.len() - withheld]].concat()).await.unwrap();
            }
        });
        downloads
    }
}

fn stand_in(version: &str) -> String {
    format!("#!/bin/sh\necho 'nats-server: v{version}'\n")
}

fn archive(version: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in [("LICENSE", "Apache".to_owned()), ("nats-server", stand_in(version))] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, format!("nats-server-v2.15.1/{name}"), text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[track_caller]
fn assert_says(output: &str, expected: &str) {
    assert!(output.contains(expected), "no {expected:?} in:\n{output}");
}

#[tokio::test]
async fn the_override_beats_a_new_enough_path_which_beats_the_cache() {
    let machine = Machine::new();
    let old = machine.install("first", "2.12.4");
    machine.install("cache", "2.14.0");
    assert_says(&machine.search(&[]).await, "found 2.14.0 from the cache");
    machine.install("second", "2.12.5");
    assert_says(&machine.search(&[]).await, "found 2.12.5 from the PATH");
    assert_says(&machine.search(&[("NATS_SERVER_BIN", &old)]).await, "found 2.12.4 from NATS_SERVER_BIN");
}

#[tokio::test]
async fn a_broken_override_is_an_error_even_with_a_good_server_at_hand() {
    let machine = Machine::new();
    machine.install("first", "2.15.1");
    for (named, reason) in [
        ("/no/such", "does not exist"),
        ("/", "cannot be run"),
        ("/bin/echo", "is not a working nats-server"),
    ] {
        let output = machine.search(&[("NATS_SERVER_BIN", named)]).await;
        assert_says(&output, &format!("NATS_SERVER_BIN is set, but {named} {reason}"));
    }
}

#[tokio::test]
async fn parallel_processes_share_one_fetch_that_replaces_a_damaged_copy() {
    let machine = Machine::new();
    machine.install("cache", "damaged");
    let downloads = machine.serve(Site::Good).await;
    assert_says(&machine.search(&[("LOCATE", "1")]).await, "jetjobs broker install");
    assert_eq!(downloads.load(Ordering::SeqCst), 0);

    let outputs: [String; 3] =
        tokio::join!(machine.search(&[]), machine.search(&[]), machine.search(&[])).into();
    let output = outputs.concat();
    assert_says(&output, "fetching the official release");
    assert_says(&output, "found 2.15.1 from the official release");
    assert_eq!(output.matches("found 2.15.1 from the cache").count(), 2, "{output}");
    assert_eq!(downloads.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn a_bad_download_installs_nothing() {
    for (site, reason) in [
        (Site::WrongSum, "but SHA256SUMS says"),
        (Site::CutDownload, "was cut short"),
        (Site::TooOld, "is version 2.10.0, older than 2.12.5"),
    ] {
        let machine = Machine::new();
        machine.serve(site).await;
        assert_says(&machine.search(&[]).await, reason);
        let left: Vec<_> =
            fs::read_dir(machine.path("cache")).unwrap().map(|e| e.unwrap().file_name()).collect();
        assert_eq!(left, ["nats-server.lock"]);
    }
}

#[tokio::test]
async fn when_every_route_fails_the_error_lists_them_and_the_remedy() {
    let machine = Machine::new();
    machine.install("first", "2.9.10");
    let output = machine.search(&[]).await;
    for expected in [
        "NATS_SERVER_BIN: not set",
        "is version 2.9.10, older than 2.12.5",
        "cache/nats-server does not exist",
        "official release 2.15.1: cannot reach",
        "Debian sid: cannot run apt-get",
        "To install it by hand",
    ] {
        assert_says(&output, expected);
    }
    assert!(!output.contains("sesame"), "{output}");
}
