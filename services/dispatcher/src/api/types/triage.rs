use jetjobs_core::{
    info::State,
    names,
    settings::Rate,
    time,
    wire::{self, MAX_ERROR_BYTES},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Problem, schema};
use crate::api::{Result, input::Params};

/// Which jobs are meant. A field that is not given matches every job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Their queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Name>)]
    #[param(value_type = Option<schema::Name>)]
    pub queue: Option<String>,
    /// Their kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Kind>)]
    #[param(value_type = Option<schema::Kind>)]
    pub kind: Option<String>,
    /// Text that their error contains, whatever its case.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::ErrorText>)]
    #[param(value_type = Option<schema::ErrorText>)]
    pub error: Option<String>,
    /// The `pattern` of their error's group.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::ErrorText>)]
    #[param(value_type = Option<schema::ErrorText>)]
    pub error_group: Option<String>,
    /// They ended at this time or later.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Time>)]
    #[param(value_type = Option<schema::Time>)]
    pub since: Option<Timestamp>,
    /// They ended before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Time>)]
    #[param(value_type = Option<schema::Time>)]
    pub until: Option<Timestamp>,
}

impl Filter {
    pub(in crate::api) fn from_params(params: &Params) -> Result<Self> {
        Ok(Self {
            queue: params.get("queue")?,
            kind: params.get("kind")?,
            error: params.get("error")?,
            error_group: params.get("error_group")?,
            since: params.get("since")?,
            until: params.get("until")?,
        })
    }

    /// On the wire, empty and zero mean "any". Nothing that was given may turn into that.
    pub(in crate::api) fn into_wire(self, state: Option<State>) -> Result<wire::Filter> {
        self.queue.as_deref().map(|queue| names::check_name("queue", queue)).transpose()?;
        self.kind.as_deref().map(names::check_kind).transpose()?;
        let text = |field, text: Option<String>| match text {
            Some(text) if !(1..=MAX_ERROR_BYTES).contains(&text.len()) || text.contains('\0') => {
                Err(Problem::invalid(field, format!("must be 1 to {MAX_ERROR_BYTES} bytes, with no NUL")))
            }
            text => Ok(text.unwrap_or_default()),
        };
        let micros = |time: Option<Timestamp>| time.map_or(0, |time| time.as_microsecond().max(1));
        Ok(wire::Filter {
            state: state.map_or(wire::State::Unspecified, State::to_wire).into(),
            queue: self.queue.unwrap_or_default(),
            kind: self.kind.unwrap_or_default(),
            error: text("error", self.error)?,
            error_group: text("error_group", self.error_group)?,
            since: micros(self.since),
            until: micros(self.until),
        })
    }
}

/// Which dead jobs to replay or purge, and how. The filter's fields may stand at the top level instead.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"filter": {"kind": "resize"}, "dry_run": true})))]
pub struct Triage {
    /// Which jobs. An empty filter matches all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<Filter>,
    /// Only count them.
    #[serde(default)]
    pub dry_run: bool,
    /// How fast to go, if not as fast as possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Rate>)]
    pub rate: Option<Rate>,
    // Spelt out, because a flattened struct would let a misspelt field pass, and so match every job.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Name>)]
    queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Kind>)]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::ErrorText>)]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::ErrorText>)]
    error_group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Time>)]
    since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<schema::Time>)]
    until: Option<Timestamp>,
}

impl Triage {
    /// A request about the jobs that match `filter`.
    pub fn new(filter: Filter, dry_run: bool, rate: Option<Rate>) -> Self {
        Self { filter: Some(filter), dry_run, rate, ..Self::default() }
    }

    /// The filter, in whichever form it was given.
    pub(in crate::api) fn filter(&self) -> Result<Option<Filter>> {
        let Self { filter, queue, kind, error, error_group, since, until, .. } = self.clone();
        let loose = Filter { queue, kind, error, error_group, since, until };
        match (filter, Some(loose).filter(|loose| *loose != Filter::default())) {
            (Some(_), Some(_)) => Err(Problem::invalid("filter", "cannot be given together with its fields")),
            (filter, loose) => Ok(filter.or(loose)),
        }
    }
}

/// What a replay or purge came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Triaged {
    /// How many dead jobs matched when it began.
    pub matched: u64,
    /// How many were replayed or purged.
    pub done: u64,
    /// Whether they were only counted.
    pub dry_run: bool,
}

/// Dead jobs, grouped by their error.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ErrorGroups {
    /// The largest first.
    pub groups: Vec<ErrorGroup>,
}

/// Dead jobs of one queue and kind whose errors differ only in numbers and ids.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ErrorGroup {
    /// What their errors have in common. A filter takes it as `error_group`.
    pub pattern: String,
    /// Their queue.
    pub queue: String,
    /// Their kind.
    pub kind: String,
    /// How many there are.
    pub count: u64,
    /// When the first died.
    #[schema(value_type = schema::Time)]
    pub first_at: Timestamp,
    /// When the last died.
    #[schema(value_type = schema::Time)]
    pub last_at: Timestamp,
}

impl ErrorGroup {
    pub(in crate::api) fn from_wire(group: wire::ErrorGroup) -> Self {
        Self {
            pattern: group.pattern,
            queue: group.queue,
            kind: group.kind,
            count: group.jobs,
            first_at: time::timestamp(group.first_at).unwrap_or_default(),
            last_at: time::timestamp(group.last_at).unwrap_or_default(),
        }
    }
}
