//! What is to be done for a workflow, given how its jobs stand.

use uuid::Uuid;

use super::course::Course;
use super::marks::Elements;
use crate::model::wire::{Condition, Mark, State};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub job: Uuid,
    pub work: Work,
    /// Whether it was found too large to be done inside a transaction.
    pub is_heavy: bool,
    pub(super) position: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// Build its payload, and let it take its turn.
    Start,
    /// Make a job for each element of its list.
    Spread,
    /// End it with the results of those.
    Gather,
    /// End it unrun, for this reason.
    Skip(String),
    Cancel,
    Replay,
    /// Do away with an element of a list that is out of date.
    Discard,
}

/// Whether a name can go on.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Wait,
    Go,
    /// With the position of the name that is to blame, if one is.
    Never(Option<usize>),
}

/// How a name has ended, or is about to.
#[derive(Clone, Copy)]
struct End {
    state: State,
    /// Its own position, unless it is not run because of another.
    cause: usize,
}

impl Course {
    /// Brings its names in line with each other, and gives the first `most` of its tasks. None depends on a later one.
    pub fn review(&mut self, most: usize) -> Vec<Task> {
        let (mut tasks, mut ends, mut is_skipping) = (Vec::new(), Vec::new(), false);
        for position in 0..self.elements.len() {
            let verdict = self.reconsider(position, &ends);
            let node = &self.workflow.nodes[position];
            let task = |job, work| Task { job, work, is_heavy: false, position };
            let is_stale = node.spread.as_ref().is_some_and(|spread| spread.is_stale);
            if is_stale {
                let outdated = self.elements[position].unsettled().take(most.saturating_sub(tasks.len()));
                tasks.extend(outdated.map(|index| task(self.element(position, index), Work::Discard)));
            }
            for (mark, work) in [(Mark::ToCancel, Work::Cancel), (Mark::ToReplay, Work::Replay)] {
                let own = (node.mark() == mark).then(|| self.named(position));
                let elements = self.elements[position]
                    .marked([mark])
                    .take_while(|_| !is_stale)
                    .map(|index| self.element(position, index));
                let room = most.saturating_sub(tasks.len());
                tasks.extend(own.into_iter().chain(elements).take(room).map(|job| task(job, work.clone())));
            }
            let (mut end, mut is_heavy) = (self.end(position), false);
            let has_ended = end.is_some();
            match verdict {
                Verdict::Never(cause) if node.mark() == Mark::Awaiting => {
                    tasks.push(task(self.named(position), Work::Skip(self.why_skipped(position, cause))));
                    (end, is_skipping) = (self.end_as(position, Mark::Skipped), true);
                }
                // It may read why a job was skipped, so that must have been written.
                Verdict::Go if node.mark() == Mark::Awaiting => {
                    is_heavy = node.is_heavy;
                    tasks.extend(
                        (!is_skipping)
                            .then(|| Task { is_heavy, ..task(self.named(position), self.work(position)) }),
                    );
                }
                _ => {}
            }
            let cause = match (verdict, node.mark()) {
                (Verdict::Never(Some(cause)), Mark::Awaiting | Mark::Skipped) => cause,
                _ => position,
            };
            ends.push(end.map(|state| End { state, cause }));
            let node = &mut self.workflow.nodes[position];
            node.is_heavy = is_heavy;
            node.is_being_redone &= !has_ended;
        }
        tasks.truncate(most);
        tasks
    }

    /// Leaves a task to be done outside any transaction.
    pub fn defer(&mut self, task: &Task) {
        self.workflow.nodes[task.position].is_heavy = true;
    }

    /// The names that a job which awaits others is still waiting for.
    pub fn unfinished_needs(&self, position: usize) -> impl Iterator<Item = &str> {
        let needs = self.workflow.nodes.get(position).into_iter().flat_map(|node| &node.needs);
        needs
            .map(|need| *need as usize)
            .filter(|need| self.end(*need).is_none())
            .map(|need| &*self.workflow.nodes[need].name)
    }

    /// Undoes what no longer holds for a name, now that those before it have these `ends`.
    fn reconsider(&mut self, position: usize, ends: &[Option<End>]) -> Verdict {
        let (node, elements) = (&mut self.workflow.nodes[position], &mut self.elements[position]);
        let by_needs = judge(node.when(), node.needs.iter().map(|need| ends[*need as usize]));
        if let Some(spread) = &mut node.spread {
            // The rest of its elements would come from another list than the first.
            spread.is_stale |= elements.has(Mark::Unmade) && by_needs != Verdict::Go;
            if spread.is_stale && elements.unsettled().next().is_none() {
                (node.spread, *elements) = (None, Elements::default());
                self.workflow.revision += 1;
            }
        }
        let verdict = match &node.spread {
            Some(spread) if spread.is_stale => Verdict::Wait,
            Some(_) if elements.has(Mark::Unmade) => by_needs,
            Some(_) if elements.are_active() => Verdict::Wait,
            Some(_) if elements.counts().all(|(mark, _)| mark == Mark::Succeeded) => Verdict::Go,
            Some(_) => Verdict::Never(Some(position)),
            None => by_needs,
        };
        let is_reprieved = node.mark() == Mark::Skipped && !matches!(verdict, Verdict::Never(_));
        if is_reprieved || (node.again && node.mark().is_end() && node.mark() != Mark::Purged) {
            node.set_mark(Mark::ToReplay);
        }
        node.again &= !matches!(node.mark(), Mark::Awaiting | Mark::ToReplay | Mark::Purged);
        verdict
    }

    fn work(&self, position: usize) -> Work {
        let node = &self.workflow.nodes[position];
        match (&node.for_each, &node.spread) {
            (None, _) => Work::Start,
            (Some(_), Some(_)) if !self.elements[position].has(Mark::Unmade) => Work::Gather,
            (Some(_), _) => Work::Spread,
        }
    }

    fn why_skipped(&self, position: usize, cause: Option<usize>) -> String {
        match cause {
            Some(cause) if cause == position => self.trouble(cause),
            Some(cause) => format!("not run: {}", self.trouble(cause)),
            None => "not run: none of the jobs that it waits for is dead".to_owned(),
        }
    }

    /// Why the name at `position` has not succeeded.
    pub(super) fn trouble(&self, position: usize) -> String {
        let (node, elements) = (&self.workflow.nodes[position], &self.elements[position]);
        let failures =
            [(Mark::Dead, "is dead"), (Mark::Purged, "was purged"), (Mark::Cancelled, "was cancelled")];
        let described = failures.into_iter().find_map(|(mark, fate)| match elements.marked([mark]).next() {
            _ if node.mark() == mark => Some(format!("{} {fate}", node.name)),
            index => Some(format!("{}[{}] {fate}", node.name, index?)),
        });
        described.unwrap_or_else(|| format!("{} was not run", node.name))
    }
}

fn judge(when: Condition, needs: impl Iterator<Item = Option<End>> + Clone) -> Verdict {
    let first = |state| needs.clone().flatten().find(|end| end.state == state);
    let have_ended = needs.clone().all(|end| end.is_some());
    match (when, first(State::Dead).or_else(|| first(State::Cancelled))) {
        (Condition::Succeeded | Condition::Unspecified, Some(failure)) => Verdict::Never(Some(failure.cause)),
        _ if !have_ended => Verdict::Wait,
        (Condition::Failed, failure) if failure.is_none_or(|it| it.state != State::Dead) => {
            Verdict::Never(None)
        }
        _ => Verdict::Go,
    }
}
