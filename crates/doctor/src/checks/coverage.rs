//! Work that no consumer will ever be offered.

use jetjobs_jetstream::info::{ConsumerInfo, Retention, StreamInfo};

use crate::finding::Examined;
use crate::{Code, Domain, Finding, Result, Severity};

const SUBJECTS_NAMED: usize = 5;
/// Each schedule has a subject of its own, so only this many, evenly spread, are opened.
const SCHEDULES_SAMPLED: usize = 50;

pub(super) async fn uncovered_subjects(
    domain: &Domain,
    stream: &StreamInfo,
    consumers: &[ConsumerInfo],
) -> Result<Option<Finding>> {
    if stream.config.retention != Retention::WorkQueue || stream.state.messages == 0 {
        return Ok(None);
    }
    let mut uncovered = domain.at(stream.name())?.subjects(">").await?;
    uncovered.retain(|subject, _| !consumers.iter().any(|consumer| consumer.covers(subject)));
    let mut uncovered = Vec::from_iter(uncovered);
    if stream.config.allow_msg_schedules {
        let step = uncovered.len().div_ceil(SCHEDULES_SAMPLED).max(1);
        for (subject, count) in std::mem::take(&mut uncovered).into_iter().step_by(step) {
            let message = domain.last_on(stream.name(), &subject).await?;
            if message.is_some_and(|message| message.headers.get("Nats-Schedule").is_none()) {
                uncovered.push((subject, count));
            }
        }
    }
    let Some((example, _)) = uncovered.first() else { return Ok(None) };
    let count: u64 = uncovered.iter().map(|(_, count)| count).sum();
    let named = uncovered.iter().take(SUBJECTS_NAMED);
    let mut named: Vec<_> = named.map(|(subject, count)| format!("{subject} ({count})")).collect();
    if uncovered.len() > SUBJECTS_NAMED {
        named.push(format!("and {} more", uncovered.len() - SUBJECTS_NAMED));
    }
    let are = if count == 1 { "message is" } else { "messages are" };
    let message = format!("{count} {are} on subjects that no consumer covers: {}.", named.join(", "));
    let fix = format!(
        "Create a consumer for them, with a filter such as {example}. If a subject is misspelt, correct its \
             publisher as well."
    );
    Ok(Some(stream.finding(Severity::Problem, Code::UncoveredSubjects, message, fix).count(count)))
}
