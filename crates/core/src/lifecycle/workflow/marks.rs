//! How each of a workflow's jobs stands.

use std::iter;

use uuid::Uuid;

use crate::model::wire::{Mark, Record, State};
use crate::model::workflow::MARKS;

/// What a workflow is told of one of its jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    pub workflow: Uuid,
    pub job: Uuid,
    pub mark: Mark,
    /// The number of the replay of the whole workflow that has sent it, or zero.
    pub redone: u32,
}

/// A record that has no state is what is left of a removed job.
pub fn mark(record: &Record) -> Mark {
    match record.state() {
        State::Unspecified => Mark::Purged,
        State::Cancelled if record.skipped => Mark::Skipped,
        _ if record.awaits => Mark::Awaiting,
        state => Mark::try_from(state as i32).unwrap_or_default(),
    }
}

impl Notice {
    /// Nothing, unless the job is part of a workflow.
    pub fn of(record: &Record) -> Option<Self> {
        let job = record.job.as_ref()?;
        let redone = job.member.as_ref()?.redone;
        Some(Self { workflow: job.workflow()?, job: job.uuid(), mark: mark(record), redone })
    }
}

impl Mark {
    pub(super) fn is_end(self) -> bool {
        matches!(self, Self::Succeeded | Self::Dead | Self::Cancelled | Self::Skipped | Self::Purged)
    }

    pub(super) fn is_failure(self) -> bool {
        self.is_end() && self != Self::Succeeded
    }

    /// As users see it.
    pub(super) fn state(self) -> State {
        match self {
            Self::Unmade | Self::Awaiting | Self::ToReplay => State::Waiting,
            Self::Skipped | Self::ToCancel => State::Cancelled,
            Self::Purged => State::Dead,
            mark => State::try_from(mark as i32).unwrap_or_default(),
        }
    }
}

/// The marks of a fan-out's elements.
#[derive(Clone, Debug, Default)]
pub(super) struct Elements {
    marks: Vec<Mark>,
    /// These only ever follow the marks.
    counts: [usize; MARKS],
}

impl Elements {
    pub fn unmade(size: usize) -> Self {
        Self::from_runs(&[run(Mark::Unmade, size)])
    }

    pub fn from_runs(runs: &[u32]) -> Self {
        let mut elements = Self::default();
        for &run in runs {
            let (mark, length) =
                (Mark::try_from((run as usize % MARKS) as i32).unwrap_or_default(), run as usize / MARKS);
            elements.marks.extend(iter::repeat_n(mark, length));
            elements.counts[mark as usize] += length;
        }
        elements
    }

    pub fn runs(&self) -> Vec<u32> {
        self.marks.chunk_by(Mark::eq).map(|alike| run(alike[0], alike.len())).collect()
    }

    pub fn size(&self) -> usize {
        self.marks.len()
    }

    pub fn get(&self, index: usize) -> Option<Mark> {
        self.marks.get(index).copied()
    }

    pub fn set(&mut self, index: usize, mark: Mark) {
        self.counts[self.marks[index] as usize] -= 1;
        self.counts[mark as usize] += 1;
        self.marks[index] = mark;
    }

    /// Each mark that any has, and how many have it.
    pub fn counts(&self) -> impl Iterator<Item = (Mark, usize)> {
        (0..)
            .zip(self.counts)
            .filter(|(_, count)| *count > 0)
            .filter_map(|(at, count)| Some((at.try_into().ok()?, count)))
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.counts[mark as usize] > 0
    }

    /// Whether any has a job that has not ended.
    pub fn are_active(&self) -> bool {
        self.counts().any(|(mark, _)| is_active(mark))
    }

    /// The indices of those that have one of these marks, in order.
    pub fn marked<const N: usize>(&self, marks: [Mark; N]) -> impl Iterator<Item = usize> {
        let count = marks.iter().map(|mark| self.counts[*mark as usize]).sum();
        (0..self.marks.len()).filter(move |index| marks.contains(&self.marks[*index])).take(count)
    }

    /// The indices of those that have not ended, or are dead letters, or were cancelled.
    pub fn unsettled(&self) -> impl Iterator<Item = usize> {
        let is_meant = |mark| is_active(mark) || matches!(mark, Mark::Dead | Mark::Cancelled);
        let count = self.counts().filter(|(mark, _)| is_meant(*mark)).map(|(_, count)| count).sum();
        (0..self.marks.len()).filter(move |index| is_meant(self.marks[*index])).take(count)
    }

    pub fn order_cancel(&mut self) -> bool {
        self.order(Mark::ToCancel, is_active)
    }

    pub fn order_replay(&mut self) -> bool {
        self.order(Mark::ToReplay, |mark| matches!(mark, Mark::Dead | Mark::Cancelled | Mark::ToCancel))
    }

    /// Says whether any was meant.
    fn order(&mut self, order: Mark, is_meant: impl Fn(Mark) -> bool) -> bool {
        let meant = Vec::from_iter((0..self.size()).filter(|index| is_meant(self.marks[*index])));
        meant.iter().for_each(|index| self.set(*index, order));
        !meant.is_empty()
    }
}

fn is_active(mark: Mark) -> bool {
    !mark.is_end() && mark != Mark::Unmade
}

fn run(mark: Mark, length: usize) -> u32 {
    (length * MARKS + mark as usize) as u32
}
