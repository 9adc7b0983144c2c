use std::fmt;
use std::io::{self, IsTerminal};

use anyhow::Context;
use serde_json::{Map, Value};
use tracing::{Event, Level};
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::{EnvFilter, Layer, Registry};

use super::{is_job_span, variable};
use crate::config::{Log, LogFormat};

pub(super) fn layer(log: &Log) -> anyhow::Result<Box<dyn Layer<Registry> + Send + Sync>> {
    let wanted = variable("RUST_LOG").unwrap_or_else(|| log.level.clone());
    // We log what happens to connections and exports ourselves. Naming these in the filter undoes this.
    let filter = EnvFilter::builder()
        .parse(format!("async_nats=off,opentelemetry=off,{wanted}"))
        .with_context(|| format!("RUST_LOG: {wanted:?} is not a filter such as warn,jetjobs=debug"))?;
    // At any level, or a warning would lose the ids of its job.
    let filter = filter.or(filter_fn(is_job_span).with_max_level_hint(Level::INFO));
    // Reporting a closed standard error to standard error would panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    Ok(match log.format {
        LogFormat::Text => {
            let colour = io::stderr().is_terminal() && variable("NO_COLOR").is_none();
            lines.with_ansi(colour).with_target(false).with_filter(filter).boxed()
        }
        LogFormat::Json => {
            lines.fmt_fields(JsonFields::new()).event_format(FlatJson).with_filter(filter).boxed()
        }
    })
}

/// Puts the fields of enclosing spans beside the event's own, so that `job_id` is always in one place.
struct FlatJson;

impl FormatEvent<Registry, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = Map::new();
        let mut add =
            |fields: &str| line.extend(serde_json::from_str::<Map<_, _>>(fields).unwrap_or_default());
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(fields) = span.extensions().get::<FormattedFields<JsonFields>>() {
                add(fields);
            }
        }
        let (mut fields, mut timestamp) = (String::new(), String::new());
        context.format_fields(Writer::new(&mut fields), event)?;
        add(&fields);
        SystemTime.format_time(&mut Writer::new(&mut timestamp))?;
        line.insert("timestamp".to_owned(), timestamp.into());
        line.insert("level".to_owned(), event.metadata().level().as_str().into());
        line.insert("target".to_owned(), event.metadata().target().into());
        writeln!(writer, "{}", Value::Object(line))
    }
}
