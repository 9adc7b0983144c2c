//! A job's payload, from the results of those that it needs.

use std::collections::HashSet;

use bytes::Bytes;

use super::material::{Built, Material, Outcome, json_of, loaded, whole_input};
use crate::lifecycle::workflow::Course;
use crate::model::info;
use crate::model::json::{self, Object};
use crate::model::wire::{Body, Condition, Node, State};

impl Course {
    pub(super) fn payload(&self, node: &Node, material: &Material) -> Built<Body> {
        material.fits("it", 0)?;
        let payload = match (whole_input(node), node.when()) {
            (Some(source), Condition::Succeeded | Condition::Unspecified) => {
                let result = self.result(source, &material.outcomes[0])?;
                loaded(result, || self.result_name(source))?;
                Body { text_type: String::new(), ..result.clone() }
            }
            (Some(source), _) => Body::json(self.report(source, &material.outcomes[0])?),
            (None, _) => Body::json(self.fields(node, None, material)?.finish()),
        };
        material.fits("it", payload.inline.len()).and(Ok(payload))
    }

    /// Its own payload with its inputs set, and without the field that is `to_come`.
    pub(super) fn fields(&self, node: &Node, to_come: Option<&str>, material: &Material) -> Built<Object> {
        let set = HashSet::<_>::from_iter(
            node.inputs.iter().filter_map(|input| input.field.as_deref()).chain(to_come),
        );
        let mut object = Object::like(material.template()?, |field| set.contains(field))
            .ok_or_else(|| format!("it is not an object of at most {} fields", Object::MOST_FIELDS))?;
        for (input, outcome) in node.inputs.iter().zip(&material.outcomes) {
            let (field, source) = (input.field.as_deref().unwrap_or_default(), input.node as usize);
            match node.when() {
                Condition::Succeeded | Condition::Unspecified => {
                    object.set(field, self.json_result(source, outcome)?)
                }
                Condition::Ended | Condition::Failed => object.set(field, &self.report(source, outcome)?),
            }
        }
        Ok(object)
    }

    /// How the name at `source` has ended, for a job that runs whether or not it succeeded.
    fn report(&self, source: usize, outcome: &Outcome) -> Built<Vec<u8>> {
        let (state, mut report) = (self.end(source).unwrap_or(State::Cancelled), Object::default());
        report.set("state", &json::string(info::State::from_wire(state).map_or("", info::State::as_str)));
        let (result, error) = match &outcome.result {
            Some(result) if !result.is_json() => {
                (&b"null"[..], format!("its result is {}, not JSON", result.content_type))
            }
            Some(_) if state == State::Succeeded => (self.json_result(source, outcome)?, String::new()),
            _ => (&b"null"[..], outcome.error.clone()),
        };
        report.set("result", result);
        report.set("error", &if error.is_empty() { b"null".into() } else { json::string(&error) });
        Ok(report.finish())
    }

    fn result<'a>(&self, source: usize, outcome: &'a Outcome) -> Built<&'a Body> {
        static NULL: Body = Body {
            inline: Bytes::from_static(b"null"),
            content_type: String::new(),
            object: String::new(),
            object_size: 0,
            text_type: String::new(),
            digest: 0,
        };
        match &outcome.result {
            _ if self.end(source) != Some(State::Succeeded) => Err(self.trouble(source)),
            Some(result) => Ok(result),
            None if outcome.error.is_empty() => Ok(&NULL),
            None => Err(format!("{} has no result: {}", self.workflow.nodes[source].name, outcome.error)),
        }
    }

    pub(super) fn json_result<'a>(&self, source: usize, outcome: &'a Outcome) -> Built<&'a [u8]> {
        json_of(Some(self.result(source, outcome)?), || self.result_name(source))
    }

    pub(super) fn result_name(&self, source: usize) -> String {
        format!("the result of {}", self.workflow.nodes[source].name)
    }
}
