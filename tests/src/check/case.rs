//! All that is known about one job, and which faults and accidents could have touched its runs.

use std::ops::Range;
use std::time::Duration;

use super::{
    Accident, Damage, Fault, Harm, History, Loss, Mishap, Policy, Report, Request, Sent, StoredJob, Target,
    Violation,
};
use crate::{DeadReason, Ending, Outcome, ProcessId, Run, clock};

/// From a worker's decision to start a job until the handler logs its start, on a busy machine.
pub(super) const STARTING: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Case<'a> {
    pub history: &'a History,
    pub job: &'a StoredJob,
    /// In the order of their starts.
    pub runs: &'a [Run],
    /// When these runs began afresh, if they are those of a later [life](Self::lives).
    pub reborn_at: Option<i64>,
    pub sent: Option<&'a Sent>,
    pub policy: Policy,
    /// Its own, and those of its workflow.
    pub cancels: Vec<Request>,
    /// Oldest first. Once the job may have been lost, a resend is among them, since that replays a lost job.
    pub replays: Vec<Request>,
    /// The accidents that touched it, oldest first.
    pub damage: Vec<(&'a Accident, &'a Damage)>,
    pub losses: Vec<Loss>,
}

impl<'a> Case<'a> {
    pub fn new(history: &'a History, job: &'a StoredJob, runs: &'a [Run]) -> Self {
        let ledger = &history.ledger;
        let sent = job.tag.and_then(|tag| ledger.sent.get(&tag));
        let none = Policy::default();
        let policy =
            history.queues.get(&job.queue).unwrap_or(&none).with(sent.map_or(&none, |it| &it.policy));
        let [cancels, replays] =
            [&ledger.cancels, &ledger.replays].map(|all| all.get(&job.id).map_or(&[][..], Vec::as_slice));
        let damage =
            Vec::from_iter(history.accidents.iter().filter_map(|it| Some((it, it.jobs.get(&job.id)?))));

        let may_be_lost = |at: &&i64| damage.iter().any(|(it, damage)| damage.may_lose() && it.from <= **at);
        let resends = sent.into_iter().flat_map(|sent| &sent.resent_at).filter(may_be_lost);
        let resends = resends.map(|at| Request { asked_at: *at, granted: None });
        let workflow = job.part.as_ref().and_then(|part| ledger.workflows.get(&part.workflow));
        let cancels =
            Vec::from_iter(cancels.iter().chain(workflow.into_iter().flat_map(|it| &it.cancels)).copied());
        let replays = replays.iter().chain(workflow.into_iter().flat_map(|it| &it.replays));
        let mut replays = Vec::from_iter(resends.chain(replays.copied()));
        replays.sort_by_key(|replay| replay.asked_at);

        let mut losses = ledger.losses.get(&job.id).cloned().unwrap_or_default();
        if job.dead_reason == Some(DeadReason::Lost) {
            losses.insert(Loss { replay: job.replays, at: job.finished_at });
        }
        let losses = Vec::from_iter(losses);
        Self { history, job, runs, reborn_at: None, sent, policy, cancels, replays, damage, losses }
    }

    /// The runs, cut wherever an accident lets the job begin again with no memory of its attempts.
    ///
    /// That is at a replay after it may have been lost, when a copy came back while what it had led to was destroyed,
    /// and when it is sent or made again after every trace of it was.
    pub fn lives(&self) -> Vec<Self> {
        let mut births = Vec::new();
        for (accident, damage) in &self.damage {
            let begins_anew = damage.is_erased || (damage.is_revived && damage.is_set_back);
            births.extend(begins_anew.then_some((accident.from, accident.from)));
            if damage.may_lose() {
                let replays =
                    self.replays.iter().map(|it| (it.asked_at, it.granted.map_or(it.asked_at, |(at, _)| at)));
                births.extend(replays.filter(|(at, _)| *at >= accident.from && self.replays_by(*at) > 0));
            }
        }
        births.sort_unstable();
        // A replay takes effect at some time before its answer. Until then, the retries of the life before go on.
        let is_retry = |run: &Run| {
            let before = self.runs.iter().rfind(|it| it.started_at < run.started_at);
            before.is_some_and(|it| it.attempt + 1 == run.attempt && it.ending() == Some(Ending::Failed))
        };
        let born = |run: &Run| {
            let has_begun = |(from, by): &&(i64, i64)| {
                *by <= run.started_at || (*from <= run.started_at && !is_retry(run))
            };
            births.iter().rfind(has_begun).map(|(from, _)| *from)
        };
        let life = |runs: &'a [Run]| Self { runs, reborn_at: born(&runs[0]), ..self.clone() };
        self.runs.chunk_by(|a, b| born(a) == born(b)).map(life).collect()
    }

    /// How many replays had taken effect when this life began.
    pub fn replays_at_birth(&self) -> usize {
        let asked = self.reborn_at.map_or(0, |at| self.replays_by(at));
        // A workflow's replay waits for a job that is running.
        asked.saturating_sub(self.job.part.is_some().into())
    }

    /// How many replays have taken effect, with those that an accident made the store forget.
    pub fn replays_made(&self) -> usize {
        (self.job.replays + self.damage.iter().map(|(_, damage)| damage.forgotten_replays).sum::<u32>())
            as usize
    }

    /// How many replays can have taken effect by this time.
    pub fn replays_by(&self, time: i64) -> usize {
        self.replays.iter().filter(|replay| replay.asked_at <= time).count().min(self.replays_made())
    }

    /// The runs that the job shows, and those that it showed until an accident.
    pub fn recorded(&self) -> impl Iterator<Item = &(u32, Option<Outcome>)> {
        self.job.attempts.iter().chain(self.damage.iter().flat_map(|(_, damage)| &damage.forgotten_runs))
    }

    /// How many of those are attempt `number` with this outcome.
    pub fn shown(&self, number: u32, outcome: Outcome) -> usize {
        self.recorded().filter(|shown| **shown == (number, Some(outcome))).count()
    }

    /// The faults of a worker and of the broker.
    pub fn faults_near(&self, worker: ProcessId) -> impl Iterator<Item = &Fault> {
        let own = Target::Worker(worker);
        self.history.faults.iter().filter(move |it| it.target == own || matches!(it.target, Target::Node(_)))
    }

    pub fn is_undisturbed(&self, worker: ProcessId, time: Range<i64>) -> bool {
        !self.faults_near(worker).any(|fault| fault.from < time.end && fault.until >= time.start)
    }

    /// Whether, at `time`, such an accident had hold of a `target`.
    pub fn suffers(&self, mishap: Mishap, time: i64, target: impl Fn(Target) -> bool) -> bool {
        let is_it = |it: &Accident| it.mishap == mishap && (it.from..=it.until).contains(&time);
        self.history.accidents.iter().any(|accident| is_it(accident) && target(accident.target))
    }

    /// Whether a fault that began before `repeated_at` could have kept `run` from being settled.
    pub fn is_spoilt(&self, run: &Run, repeated_at: i64) -> bool {
        let settled_at = self.history.sightings.settled_at(run);
        let mut held_up = Duration::ZERO;
        for fault in self.faults_near(run.worker).filter(|fault| fault.from <= repeated_at.min(settled_at)) {
            let is_own = fault.target == Target::Worker(run.worker);
            let felt_until =
                if fault.harm == Harm::Freeze { clock::after(fault.until, STARTING) } else { fault.until };
            if felt_until < run.started_at {
                continue;
            }
            let could_cause = match fault.harm {
                Harm::Kill | Harm::Sever => true,
                // A worker that stops gracefully settles what it has finished, unless it is held up.
                Harm::Stop if is_own => {
                    !held_up.is_zero() || self.shown(run.attempt, Outcome::HandedBack) > 0
                }
                Harm::Stop => true,
                // A lease is renewed after a third of its length, so a short hold-up must not cost it.
                Harm::Freeze | Harm::Stall => {
                    held_up = held_up.saturating_add(clock::between(fault.from, fault.until));
                    held_up >= self.policy.lease / 2
                }
            };
            if could_cause {
                return true;
            }
        }
        let mut rewinds =
            self.damage.iter().filter(|(it, damage)| damage.is_rewound && it.from <= repeated_at);
        rewinds.any(|(accident, _)| self.run_in_hand(accident) == Some(run))
    }

    /// How many accidents before `time` made a copy of this attempt live again, whose ack a kill may have cost.
    pub fn passed_copies(&self, attempt: u32, time: i64) -> usize {
        let is_near_kill = |accident: &Accident| {
            self.history.faults.iter().any(|it| {
                matches!((it.target, it.harm), (Target::Worker(_) | Target::Node(_), Harm::Kill))
                    && it.from <= accident.until
                    && accident.from < clock::after(it.until, self.policy.lease)
            })
        };
        let passed = self.damage.iter().filter(|(_, damage)| damage.passed_attempt == Some(attempt));
        passed.filter(|(accident, _)| accident.from <= time && is_near_kill(accident)).count()
    }

    /// The run on the copy that a worker had at the time. It may not have started yet, if the last one was settled, or
    /// its worker had been dead for a lease.
    fn run_in_hand(&self, accident: &Accident) -> Option<&Run> {
        let (before, after) =
            self.runs.split_at(self.runs.partition_point(|it| it.started_at <= accident.until));
        let had_moved_on = |run: &Run| {
            let is_death = |it: &&Fault| (it.target, it.harm) == (Target::Worker(run.worker), Harm::Kill);
            let mut deaths = self.faults_near(run.worker).filter(is_death);
            self.history.sightings.settled_at(run) < accident.from
                || deaths.any(|it| {
                    it.until >= run.started_at && clock::after(it.until, self.policy.lease) < accident.from
                })
        };
        before.last().filter(|run| !had_moved_on(run)).or(after.first())
    }

    /// Reports a violation, with the job's runs and all around them in seconds from its submission.
    pub fn report(&self, report: &mut Report, kind: Violation, problem: &str) {
        let job = self.job;
        let at = |time: i64| format!("{:.3}", time.saturating_sub(job.created_at) as f64 / 1e6);
        let mut lines = vec![format!("job {} {problem}", job.id)];
        for run @ Run { attempt, worker, started_at, end, .. } in self.runs {
            let settled = at(self.history.sightings.settled_at(run));
            let end = end.map(|(time, ending)| format!("{ending:?} {}, settled by {settled}", at(time)));
            let end = end.as_deref().unwrap_or("no end");
            lines.push(format!("attempt {attempt} on {worker:?} {}, {end}", at(*started_at)));
        }
        for (name, requests) in [("cancel", &self.cancels), ("replay", &self.replays)] {
            for Request { asked_at, granted } in requests {
                let answer =
                    granted.map_or("no 2xx".to_owned(), |(time, state)| format!("{state} {}", at(time)));
                lines.push(format!("{name} {}, {answer}", at(*asked_at)));
            }
        }
        lines.extend(self.losses.iter().map(|loss| format!("lost {}", at(loss.at))));
        let ends = self.runs.iter().map(|run| run.end.map_or(run.started_at, |end| end.0));
        let last = ends.chain(self.losses.iter().map(|loss| loss.at)).fold(job.created_at, i64::max);
        let lease = self.policy.lease;
        let is_near =
            |from, until| from <= clock::after(last, lease) && clock::after(until, lease) >= job.created_at;
        for Fault { target, harm, from, until } in &self.history.faults {
            if is_near(*from, *until) {
                lines.push(format!("{harm:?} {target:?} {} to {}", at(*from), at(*until)));
            }
        }
        for Accident { mishap, target, from, until, jobs, .. } in &self.history.accidents {
            if is_near(*from, *until) || jobs.contains_key(&job.id) {
                lines.push(format!(
                    "{mishap:?} {target:?} {} to {}: {:?}",
                    at(*from),
                    at(*until),
                    jobs.get(&job.id)
                ));
            }
        }
        lines.push(format!("{job:?}"));
        report.add(kind, lines.join("\n  "));
    }
}
