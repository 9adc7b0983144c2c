//! Whether each workflow has ended as its document and its handlers had it end, and no job started early.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::case::Case;
use super::{Accident, History, Part, Report, SentWorkflow, Violation};
use crate::{Ending, State, Value, json};

/// The jobs of one name.
#[derive(Default)]
struct Name<'a> {
    own: Option<&'a Case<'a>>,
    elements: BTreeMap<u32, &'a Case<'a>>,
    /// How many jobs there have been for each index.
    made: BTreeMap<u32, u32>,
}

type Names<'a> = BTreeMap<&'a str, Name<'a>>;

pub(super) fn check(history: &History, cases: &[Case], report: &mut Report) {
    let mut workflows = BTreeMap::<Uuid, Names>::new();
    for (case, part) in cases.iter().filter_map(|case| Some((case, case.job.part.as_ref()?))) {
        if part.name.is_empty() {
            continue;
        }
        let name = workflows.entry(part.workflow).or_default().entry(&part.name).or_default();
        part.index.into_iter().for_each(|index| *name.made.entry(index).or_default() += 1);
        // The ids of a later round are higher.
        match part.index {
            Some(index) if name.elements.get(&index).is_some_and(|known| known.job.id > case.job.id) => {}
            Some(index) => _ = name.elements.insert(index, case),
            None => name.own = Some(case),
        }
    }
    for (id, sent) in &history.ledger.workflows {
        let names = workflows.remove(id).unwrap_or_default();
        let is_whole =
            members(&sent.jobs).all(|(name, _)| names.get(&**name).is_some_and(|it| it.own.is_some()));
        let is_erased = history.accidents.iter().any(|accident| accident.workflows.contains(id));
        match history.workflows.get(id).filter(|_| is_whole) {
            None if is_erased && !history.workflows.contains_key(id) => report.erased += 1,
            None => {
                report.add(Violation::Missing, format!("workflow {id} is not in the store, or not whole"))
            }
            Some(State::Running) => report.add(Violation::Stuck, format!("workflow {id} is still running")),
            Some(state) if *state != end_of(&names) => {
                report.add(
                    Violation::Wrong,
                    format!("workflow {id} is {state}, but its jobs make it {}", end_of(&names)),
                );
            }
            Some(_) => members(&sent.jobs)
                .for_each(|(name, job)| check_name(&names[&**name], job, &names, sent, report)),
        }
    }
}

fn check_name(name: &Name, job: &Value, names: &Names, sent: &SentWorkflow, report: &mut Report) {
    let Some(own) = name.own else { return };
    let inputs = members(&job["inputs"]).map(|(_, name)| name);
    let needs = job["after"].as_array().into_iter().flatten().chain(inputs).chain([
        &job["after"],
        &job["inputs"],
        &job["for_each"],
    ]);
    let needs = Vec::from_iter(needs.filter_map(Value::as_str).map(|need| &names[need]));
    let when = job["when"].as_str().unwrap_or("succeeded");

    // Only a replay has a fan-out begin anew. If that had not ended yet, only what it needs counts the replay.
    let replays =
        needs.iter().filter_map(|need| need.own).map(Case::replays_made).fold(own.replays_made(), usize::max);
    if let Some((index, jobs)) = name.made.iter().find(|(_, jobs)| **jobs as usize > replays + 1) {
        own.report(report, Violation::Doubled, &format!("made {jobs} jobs for element {index}"));
    }

    for case in name.all() {
        let (Some(first), Some(last)) = (case.runs.first(), case.runs.last()) else { continue };
        // It may have been released when a fan-out was skipped. Elements that a replay then made only precede its new success.
        let released_by =
            case.replays.first().map_or(first.started_at, |it| it.asked_at.min(first.started_at));
        let start_after = |name: &Name, need: &Case| {
            let were_replayed = case.job.replays > 0 && name.own.is_some_and(|own| own.job.replays > 0);
            let is_newer = when != "succeeded" && were_replayed && need.job.created_at > released_by;
            if is_newer {
                (case.job.state == State::Succeeded).then_some(last.started_at)
            } else {
                Some(first.started_at)
            }
        };
        let mut needed = needs
            .iter()
            .flat_map(|name| name.all().filter_map(|need| Some((need, start_after(name, need)?))));
        if let Some((need, _)) =
            needed.find(|(need, start)| !has_finished_by(need, *start, when == "succeeded"))
        {
            case.report(
                report,
                Violation::Disorder,
                &format!("started before job {} had finished", need.job.id),
            );
        }
    }

    let may_run = match when {
        "ended" => true,
        "failed" => needs.iter().any(|need| need.state() == State::Dead),
        _ => needs.iter().all(|need| need.state() == State::Succeeded),
    };
    // It may have been released on an end that an accident then took, and that came out otherwise the second time.
    let is_forgotten = |need: &Case| {
        let has_outlasted = |accident: &Accident| own.job.created_at < accident.from && own.losses.is_empty();
        need.damage.iter().any(|(accident, damage)| damage.forgotten_end.is_some() && has_outlasted(accident))
    };
    let ends_stand = !needs.iter().flat_map(|need| need.all()).any(is_forgotten);
    let has_failed_element = name.elements.values().any(|it| it.job.state != State::Succeeded);
    let list = job["for_each"].as_str().map_or(&job["for_each"], |source| names[source].result());
    let results = Value::from_iter(name.elements.values().map(|it| part(it).result.clone()));
    let has_wrong_input = |case: &&Case| {
        let is_wrong = |(field, source): (&String, &Value)| {
            let (given, source) = (&part(case).payload[field], &names[source.as_str().unwrap_or_default()]);
            match when {
                "succeeded" => given != source.result(),
                _ => given["state"] != json!(source.state()) || given["result"] != *source.result(),
            }
        };
        case.job.state == State::Succeeded
            && case.job.tag.is_some()
            && !is_from_before_forgotten_replay(case)
            && members(&job["inputs"]).any(is_wrong)
    };
    let problem = match own.job.state {
        State::Cancelled if part(own).is_skipped && may_run && !has_failed_element => {
            "was skipped, but could have run"
        }
        State::Succeeded if !may_run && ends_stand && !is_from_before_forgotten_replay(own) => {
            "has run, although its `when` does not hold"
        }
        State::Succeeded if ends_stand && name.all().any(|case| has_wrong_input(&case)) => {
            "was given other inputs than the results"
        }
        _ if job["for_each"].is_null() => return,
        _ if !own.runs.is_empty() => "stands for a fan-out, and was run",
        State::Succeeded if list.as_array().map(Vec::len) != Some(name.elements.len()) => {
            "has not one job for each element"
        }
        State::Succeeded if has_failed_element || *name.result() != results => {
            "has another result than its elements'"
        }
        State::Dead if list.is_array() => "could not fan out over a list",
        _ => return,
    };
    own.report(report, Violation::Wrong, &format!("{problem}: {}", sent.jobs));
}

/// Whether its last run came before a replay of it that an accident has destroyed, so that its workflow needs another.
fn is_from_before_forgotten_replay(case: &Case) -> bool {
    if case.history.workflows[&part(case).workflow] == State::Succeeded {
        return false;
    }
    let ran_at = case.runs.last().map_or(i64::MAX, |run| run.started_at);
    case.damage.iter().any(|(accident, damage)| {
        damage.forgotten_replays > 0
            && case.replays.iter().any(|it| (ran_at..accident.until).contains(&it.asked_at))
    })
}

/// By the handlers' log. A job that never ran can only count as finished if it need not have succeeded.
fn has_finished_by(case: &Case, time: i64, must_succeed: bool) -> bool {
    let has_ended_so = |is_meant: &dyn Fn(Ending) -> bool| {
        case.runs.iter().any(|run| run.end.is_some_and(|(at, ending)| at <= time && is_meant(ending)))
    };
    match case.job.tag {
        None => true,
        Some(_) if must_succeed => has_ended_so(&|ending| matches!(ending, Ending::Succeeded(_))),
        Some(_) => {
            let had_no_turn =
                case.runs.is_empty() || case.job.replays > 0 || case.job.state == State::Cancelled;
            (had_no_turn && case.runs.iter().all(|run| run.started_at > time))
                || case.cancels.iter().any(|cancel| cancel.asked_at <= time)
                || case.losses.iter().any(|loss| loss.at <= time)
                || has_ended_so(&|ending| matches!(ending, Ending::Succeeded(_) | Ending::FailedForGood))
        }
    }
}

fn end_of(names: &Names) -> State {
    let mut jobs = names.values().flat_map(Name::all);
    match jobs.clone().any(|case| case.job.state == State::Dead) {
        true => State::Dead,
        false if jobs.any(|case| case.job.state == State::Cancelled && !part(case).is_skipped) => {
            State::Cancelled
        }
        false => State::Succeeded,
    }
}

impl<'a> Name<'a> {
    fn all(&self) -> impl Iterator<Item = &'a Case<'a>> + Clone {
        self.own.into_iter().chain(self.elements.values().copied())
    }

    fn state(&self) -> State {
        let is_dead = self.all().any(|case| case.job.state == State::Dead);
        self.own.filter(|_| !is_dead).map_or(State::Dead, |own| own.job.state)
    }

    fn result(&self) -> &'a Value {
        self.own.map_or(&Value::Null, |own| &part(own).result)
    }
}

fn part<'a>(case: &Case<'a>) -> &'a Part {
    case.job.part.as_ref().expect("it was found by its part")
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
