//! Steps and signals, from the terminal.

use crate::rig::eventually;
use crate::stores::{Store, on_both_stores};

on_both_stores!(a_suspended_job_goes_on_from_a_backup);

const CONFIG: &str = include_str!("../../../../tests/e2e/upgrades/order.toml");

fn a_suspended_job_goes_on_from_a_backup(store: Store) {
    let dev = store.start(CONFIG);
    let id = dev.ok("submit order").out().to_owned();
    dev.wait_for(1, "waiting");
    dev.ok(&format!("job signal {id} early 17 --key k")).prints("has been sent");
    dev.ok(&format!("job signal {id} early 17 --key k")).prints("had already been sent");
    dev.run(&["job", "signal", &id, "early", "yes"]).exits(2);
    dev.run(&["job", "signal", &id, "..", "1"]).exits(2);
    let page = dev
        .ok(&format!("job get {id}"))
        .prints(r#"the signal "go""#)
        .prints("paid")
        .prints("UNREAD SIGNAL")
        .prints("RESTED");
    assert!(!page.out().contains('\u{9b}'));
    dev.with_config(&["backup", "jobs.backup"]).exits(0);

    // It may have had its signal since, and must not take its timeout for the truth.
    let (doubted, restored, backup) =
        (store.start(CONFIG), store.start(CONFIG), dev.folder.path().join("jobs.backup"));
    doubted.with_config(&["restore", backup.to_str().unwrap()]).exits(0).prints("dlq replay --reason lost");
    restored.with_config(&["restore", backup.to_str().unwrap(), "--resume"]).exits(0);
    eventually(|| restored.count("waiting") == 1);
    restored.ok(&format!("job signal {id} go"));
    assert_eq!(restored.ok(&format!("job get {id} --wait --json")).json()["result"]["result"], 17);
    assert!(!restored.folder.path().join("charged").exists());
    assert_eq!(restored.ok(&format!("job steps {id} --json")).json()["steps"].as_array().unwrap().len(), 3);
}
