//! What the collector does for workflows, on the store in memory.

use std::mem;

use jetjobs_core::lifecycle::workflow::{self, Course, Deed, Notice, Slice, Task};
use jetjobs_core::lifecycle::{self, held};
use jetjobs_core::model::wire::{Event, Record, State};
use jetjobs_core::model::workflow::Address;
use jetjobs_gate::Time;
use uuid::Uuid;

use super::store::Store;

pub const MAX_BODY: u64 = 1 << 20;

impl Store {
    /// The events that `event` stands for.
    pub(super) fn admit(&mut self, event: &Event) -> Vec<Event> {
        let Some(mut workflow) = event.workflow.clone() else { return vec![event.clone()] };
        let jobs = workflow.take_jobs().unwrap();
        if self.workflows.contains_key(&workflow.uuid()) {
            return Vec::new();
        }
        self.workflows.insert(workflow.uuid(), *workflow);
        jobs.into_iter().map(Event::arrival).collect()
    }

    pub fn course(&self, id: Uuid) -> Course {
        Course::open(self.workflows[&id].clone())
    }

    /// Changes a workflow, by way of its stored form.
    pub fn steer<T>(&mut self, id: Uuid, now: Time, change: impl FnOnce(&mut Self, &mut Course) -> T) -> T {
        let mut course = self.course(id);
        let outcome = change(self, &mut course);
        course.review(0);
        self.workflows.insert(id, course.close(now));
        outcome
    }

    pub(super) fn advance(&mut self, now: Time) {
        let mut notices = mem::take(&mut self.notices);
        notices.sort_by_key(|notice| notice.workflow);
        for notices in notices.chunk_by(|a, b| a.workflow == b.workflow) {
            self.steer(notices[0].workflow, now, |store, course| {
                notices.iter().for_each(|notice| course.note(*notice));
                store.work(course, store.allowance, now);
            });
        }
    }

    /// Does up to `allowance` of the tasks, but none that has been deferred.
    pub fn work(&mut self, course: &mut Course, mut allowance: usize, now: Time) {
        loop {
            let tasks = Vec::from_iter(
                course.review(usize::MAX).into_iter().filter(|task| !task.is_heavy).take(allowance),
            );
            if tasks.is_empty() {
                return;
            }
            allowance -= tasks.len();
            // All are planned before any is done, as in the collector.
            let mut deeds = Vec::new();
            for task in tasks {
                match course.plain_deed(&task) {
                    Some(deed) => deeds.push((task.job, deed)),
                    None if self.places % 3 == 0 => course.defer(&task),
                    None => deeds.extend(course.take(self.slices(course, &task).remove(0), now)),
                }
            }
            self.carry_out(course, deeds, now);
        }
    }

    /// What a builder makes of one look at a workflow.
    pub fn build(&self, id: Uuid) -> Vec<Slice> {
        let mut course = self.course(id);
        let task = course.review(usize::MAX).into_iter().find(|task| task.is_heavy);
        task.map_or(Vec::new(), |task| self.slices(&course, &task))
    }

    /// Says whether the workflow still wanted it.
    pub fn commit_slice(&mut self, id: Uuid, slice: Slice, now: Time) -> bool {
        self.steer(id, now, |store, course| {
            let deeds = course.wants(&slice).then(|| course.take(slice, now));
            let is_wanted = deeds.is_some();
            store.carry_out(course, deeds.unwrap_or_default(), now);
            is_wanted
        })
    }

    fn slices(&self, course: &Course, task: &Task) -> Vec<Slice> {
        let mut material = course.material(task, self.records.get(&task.job), MAX_BODY);
        course.reads(task).iter().for_each(|id| assert!(material.add(self.records.get(id))));
        course.slices(task, &material).collect()
    }

    fn carry_out(&mut self, course: &mut Course, deeds: Vec<(Uuid, Deed)>, now: Time) {
        for (id, deed) in deeds {
            if matches!(deed, Deed::Start(_) | Deed::Begin) {
                self.check_needs_have_ended(course, id);
            }
            let mut record = self.records.remove(&id).unwrap_or_default();
            let (watch, was_out) = (held::Watch::of(&record), !record.at_gate);
            self.places += 1;
            if let Some(event) = workflow::obey(&mut record, deed, self.places, now) {
                self.cancels
                    .extend(event.job.clone().filter(|_| was_out && event.state() == State::Cancelled));
                lifecycle::apply(&mut record, event);
            }
            course.set(id, workflow::mark(&record));
            self.news.extend(watch.news(&record));
            self.notices.extend(Notice::of(&record));
            self.records.extend(record.job.is_some().then_some((id, record)));
        }
    }

    /// By the records, and not by what the workflow has noted of them.
    fn check_needs_have_ended(&self, course: &Course, job: Uuid) {
        let Some(Address::Named(position)) = Address::of(course.id(), job) else {
            panic!("{job} has no name")
        };
        for need in &self.workflows[&course.id()].nodes[position].needs {
            let (first, last) = course.span(*need as usize);
            let own = self.records.get(&Address::Named(*need as usize).id(course.id()));
            let all = Vec::<&Record>::from_iter(
                self.records.range(first..=last).map(|(_, record)| record).chain(own),
            );
            assert!(all.iter().all(|record| record.state().is_end()), "{job} starts before {all:#?}");
        }
    }
}
