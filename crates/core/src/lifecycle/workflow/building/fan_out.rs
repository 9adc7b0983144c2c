//! Jobs from a list, and a list from their results.

use bytes::Bytes;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::material::{Built, MAX_SPREAD_BYTES, Material, json_of};
use super::slice::Slice;
use crate::lifecycle::workflow::marks::Elements;
use crate::lifecycle::workflow::{Course, Deed};
use crate::model::json::{self, Object};
use crate::model::settings::ByteSize;
use crate::model::wire::{Body, ForEach, INLINE_BYTES, Job, Mark, Member, Node};
use crate::model::workflow::{Address, MAX_ELEMENTS, MAX_ROUND};

/// One slice of a fan-out makes no more jobs than this, and ends once their payloads take so much.
const SLICE_JOBS: usize = 512;
const SLICE_BYTES: usize = 1 << 20;

/// A list that is being made into jobs.
pub(super) struct FanOut {
    workflow: Uuid,
    round: u32,
    size: usize,
    unmade: std::vec::IntoIter<(usize, Bytes)>,
    /// What every payload begins with, and the field that takes the element.
    shared: Option<(Object, String)>,
    pattern: Job,
}

impl Course {
    pub(super) fn fan_out(
        &self,
        position: usize,
        for_each: &ForEach,
        own: &Job,
        material: &Material,
    ) -> Built<FanOut> {
        let (node, field) = (&self.workflow.nodes[position], for_each.field.as_deref());
        material.fits("its list or its inputs", 0)?;
        let (list, name) =
            match (for_each.node.map(|source| source as usize).zip(material.outcomes.last()), field) {
                (Some((source, outcome)), _) => {
                    (self.json_result(source, outcome)?, self.result_name(source))
                }
                (None, None) => (material.template()?, "its payload".to_owned()),
                (None, Some(field)) => {
                    let fields = json::fields(material.template()?, Object::MOST_FIELDS).unwrap_or_default();
                    let list = fields.into_iter().rfind(|(name, _)| name == field);
                    (list.map_or("null", |(_, list)| list.get()).as_bytes(), format!("its field {field:?}"))
                }
            };
        let list = Bytes::copy_from_slice(list);
        let elements = json::elements(&list, MAX_ELEMENTS)
            .ok_or_else(|| format!("{name} is {}, not a list", json::sort(&list)))?;
        let elsewhere =
            self.elements.iter().map(Elements::size).sum::<usize>() - self.elements[position].size();
        if elsewhere + elements.len() > MAX_ELEMENTS {
            return Err(format!("{name} takes the workflow over the limit of {MAX_ELEMENTS} elements"));
        }
        let shared = field
            .map(|field| Ok::<_, String>((self.fields(node, Some(field), material)?, field.to_owned())))
            .transpose()?;
        let each = shared.as_ref().map_or(0, |(object, field)| object.size() + json::string(field).len() + 3);
        material.fits(
            "a payload",
            each + elements.iter().map(|element| element.get().len()).max().unwrap_or(0),
        )?;
        if (each * elements.len() + list.len()) as u64 > material.max_spread {
            let (limit, is_own) =
                (ByteSize::roughly(material.max_spread), material.max_spread == MAX_SPREAD_BYTES);
            let what = if is_own { "the limit" } else { "the broker's room" };
            return Err(format!("its payloads together would be over {what} of {limit}"));
        }
        let (round, unmade) = match &node.spread {
            Some(_) => (node.round, Vec::from_iter(self.elements[position].marked([Mark::Unmade]))),
            None if node.round < MAX_ROUND => (node.round + 1, Vec::from_iter(0..elements.len())),
            None => return Err(format!("it has done so {MAX_ROUND} times, which is the limit")),
        };
        let element = |index: usize| Some((index, list.slice_ref(elements.get(index)?.get().as_bytes())));
        let unmade = Vec::from_iter(unmade.into_iter().filter_map(element)).into_iter();
        Ok(FanOut { workflow: self.id(), round, size: elements.len(), unmade, shared, pattern: pattern(own) })
    }
}

impl FanOut {
    /// There is always a first, even for an empty list.
    pub(super) fn slices(mut self, blank: Slice) -> impl Iterator<Item = Slice> {
        (0..).map_while(move |number| {
            let (mut deeds, mut bytes) = (vec![(blank.task.job, Deed::Begin)], 0);
            while deeds.len() <= SLICE_JOBS
                && bytes < SLICE_BYTES
                && let Some((index, element)) = self.unmade.next()
            {
                let job = self.job(blank.task.position, index, element);
                bytes += job.payload_size() as usize;
                deeds.push((job.uuid(), Deed::Make(job.into())));
            }
            (number == 0 || deeds.len() > 1).then(|| Slice {
                deeds,
                is_whole: self.unmade.len() == 0,
                size: Some(self.size),
                ..blank.clone()
            })
        })
    }

    fn job(&self, position: usize, index: usize, element: Bytes) -> Job {
        let payload = self.shared.as_ref().map_or(element.clone(), |(object, field)| {
            let mut object = object.clone();
            object.set(field, &element);
            object.finish().into()
        });
        let mut job = self.pattern.clone();
        let id = Address::Element { round: self.round, position, index }.id(self.workflow);
        let payload = Body { digest: digest_if_large(&payload), ..Body::json(payload) };
        (job.id, job.payload) = (Bytes::copy_from_slice(id.as_bytes()), Some(payload));
        job.member = job.member.map(|member| Member { index: Some(index as u32), ..*member }.into());
        job
    }
}

fn digest_if_large(payload: &[u8]) -> u64 {
    let digest = (payload.len() > INLINE_BYTES).then(|| Sha256::digest(payload));
    digest.map_or(0, |digest| u64::from_be_bytes(std::array::from_fn(|at| digest[at])) | 1)
}

/// What the elements have of their fan-out's own job: its options, and nothing of its past.
fn pattern(own: &Job) -> Job {
    let Job {
        queue,
        kind,
        max_attempts,
        timeout_ms,
        backoff,
        traceparent,
        tracestate,
        tenant,
        turn,
        expires_at,
        member,
        labels,
        tick,
        ..
    } = own.clone();
    Job {
        queue,
        kind,
        max_attempts,
        timeout_ms,
        backoff,
        traceparent,
        tracestate,
        tenant,
        turn,
        expires_at,
        member,
        labels,
        tick,
        held: true,
        // A store that has gone back makes the same jobs again, and the broker must not take them for repeats.
        step: own.replay,
        ..Job::default()
    }
}

pub(super) fn gather(node: &Node, material: &Material) -> Built<Body> {
    let what = "the list of its results";
    material.fits(what, material.size as usize)?;
    let mut list = Vec::with_capacity(material.size as usize + material.outcomes.len() + 2);
    list.push(b'[');
    for (index, outcome) in material.outcomes.iter().enumerate() {
        let name = || format!("the result of {}[{index}]", node.name);
        list.extend((index > 0).then_some(b','));
        list.extend_from_slice(match &outcome.result {
            None if outcome.error.is_empty() => b"null",
            result => json_of(result.as_ref(), name)?,
        });
    }
    list.push(b']');
    material.fits(what, list.len()).map(|()| Body::json(list))
}
