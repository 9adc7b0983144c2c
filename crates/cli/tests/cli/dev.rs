use std::fs;
use std::net::TcpListener;

use crate::rig::{Dev, eventually, feed, jetjobs};

#[test]
fn stopping_finishes_running_jobs_and_a_restart_finds_them() {
    let mut dev = Dev::start("");
    let id = dev.ok(r#"submit sleep {"for":"2s"}"#).out().to_owned();
    eventually(|| dev.ok(&format!("job get {id} --json")).json()["state"] != "queued");
    dev.stop();
    dev.start_again();
    let job = dev.ok(&format!("job get {id} --wait --json")).json();
    assert_eq!(job["attempts"].as_array().unwrap().len(), 1, "{job}");
}

#[test]
fn data_and_ports_that_are_in_use_are_refused() {
    let dev = Dev::start("");
    dev.run(&["dev"]).exits(1).says("another `jetjobs dev` is using .jetjobs");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let other = |listen: &str, nats: &str| {
        dev.run(&["dev", "--data", "other", "--listen", listen, "--nats-port", nats])
    };
    other(&address.to_string(), "0").exits(1).says(&format!("{address} is in use")).says("--listen");
    other("127.0.0.1:0", &address.port().to_string()).exits(1).says("is in use").says("--nats-port");
    dev.ok("submit echo --wait");
}

#[test]
fn a_wrong_configuration_is_a_wrong_call() {
    feed(jetjobs(&["dev"]).env("JETJOBS_WORKER__CONCURENCY", "2"), "").exits(2).says("concurrency");
}

#[test]
fn a_token_comes_from_a_flag_a_file_or_the_environment() {
    let dev = Dev::start("[auth]\nadmin = [\"right\"]");
    dev.run(&["status"]).exits(2).says("JETJOBS_TOKEN");
    feed(dev.command(&["status"]).env("JETJOBS_TOKEN", "right"), "").exits(0);
    dev.ok("--token right status");
    fs::write(dev.folder.path().join("token"), "right\r\n").unwrap();
    feed(dev.command(&["status", "--token-file", "token"]).env("JETJOBS_TOKEN", "wrong"), "").exits(0);
}
