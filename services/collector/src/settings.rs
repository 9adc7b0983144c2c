//! Copying the queues and the schedules to the store, and writing back those that the broker loses.
//!
//! An entry that is missing from the bucket may have been deleted or lost. To tell which, each copying leaves
//! a receipt in the bucket. If that is older than our copy of an entry, the bucket has lost something.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use jetjobs_core::Result;
use jetjobs_core::model::settings::QueueRecord;
use jetjobs_core::model::time;
use jetjobs_core::retry::Condition;
use jetjobs_core::topology::{Bucket, Connection, Stored};
use serde_json::Value;

use crate::store::{Setting, Store};

pub const QUEUES: &str = "queue.";
pub const SCHEDULES: &str = "cron.";
const RECEIPT: &str = "copied";
const EVERY: Duration = Duration::from_secs(1);
/// For this long, a deletion is made again if the broker is taken back to before it.
const DELETIONS_LAST: Duration = Duration::from_hours(30 * 24);

pub type QueueRecords = BTreeMap<String, QueueRecord>;

pub struct SettingsCopy {
    bucket: Bucket,
    store: Store,
}

/// What makes the bucket and the store agree on an entry.
#[derive(Debug, PartialEq)]
enum Step {
    Keep(Setting),
    /// An empty value deletes it.
    WriteBack(Bytes),
}

impl SettingsCopy {
    pub fn new(connection: &Connection, store: &Store) -> Self {
        Self { bucket: connection.settings(), store: store.clone() }
    }

    /// Tells `confirm` of the queues whenever the bucket has been checked.
    pub async fn run(&self, confirm: impl Fn(QueueRecords)) {
        let (condition, mut agreed) = (Condition::sound("copying queues and schedules to the store"), None);
        loop {
            let look = async {
                let (bucket, store) = (self.bucket.info().await?, self.store.settings_changed_at().await?);
                let state = Some((bucket.created, bucket.state.last_seq, bucket.state.messages, store));
                if state != agreed {
                    confirm(self.agree().await?);
                }
                Result::<_>::Ok(state)
            };
            agreed = condition.note(look.await).flatten();
            tokio::time::sleep(EVERY).await;
        }
    }

    /// Gives the queues of which the bucket had lost nothing.
    pub async fn agree(&self) -> Result<QueueRecords> {
        loop {
            if let Some(whole) = self.try_to_agree().await? {
                return Ok(whole);
            }
        }
    }

    /// Gives up if someone else writes to the bucket or the store meanwhile.
    async fn try_to_agree(&self) -> Result<Option<QueueRecords>> {
        let stored = self.store.settings().await?;
        let ours = BTreeMap::from_iter(stored.iter().map(|it| (it.name.clone(), it)));
        let theirs = read_all(&self.bucket).await?;
        let copied_at = theirs.get(RECEIPT).map_or(0, Stored::stored_at);
        let (mut kept, mut whole) = (Vec::new(), queue_records(&theirs));
        for name in BTreeSet::from_iter(ours.keys().chain(theirs.keys()).filter(|name| is_copied(name))) {
            let entry = theirs.get(name);
            match step(ours.get(name).copied(), entry.map(setting), copied_at) {
                None => {}
                Some(Step::Keep(setting)) => kept.push(setting),
                Some(Step::WriteBack(value)) => {
                    tracing::warn!("the broker had lost the setting {name}; writing it back");
                    name.strip_prefix(QUEUES).and_then(|queue| whole.remove(queue));
                    if !self.write_back(name, entry.map_or(0, |entry| entry.sequence), value).await? {
                        return Ok(None);
                    }
                }
            }
        }
        if kept.is_empty() && stored.iter().all(|setting| setting.written_at <= copied_at) {
            return Ok(Some(whole));
        }
        Ok(self.keep(&kept, &stored).await?.then_some(whole))
    }

    /// Keeps `settings` and leaves a receipt, if the store still has what was `seen` in it.
    async fn keep(&self, settings: &[Setting], seen: &[Setting]) -> Result<bool> {
        let deleted = settings.iter().filter(|setting| setting.value.is_empty());
        let schedules = Vec::from_iter(deleted.filter_map(|it| it.name.strip_prefix(SCHEDULES)));
        self.store.forget_tick_outcomes(&schedules).await?;
        // Within the turn to write, or the receipt would vouch for what a restore has yet to commit.
        let mut transaction = self.store.begin_removal().await?;
        if transaction.settings().await? != seen {
            return Ok(false);
        }
        self.bucket.put(RECEIPT, Bytes::from_static(b"true")).await?;
        transaction.keep_settings(settings).await?;
        transaction.forget_deleted_settings(time::now() - time::after(0, DELETIONS_LAST)).await?;
        transaction.commit().await?;
        Ok(true)
    }

    async fn write_back(&self, name: &str, revision: u64, value: Bytes) -> Result<bool> {
        if value.is_empty() {
            return Ok(self.bucket.delete(name, revision).await?);
        }
        Ok(self.bucket.swap(name, revision, value).await?.is_some())
    }
}

pub fn is_copied(name: &str) -> bool {
    name.starts_with(QUEUES) || name.starts_with(SCHEDULES)
}

/// Every entry of the bucket, by name.
pub async fn read_all(bucket: &Bucket) -> Result<BTreeMap<String, Stored>> {
    let (mut entries, mut revision) = (BTreeMap::new(), 0);
    loop {
        let page = bucket.scan(">", revision + 1).await?;
        let Some(last) = page.last() else { return Ok(entries) };
        revision = last.sequence;
        entries.extend(page.into_iter().map(|entry| (entry.subject.clone(), entry)));
    }
}

fn queue_records(entries: &BTreeMap<String, Stored>) -> QueueRecords {
    let record = |entry: &Stored| {
        Some((entry.subject.strip_prefix(QUEUES)?.to_owned(), serde_json::from_slice(&entry.payload).ok()?))
    };
    entries.values().filter_map(record).collect()
}

fn setting(entry: &Stored) -> Setting {
    Setting { name: entry.subject.clone(), value: entry.payload.clone(), written_at: entry.stored_at() }
}

fn step(ours: Option<&Setting>, theirs: Option<Setting>, copied_at: i64) -> Option<Step> {
    let Some(ours) = ours else { return theirs.map(Step::Keep) };
    let may_be_lost = ours.written_at > copied_at;
    let Some(theirs) = theirs else {
        let deleted = Setting { value: Bytes::new(), ..ours.clone() };
        let step = if may_be_lost { Step::WriteBack(ours.value.clone()) } else { Step::Keep(deleted) };
        return Some(step).filter(|_| !ours.value.is_empty());
    };
    let is_newer = theirs.written_at > ours.written_at;
    let wanted = match made_whole(ours, &theirs, is_newer) {
        _ if !may_be_lost || theirs.written_at == ours.written_at => theirs.value.clone(),
        Some(queue) => queue,
        None if is_newer => theirs.value.clone(),
        None => ours.value.clone(),
    };
    if wanted == theirs.value {
        is_newer.then_some(Step::Keep(theirs))
    } else {
        Some(Step::WriteBack(wanted))
    }
}

/// Their record of a queue, with what it lacks of ours. Any program makes a missing record anew, and blank.
///
/// What is configured comes from the dispatchers' files, so unless it is blank it is theirs to put right.
fn made_whole(ours: &Setting, theirs: &Setting, theirs_win: bool) -> Option<Bytes> {
    let parse = |it: &Setting| {
        serde_json::from_slice::<Value>(&it.value).ok().filter(|_| it.name.starts_with(QUEUES))
    };
    let (ours, found) = (parse(ours)?, parse(theirs)?);
    let set = |half: &Value| {
        Some(Vec::from_iter(half.as_object()?.clone().into_iter().filter(|(_, value)| !value.is_null())))
    };
    let mut live = ours.get("live")?.as_object()?.clone();
    live.extend(set(found.get("live")?)?.into_iter().filter(|_| theirs_win));
    let mut record = found.clone();
    record["live"] = live.into();
    if set(&found["configured"]).is_some_and(|set| set.is_empty()) {
        record["configured"] = ours["configured"].clone();
    }
    Some(if record == found { theirs.value.clone() } else { record.to_string().into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(written_at: i64, name: &str, value: &'static str) -> Setting {
        Setting { name: name.into(), value: value.into(), written_at }
    }

    #[test]
    fn a_missing_entry_was_deleted_unless_the_receipt_is_missing_too() {
        let ours = at(5, "cron.a", "{}");
        assert_eq!(step(Some(&ours), None, 6), Some(Step::Keep(at(5, "cron.a", ""))));
        assert_eq!(step(Some(&ours), None, 0), Some(Step::WriteBack("{}".into())));
        assert_eq!(step(Some(&at(5, "cron.a", "")), None, 0), None);
    }

    #[test]
    fn a_bucket_that_went_back_gets_the_later_change_again() {
        let old = || Some(at(2, "cron.a", "1"));
        assert_eq!(step(Some(&at(5, "cron.a", "2")), old(), 3), Some(Step::WriteBack("2".into())));
        assert_eq!(step(Some(&at(5, "cron.a", "")), old(), 3), Some(Step::WriteBack("".into())));
    }

    #[test]
    fn a_queue_that_was_made_anew_keeps_its_live_settings_and_one_that_was_changed_does_not() {
        let ours = at(5, "queue.a", r#"{"configured":1,"live":{"paused":true,"rate":"1/s"}}"#);
        let theirs = at(9, "queue.a", r#"{"configured":2,"live":{"paused":null,"rate":"2/s"}}"#);
        let merged = r#"{"configured":2,"live":{"paused":true,"rate":"2/s"}}"#;
        assert_eq!(step(Some(&ours), Some(theirs.clone()), 0), Some(Step::WriteBack(merged.into())));
        assert_eq!(step(Some(&ours), Some(theirs.clone()), 6), Some(Step::Keep(theirs)));
    }

    #[test]
    fn a_blank_queue_gets_back_what_was_configured() {
        let whole = r#"{"configured":{"fair":true},"live":{}}"#;
        let blank = at(9, "queue.a", r#"{"configured":{},"live":{}}"#);
        assert_eq!(step(Some(&at(5, "queue.a", whole)), Some(blank), 0), Some(Step::WriteBack(whole.into())));
    }
}
