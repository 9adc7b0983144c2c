use std::env;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use jetjobs_local_nats::{Binary, Server};
use jetjobs_test_nats::Freeze;
use nix::unistd::{Pid, getpgid, getpgrp};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::{PATIENCE, child_process, is_child_process, store_one};

/// A zombie counts as dead: not every container's first process reaps orphans.
async fn is_alive(pid: u32) -> bool {
    if let Ok(stat) = std::fs::read_to_string(format!("/proc/{pid}/stat")) {
        return !stat.contains(") Z ");
    }
    Command::new("/bin/sh").args(["-c", &format!("kill -0 {pid}")]).output().await.unwrap().status.success()
}

#[tokio::test]
async fn dropping_ends_the_process_group_and_removes_the_scratch_folder() {
    let server = Server::start().await.unwrap();
    let pid = server.pid().unwrap();
    let group = getpgid(Some(Pid::from_raw(pid.cast_signed()))).unwrap();
    assert_ne!(group, getpgrp(), "Ctrl-C would reach the server");
    let log = server.log();
    let store = Path::new(
        log.lines().find(|line| line.contains("Store Directory")).unwrap().split('"').nth(1).unwrap(),
    );
    assert!(store.exists());

    server.freeze();
    drop(server);
    assert!(!is_alive(pid).await);
    assert!(!is_alive(group.as_raw().cast_unsigned()).await);
    assert!(!store.parent().unwrap().exists());
}

#[test]
fn a_server_outlives_the_thread_and_runtime_that_started_it() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let server = std::thread::spawn(move || runtime().block_on(Server::start())).join().unwrap().unwrap();
    runtime().block_on(store_one(&server.url(), 1));
}

#[tokio::test]
async fn a_server_dies_with_a_killed_parent_frozen_or_not() {
    Binary::find().await.unwrap();
    for state in ["running", "frozen"] {
        let scratch = tempfile::tempdir().unwrap();
        let mut parent = child_process("lifetime::parent");
        parent.env("STATE", state).env("DATA", scratch.path()).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut parent = parent.stdout(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(parent.stderr.take().unwrap()).lines().next_line().await.unwrap();
        let pid = line.unwrap().parse().unwrap();
        assert!(is_alive(pid).await);

        parent.kill().await.unwrap();
        let died = async {
            while is_alive(pid).await {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(PATIENCE, died).await.expect(state);
    }
}

#[tokio::test]
#[ignore = "a child process of other tests"]
async fn parent() {
    if is_child_process() {
        let server = Server::builder().data_dir(env::var("DATA").unwrap()).start().await.unwrap();
        if env::var("STATE").unwrap() == "frozen" {
            server.freeze();
        }
        eprintln!("{}", server.pid().unwrap());
        tokio::io::stdin().read_to_end(&mut Vec::new()).await.unwrap();
    }
}
