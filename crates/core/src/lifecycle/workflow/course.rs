//! What a workflow knows of its jobs, and what people can do to the whole.

use uuid::Uuid;

use super::marks::{Elements, Notice};
use crate::model::wire::{Mark, Node, State, Workflow};
use crate::model::workflow::Address;

/// A workflow, opened so that it can be changed.
#[derive(Clone, Debug)]
pub struct Course {
    pub(super) workflow: Workflow,
    /// For each node. A node has none unless it has fanned out.
    pub(super) elements: Vec<Elements>,
}

impl Course {
    pub fn open(workflow: Workflow) -> Self {
        let elements =
            |node: &Node| node.spread.as_ref().map(|it| Elements::from_runs(&it.marks)).unwrap_or_default();
        Self { elements: workflow.nodes.iter().map(elements).collect(), workflow }
    }

    /// The workflow as it is stored.
    pub fn close(mut self, now: i64) -> Workflow {
        self.workflow.finished_at = match (self.state(), self.workflow.finished_at) {
            (State::Running, _) => 0,
            (_, 0) => now,
            (_, earlier) => earlier,
        };
        for (node, elements) in self.workflow.nodes.iter_mut().zip(&self.elements) {
            node.spread.iter_mut().for_each(|spread| spread.marks = elements.runs());
        }
        self.workflow
    }

    pub fn id(&self) -> Uuid {
        self.workflow.uuid()
    }

    pub fn state(&self) -> State {
        let ends: Option<Vec<State>> = (0..self.elements.len()).map(|position| self.end(position)).collect();
        match ends {
            None => State::Running,
            Some(ends) if ends.contains(&State::Dead) => State::Dead,
            Some(_) if self.has_cancelled_job() => State::Cancelled,
            Some(_) => State::Succeeded,
        }
    }

    /// Whether one of its jobs is a dead letter.
    pub fn has_dead_letter(&self) -> bool {
        self.has(Mark::Dead)
    }

    /// Whether one of its jobs has been cancelled, and not just skipped.
    pub fn has_cancelled_job(&self) -> bool {
        self.has(Mark::Cancelled)
    }

    /// Whether some of its jobs are still to be cancelled.
    pub fn is_cancelling(&self) -> bool {
        self.has(Mark::ToCancel)
    }

    /// Hears how a job now stands.
    pub fn note(&mut self, Notice { job, mark, redone, .. }: Notice) {
        let Some((address, known)) = self.find(job) else { return };
        let (Address::Named(position) | Address::Element { position, .. }) = address;
        let node = &mut self.workflow.nodes[position];
        let was_reached = matches!(address, Address::Named(_)) && has_been_replayed(node, mark, redone);
        node.again &= !was_reached;
        // The other elements of a fan-out may yet show that its replay is to be carried on.
        if matches!(address, Address::Named(_)) || !mark.is_failure() {
            node.redone = node.redone.max(redone);
        }
        match (address, known) {
            // The order still stands.
            (_, Mark::ToCancel) if !mark.is_end() => return,
            (Address::Element { .. }, Mark::ToReplay) if mark == Mark::Succeeded => {}
            (_, Mark::ToReplay) if mark.is_end() && mark != Mark::Purged && !was_reached => return,
            // The list of results must be made again.
            (Address::Element { .. }, _) if known.is_end() && !mark.is_end() => {
                node.again |= node.mark() == Mark::Succeeded;
            }
            // What a person does to the job of a fan-out is meant for its elements.
            (Address::Named(_), _) if mark == Mark::Cancelled && known != mark => {
                _ = self.elements[position].order_cancel()
            }
            (Address::Named(_), _) if mark == Mark::Awaiting && known.is_end() => {
                _ = self.elements[position].order_replay()
            }
            _ => {}
        }
        self.set(job, mark);
    }

    /// The same for a job on which a deed has just been done.
    pub fn set(&mut self, job: Uuid, mark: Mark) {
        let Some((address, known)) = self.find(job) else { return };
        self.workflow.revision += u32::from(known.is_end() && known != mark);
        match address {
            Address::Named(position) => self.workflow.nodes[position].set_mark(mark),
            Address::Element { position, index, .. } => self.elements[position].set(index, mark),
        }
    }

    /// Has every job cancelled that has not ended. Says how many names that concerns.
    pub fn cancel(&mut self) -> u64 {
        let mut names = 0;
        for (node, elements) in self.workflow.nodes.iter_mut().zip(&mut self.elements) {
            let is_open = !node.mark().is_end();
            names += u64::from(elements.order_cancel() || is_open);
            node.again = false;
            if is_open {
                node.set_mark(Mark::ToCancel);
            }
        }
        names
    }

    /// Has all run again that is dead or was cancelled, and all that depends on it. Says how many names that is.
    pub fn replay(&mut self) -> u64 {
        let last = self.workflow.nodes.iter().map(|node| node.redone).max();
        let (number, mut is_redone) = (last.unwrap_or(0).saturating_add(1), Vec::new());
        for (node, elements) in self.workflow.nodes.iter_mut().zip(&mut self.elements) {
            let has_new_inputs = node.needs.iter().any(|need| is_redone[*need as usize]);
            let has_failed = matches!(node.mark(), Mark::Dead | Mark::Cancelled | Mark::ToCancel);
            let is_meant =
                node.mark() != Mark::Purged && (has_new_inputs || elements.order_replay() || has_failed);
            if is_meant {
                redo(node, number, has_new_inputs);
            }
            is_redone.push(is_meant);
        }
        if is_redone.contains(&true) {
            // A job may have died for the lack of such a list. Making that runs no handler, and so outdates nothing.
            let lacking = self
                .workflow
                .nodes
                .iter_mut()
                .filter(|node| node.spread.as_ref().is_some_and(|it| it.lacks_result));
            lacking.for_each(|node| node.again |= node.mark() == Mark::Succeeded);
        }
        self.workflow.revision += 1;
        is_redone.into_iter().map(u64::from).sum()
    }

    /// Goes on with a replay that a restored store has forgotten, if `notice` is of a job that this sent.
    pub fn carry_on(&mut self, Notice { job, mark, redone, .. }: Notice) {
        let Some((Address::Named(position) | Address::Element { position, .. }, _)) = self.find(job) else {
            return;
        };
        // After another failure, what depends on the job may have run since. The next replay sees to that.
        if redone <= self.workflow.nodes[position].redone || mark.is_failure() {
            return;
        }
        let mut is_redone = Vec::from_iter((0..=position).map(|earlier| earlier == position));
        for node in &mut self.workflow.nodes[position + 1..] {
            let is_meant = node.redone < redone
                && node.mark() != Mark::Purged
                && node.needs.iter().any(|need| is_redone[*need as usize]);
            if is_meant {
                redo(node, redone, true);
            }
            is_redone.push(is_meant);
        }
        self.workflow.revision += 1;
    }

    /// How the name at `position` has ended, if it has. A fan-out ends with the last of its elements.
    pub(super) fn end(&self, position: usize) -> Option<State> {
        let node = &self.workflow.nodes[position];
        self.end_as(position, node.mark()).filter(|_| !node.again)
    }

    /// The same, if its own job had this mark.
    pub(super) fn end_as(&self, position: usize, mark: Mark) -> Option<State> {
        let elements = &self.elements[position];
        (mark.is_end() && !elements.are_active()).then(|| match mark.state() {
            _ if elements.has(Mark::Dead) || elements.has(Mark::Purged) => State::Dead,
            State::Succeeded if elements.has(Mark::Cancelled) => State::Cancelled,
            state => state,
        })
    }

    pub(super) fn named(&self, position: usize) -> Uuid {
        Address::Named(position).id(self.id())
    }

    pub(super) fn element(&self, position: usize, index: usize) -> Uuid {
        Address::Element { round: self.workflow.nodes[position].round, position, index }.id(self.id())
    }

    fn has(&self, mark: Mark) -> bool {
        self.workflow
            .nodes
            .iter()
            .zip(&self.elements)
            .any(|(node, elements)| node.mark() == mark || elements.has(mark))
    }

    /// Nothing for the job of an earlier round.
    fn find(&self, job: Uuid) -> Option<(Address, Mark)> {
        let address = Address::of(self.id(), job)?;
        let mark = match address {
            Address::Named(position) => self.workflow.nodes.get(position)?.mark(),
            Address::Element { round, position, index } => {
                self.workflow.nodes.get(position).filter(|node| node.round == round)?;
                self.elements[position].get(index)?
            }
        };
        Some((address, mark))
    }
}

/// Whether a notice shows that its job has had the replay which it is due. A restored store may have forgotten that.
fn has_been_replayed(node: &Node, mark: Mark, redone: u32) -> bool {
    if node.is_being_redone {
        redone == node.redone
    } else {
        // Any other job that runs a handler is due one only for having been skipped.
        node.for_each.is_none() && mark != Mark::Skipped
    }
}

/// Makes it part of the replay with this `number`.
fn redo(node: &mut Node, number: u32, has_new_inputs: bool) {
    (node.again, node.redone, node.is_being_redone) = (true, number, true);
    node.spread.iter_mut().for_each(|spread| spread.is_stale |= has_new_inputs);
}
