//! The parsers that outside input meets.

use std::time::Duration;

use bytes::Bytes;
use jetjobs_core::model::Submission;
use jetjobs_core::model::names::{Names, check_name};
use jetjobs_core::model::settings::{ByteSize, Period, Rate};
use jetjobs_core::model::wire::{Job, clip};
use jetjobs_core::{Error, trace};
use proptest::prelude::*;
use uuid::Uuid;

fn read(json: &str) -> Result<Job, Error> {
    Submission::from_json(&Bytes::copy_from_slice(json.as_bytes()))?.into_job(Uuid::nil(), 1)
}

fn json_text() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "-?[1-9][0-9]{0,30}(\\.[0-9]{1,20})?([eE][0-9]{1,3})?|true|null",
        any::<String>().prop_map(|text| serde_json::to_string(&text).unwrap()),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        (prop::collection::vec(inner, 0..4), "[ \n\t]{0,2}", any::<bool>()).prop_map(
            |(items, gap, is_object)| {
                let prefix = if is_object { r#""same":"# } else { "" };
                let items =
                    items.iter().map(|item| format!("{gap}{prefix}{item}")).collect::<Vec<_>>().join(",");
                if is_object { format!("{{{items}}}") } else { format!("[{items}]") }
            },
        )
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_payload_is_kept_byte_for_byte(payload in json_text()) {
        let job = read(&format!(r#"{{"kind": "echo", "payload": {payload} }}"#)).unwrap();
        prop_assert_eq!(job.payload.unwrap().inline, payload);
    }

    #[test]
    fn units_read_back_what_they_print(millis in 0..Period::MAX.as_millis() as u64, bytes in any::<u64>(), count in 1..1000u32) {
        for period in [millis, millis / 60_000 * 60_000].map(|millis| Period(Duration::from_millis(millis))) {
            prop_assert_eq!(period.to_string().parse(), Ok(period));
        }
        for size in [bytes, bytes >> 20 << 20].map(ByteSize) {
            prop_assert_eq!(size.to_string().parse(), Ok(size));
        }
        let rate: Rate = format!("{count}/{}ms", millis.max(1)).parse().unwrap();
        prop_assert_eq!(rate.to_string().parse(), Ok(rate));
    }

    #[test]
    fn no_text_makes_a_parser_panic(text in prop_oneof![any::<String>(), "[-0-9a-fdhmsKMiB/. é]{0,60}"]) {
        let parsed = (text.parse::<Period>(), text.parse::<ByteSize>(), text.parse::<Rate>(), read(&text));
        prop_assert!(parsed.3.is_err());
        prop_assert_eq!(trace::traceparent(&trace::parse(&text, &text)), "");
    }

    #[test]
    fn an_accepted_name_is_one_plain_token(name in prop_oneof![any::<String>(), "[a-c.*> _-]{0,6}"]) {
        if check_name("queue", &name).is_ok() {
            let subject = Names::new(None).unwrap().queue(&name);
            prop_assert_eq!(Names::queue_of(&subject), &name);
            prop_assert!(!subject.contains(['*', '>', ' ']));
        }
    }

    #[test]
    fn clipping_keeps_a_prefix_within_the_limit(text in any::<String>(), max in 3..40usize) {
        let clipped = clip(text.clone(), max);
        prop_assert!(clipped.len() <= max && text.starts_with(clipped.trim_end_matches('…')));
    }

    #[test]
    fn a_traceparent_survives_the_round_trip(id in 1..u128::MAX, span in 1..u64::MAX, sampled in 0..2u8) {
        let traceparent = format!("00-{id:032x}-{span:016x}-0{sampled}");
        prop_assert_eq!(trace::traceparent(&trace::parse(&traceparent, "")), traceparent);
    }
}

#[test]
fn a_bad_job_is_refused_by_its_field() {
    let cases = [
        (r#"["echo"]"#, "job"),
        (r#"{"kind": "echo""#, "job"),
        (r#"{"kind": "a b"}"#, "kind"),
        (r#"{"kind": 7}"#, "kind"),
        (r#"{"kind": "echo", "dealy": "1s"}"#, "dealy"),
        (r#"{"kind": "echo", "queue": "a.>"}"#, "queue"),
        (r#"{"kind": "echo", "key": ""}"#, "key"),
        (r#"{"kind": "echo", "delay": 5}"#, "delay"),
        (r#"{"kind": "echo", "delay": "-5s"}"#, "delay"),
        (r#"{"kind": "echo", "delay": "2 months"}"#, "delay"),
        (r#"{"kind": "echo", "run_at": "2026-01-01T10:00:00"}"#, "run_at"),
        (r#"{"kind": "echo", "run_at": "2263-01-01T00:00:00Z"}"#, "run_at"),
        (r#"{"kind": "echo", "max_attempts": 0}"#, "max_attempts"),
        (r#"{"kind": "echo", "timeout": "0s"}"#, "timeout"),
        (r#"{"kind": "echo", "backoff": []}"#, "backoff"),
        (r#"{"kind": "echo", "backoff": ["1s", "soon"]}"#, "backoff[1]"),
        (r#"{"kind": "echo", "backoff": {"initial": "1s", "factor": 0.5}}"#, "backoff"),
    ];
    for (json, expected) in cases {
        assert!(
            matches!(read(json), Err(Error::Invalid { field, .. }) if field == expected),
            "{json}: {:?}",
            read(json)
        );
    }
}

#[test]
fn a_byte_order_mark_and_a_missing_payload_are_fine() {
    assert_eq!(read("\u{feff} {\"kind\": \"echo\"}\r\n").unwrap().payload.unwrap().inline, "null");
}
