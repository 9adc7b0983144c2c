//! Making payloads from results, jobs from a list, and a list from their results.
//!
//! A task reads its [`Material`], and comes to one [`Slice`] or several.

mod fan_out;
mod material;
mod payload;
mod slice;

use std::iter;

use self::fan_out::gather;
pub use self::material::Material;
use self::material::whole_input;
pub use self::slice::Slice;
use super::course::Course;
use super::deed::Deed;
use super::tasks::{Task, Work};

impl Course {
    /// The deed that a task comes to, if nothing need be read for it.
    pub fn plain_deed(&self, task: &Task) -> Option<Deed> {
        let node = &self.workflow.nodes[task.position];
        match &task.work {
            Work::Start => node.inputs.is_empty().then_some(Deed::Start(None)),
            Work::Spread | Work::Gather => None,
            Work::Skip(why) => Some(Deed::Skip(why.clone())),
            Work::Cancel => Some(Deed::Cancel),
            Work::Replay => Some(Deed::Replay(if node.is_being_redone { node.redone } else { 0 })),
            Work::Discard => Some(Deed::Discard),
        }
    }

    /// All that `task` comes to. Only a fan-out can take more than one slice.
    pub fn slices(&self, task: &Task, material: &Material) -> Box<dyn Iterator<Item = Slice> + Send> {
        let slice = Slice {
            deeds: Vec::new(),
            is_whole: true,
            task: task.clone(),
            revision: self.workflow.revision,
            size: None,
        };
        let node = &self.workflow.nodes[task.position];
        let deed = match (&material.own, &task.work, &node.for_each) {
            // Any deed finds out that the job is gone.
            (None, ..) => Deed::Begin,
            (Some(own), Work::Spread, Some(for_each)) => {
                match self.fan_out(task.position, for_each, own, material) {
                    Ok(fan_out) => return Box::new(fan_out.slices(slice)),
                    Err(why) => Deed::Fail(format!("cannot fan out: {why}")),
                }
            }
            (_, Work::Gather, _) => Deed::Succeed(gather(node, material)),
            _ if material.is_built() => Deed::Start(None),
            (Some(own), ..) if own.is_corrected() && whole_input(node).is_some() => Deed::Start(None),
            _ => match self.payload(node, material) {
                Ok(payload) => Deed::Start(Some((payload, material.ends))),
                Err(why) => Deed::Fail(format!("its payload cannot be built: {why}")),
            },
        };
        Box::new(iter::once(Slice { deeds: vec![(task.job, deed)], ..slice }))
    }
}
