//! When a schedule's ticks are.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jetjobs_core::model::settings::Period;
use jetjobs_core::{Error, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const MAX_EXPRESSION_BYTES: usize = 256;

pub(super) enum Timetable {
    Every { seconds: i64 },
    Cron { cron: Box<Cron>, zone: TimeZone },
}

impl Timetable {
    pub(super) fn parse(expression: &str, zone: &str) -> Result<Self> {
        let unknown = || Error::invalid("time_zone", "must be an IANA name such as Europe/Berlin or UTC");
        let zone = TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown()).ok_or_else(unknown)?;
        if expression.len() > MAX_EXPRESSION_BYTES {
            return Err(Error::invalid("cron", format!("must be at most {MAX_EXPRESSION_BYTES} bytes")));
        }
        if let Some(period) = expression.trim().strip_prefix("@every") {
            let Period(period) = period.trim().parse().map_err(|reason| Error::invalid("cron", reason))?;
            if period < Duration::from_secs(1) || period.subsec_nanos() != 0 {
                return Err(Error::invalid("cron", "@every needs a whole number of seconds, at least 1s"));
            }
            return Ok(Self::Every { seconds: period.as_secs() as i64 });
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            // As in Vixie cron, `30 2,14 * * *` names times of day, and `30 * * * *` an interval.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let wrong = |error| {
            Error::invalid(
                "cron",
                format!("{error} (expected five fields such as \"30 2 * * *\", or \"@every 5m\")"),
            )
        };
        Ok(Self::Cron { cron: Box::new(parser.parse(expression).map_err(wrong)?), zone })
    }

    /// The first tick after both `tick` and `now`: those that an outage missed are not made up.
    pub(super) fn next(&self, tick: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let (tick, after) = (tick.as_second(), now.max(tick).as_second());
        match self {
            Self::Every { seconds } => {
                Timestamp::from_second(after + seconds - (after - tick) % seconds).ok()
            }
            Self::Cron { cron, zone } => {
                let after = Timestamp::from_second(after).ok()?.to_zoned_datetime(zone.clone());
                cron.find_next_occurrence(&after, false).ok().map(|next| next.timestamp())
            }
        }
    }

    /// `first`, and the ticks that follow it.
    pub(super) fn ticks_from(&self, first: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(Some(first), |tick| self.next(*tick, *tick))
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;
    use jiff::civil::Date;

    use super::*;

    const SPRING: &str = "2026-03-29";
    const AUTUMN: &str = "2026-10-25";

    fn berlin_runs(expression: &str, day: &str) -> Vec<String> {
        let start = day.parse::<Date>().unwrap().in_tz("Europe/Berlin").unwrap();
        let (before, end) = (start.timestamp() - 1.second(), start.tomorrow().unwrap().timestamp());
        let ticks = Timetable::parse(expression, "Europe/Berlin").unwrap();
        let ticks = ticks.ticks_from(before).skip(1).take_while(|tick| *tick < end);
        ticks
            .map(|tick| tick.to_zoned_datetime(start.time_zone().clone()).strftime("%H:%M%z").to_string())
            .collect()
    }

    #[test]
    fn an_hourly_schedule_follows_real_time_over_clock_changes() {
        assert_eq!(berlin_runs("0 * * * *", SPRING).len(), 23);
        assert_eq!(berlin_runs("0 * * * *", AUTUMN).len(), 25);
    }

    #[test]
    fn a_daily_schedule_runs_once_when_its_time_is_skipped_or_repeated() {
        assert_eq!(berlin_runs("30 2 * * *", SPRING), ["03:00+0200"]);
        assert_eq!(berlin_runs("30 2 * * *", AUTUMN), ["02:30+0200"]);
    }

    #[test]
    fn every_keeps_its_beat_through_an_outage() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let every = Timetable::parse("@every 1m", "UTC").unwrap();
        assert_eq!(every.next(at(7), at(7)), Some(at(67)));
        assert_eq!(every.next(at(7), at(5)), Some(at(67)), "a clock that is behind must not repeat the tick");
        assert_eq!(every.next(at(7), at(200)), Some(at(247)));
    }

    #[test]
    fn mistakes_name_their_field() {
        let field = |cron, zone| match Timetable::parse(cron, zone) {
            Err(Error::Invalid { field, .. }) => field,
            _ => panic!("{cron} in {zone} was accepted"),
        };
        for cron in [
            "",
            "* * * *",
            "* * * * * *",
            "61 * * * *",
            "@every",
            "@every 10ms",
            "@every 1500ms",
            "é * * * *",
        ] {
            assert_eq!(field(cron, "UTC"), "cron", "{cron}");
        }
        assert_eq!(field("@daily", "Mars/Olympus"), "time_zone");
        assert!(Timetable::parse("@daily", "europe/berlin").is_ok());
    }
}
