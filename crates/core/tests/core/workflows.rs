//! Reading a workflow's document, and building its payloads.

use jetjobs_core::Error;
use jetjobs_core::lifecycle;
use jetjobs_core::lifecycle::workflow::{self, Course, Deed, Notice, Work};
use jetjobs_core::model::wire::{Body, Event, Job, Mark, Record, Spread, State, Workflow};
use jetjobs_core::model::workflow::{Address, Draft, MAX_ELEMENTS, MAX_NAMES, new_id};
use serde_json::{Value, json};

fn read(document: impl ToString) -> Result<Workflow, Error> {
    Draft::from_json(&document.to_string().into())?.into_workflow(1)
}

#[track_caller]
fn assert_refused(document: impl ToString, expected: &str) {
    let refusal = read(document).map(drop).unwrap_err().to_string();
    assert!(refusal.contains(expected), "{refusal}");
}

fn chain(names: usize) -> Value {
    let job = |at: usize| {
        (format!("n{at}"), json!({"kind": "a", "after": at.checked_sub(1).map(|it| format!("n{it}"))}))
    };
    json!({"jobs": Value::from_iter((0..names).map(job))})
}

#[test]
fn names_keep_their_order_but_follow_what_they_need() {
    let document = r#"{"jobs": {"z": {"kind": "a", "inputs": "y"}, "b": {"kind": "a"}, "y": {"kind": "a", "after": null}}}"#;
    let nodes = read(format!("\u{feff}{document}\r\n")).unwrap().nodes;
    assert_eq!(
        Vec::from_iter(nodes.iter().map(|node| (&*node.name, node.needs.clone()))),
        [("b", vec![]), ("y", vec![]), ("z", vec![1])]
    );
}

#[test]
fn a_cycle_is_refused_with_the_names_that_form_it_and_no_other() {
    let after = |name: &str| json!({"kind": "a", "after": ["root", name]});
    let jobs = json!({"root": {"kind": "a"}, "after-it": after("b"), "b": after("c"), "c": after("d"), "d": after("b")});
    assert_refused(json!({"jobs": jobs}), "cycle: b -> c -> d -> b");
    assert_refused(json!({"jobs": {"me": {"kind": "a", "for_each": "me"}}}), "cycle: me -> me");
}

#[test]
fn whatever_else_is_wrong_is_refused_with_the_name_at_fault() {
    for (job, expected) in [
        (json!({"after": ["nobody"]}), r#"jobs.b.after: there is no job named "nobody""#),
        (json!({"inputs": {"x": "nobody"}}), r#"jobs.b.inputs: there is no job named "nobody""#),
        (json!({"for_each": "nobody"}), "jobs.b.for_each: there is no job"),
        (json!({"for_each": 3}), "jobs.b.for_each: must be a name or a list, not a number"),
        (json!({"after": [1]}), "jobs.b.after: takes text, not a number"),
        (json!({"afterr": "a"}), "`after`, `inputs`"),
        (json!({"when": "never"}), "jobs.b.when: must be one of succeeded, ended, failed"),
        (json!({"when": "failed"}), "jobs.b.when: can never hold"),
        (json!({"as": "x"}), "jobs.b.as: needs for_each"),
        (json!({"for_each": "a", "payload": {"x": 1}}), "jobs.b.as: is missing"),
        (json!({"for_each": "a", "as": "x", "inputs": {"x": "a"}}), r#"sets the field "x" twice"#),
        (json!({"inputs": "a", "payload": 1}), "jobs.b.inputs: would replace the whole payload"),
        (json!({"inputs": {"x": "a"}, "payload": [1]}), "jobs.b.payload: must be an object"),
        (json!({"key": "k"}), "jobs.b.key: goes at the top"),
        (json!({"debounce": {"key": "k", "for": "1s"}}), "jobs.b.debounce"),
        (json!({"max_attempts": 0}), "jobs.b.max_attempts"),
    ] {
        let mut job = job;
        job["kind"] = "a".into();
        assert_refused(json!({"jobs": {"a": {"kind": "a"}, "b": job}}), expected);
    }
    assert_refused(
        r#"{"jobs": {"a": {"kind": "a"}, "a": {"kind": "b"}}}"#,
        "jobs.a: is the name of two jobs",
    );
    assert_refused(
        r#"{"jobs": {"a": {"kind": "a", "after": [], "after": []}}}"#,
        "jobs.a.after: is given twice",
    );
    assert_refused(r#"{"jobs": {"a b": {"kind": "a"}}}"#, r#""a b" must be"#);
    assert_refused(r#"{"jobs": [{"kind": "a"}]}"#, "jobs: must be an object");
    assert_refused(r#"{"jobs": {}}"#, "at least one job");
    assert_refused(r#"{"kind": "a"}"#, "kind: is unknown");
    assert_refused("{\"jobs\":\n {\"a\": 1,}}", "line 2");
}

#[test]
fn each_limit_is_kept_from_both_sides() {
    assert_eq!(read(chain(MAX_NAMES)).unwrap().nodes.len(), MAX_NAMES);
    assert_refused(chain(MAX_NAMES + 1), "limit of 1000 names");

    let fan_outs = |last: usize| {
        let each = |size| json!({"kind": "a", "for_each": vec![0; size]});
        json!({"jobs": {"a": each(MAX_ELEMENTS - 1), "b": each(last)}})
    };
    assert!(read(fan_outs(1)).is_ok());
    assert_refused(fan_outs(2), "jobs.b.for_each: takes the workflow over the limit of 100000 elements");

    let layers = |later: usize| {
        let first = Vec::from_iter((0..500).map(|at| format!("a{at}")));
        let later = (0..later).map(|at| (format!("b{at:03}"), json!({"kind": "a", "after": first})));
        json!({"jobs": Value::from_iter(first.iter().map(|name| (name.clone(), json!({"kind": "a"}))).chain(later))})
    };
    assert!(read(layers(200)).is_ok());
    assert_refused(layers(201), "jobs.b200: takes the workflow over the limit of 100000 dependencies");
}

/// What becomes of `job`, given that the one before it has succeeded with `result`.
fn deeds(job: &str, result: Body, max_body: u64) -> Vec<Deed> {
    let document = format!(r#"{{"jobs": {{"a": {{"kind": "a"}}, "b": {{"kind": "b", {job}}}}}}}"#);
    let (mut workflow, id) = (read(document).unwrap(), new_id());
    workflow.id = id.as_bytes().to_vec().into();
    let own = Record { job: workflow.take_jobs().unwrap().pop(), ..Record::default() };
    let mut course = Course::open(workflow);
    course.set(Address::Named(0).id(id), Mark::Succeeded);
    let task = course.review(1).remove(0);
    let mut material = course.material(&task, Some(&own), max_body);
    course
        .reads(&task)
        .iter()
        .for_each(|_| _ = material.add(Some(&Record { result: Some(result.clone()), ..Record::default() })));
    let slices = Vec::from_iter(course.slices(&task, &material));
    slices.into_iter().flat_map(|slice| course.take(slice, 1)).map(|(_, deed)| deed).collect()
}

/// The same in lines, each of which is a payload, or why there is none.
fn built(job: &str, result: Body, max_body: u64) -> Vec<String> {
    let text = |body: Option<Body>| Some(String::from_utf8(body?.inline.into()).unwrap());
    let line = |deed| match deed {
        Deed::Start(built) => text(built.map(|(payload, _)| payload)),
        Deed::Make(job) => text(job.payload),
        Deed::Fail(why) => Some(why),
        _ => None,
    };
    deeds(job, result, max_body).into_iter().filter_map(line).collect()
}

#[test]
fn results_and_payloads_are_spliced_byte_for_byte() {
    let built = |job| built(job, Body::json(r#"[1.50, {"z": 1e400,  "a": "\u0041"}]"#), 1000);
    assert_eq!(built(r#""inputs": "a""#), [r#"[1.50, {"z": 1e400,  "a": "\u0041"}]"#]);
    assert_eq!(
        built(r#""payload": {"n": 12345678901234567890123, "\"": null}, "inputs": {"\"": "a"}"#),
        [r#"{"n":12345678901234567890123,"\"":[1.50, {"z": 1e400,  "a": "\u0041"}]}"#]
    );
    assert_eq!(built(r#""for_each": "a""#), ["1.50", r#"{"z": 1e400,  "a": "\u0041"}"#]);
    assert_eq!(
        built(r#""for_each": [1.0, "x"], "as": "it", "after": "a", "payload": {"k": 2.0}"#),
        [r#"{"k":2.0,"it":1.0}"#, r#"{"k":2.0,"it":"x"}"#]
    );
    assert_eq!(
        built(r#""inputs": "a", "when": "ended""#),
        [r#"{"state":"succeeded","result":[1.50, {"z": 1e400,  "a": "\u0041"}],"error":null}"#]
    );
}

#[test]
fn what_cannot_be_built_says_why() {
    let (each, field, picture) =
        (r#""for_each": "a""#, r#""inputs": {"x": "a"}"#, || Body::raw("PNG", "image/png"));
    let list = |size: usize| Body::json(json!(vec![0; size]).to_string());
    let gone = Body { object: "somewhere".into(), object_size: 9, ..Body::default() };
    for (job, result, max_body, expected) in [
        (each, Body::json(r#"{"a": 1}"#), 100, "cannot fan out: the result of a is an object, not a list"),
        (each, Body::json("null"), 100, "cannot fan out: the result of a is null, not a list"),
        (each, list(MAX_ELEMENTS + 1), 1 << 20, "over the limit of 100000 elements"),
        (
            r#""for_each": "a", "as": "x", "inputs": {"y": "a"}"#,
            list(30_000),
            1 << 20,
            "together would be over the limit of 1GiB",
        ),
        (field, picture(), 100, "its payload cannot be built: the result of a is image/png, not JSON"),
        (field, list(49), 100, "over the limit of 100B (limits.body)"),
        (field, gone, 100, "the broker no longer holds the result of a"),
    ] {
        let built = built(job, result, max_body);
        assert!(built.len() == 1 && built[0].contains(expected), "{:?}", built.first());
    }
    assert_eq!(built(r#""inputs": "a""#, picture(), 100), ["PNG"]);
    assert_eq!(built(each, list(MAX_ELEMENTS), 1 << 20).len(), MAX_ELEMENTS);
}

/// A workflow in which `b` takes the result of `a`, which has succeeded, and the record of `b`.
fn second_of_two() -> (Course, Record) {
    let mut workflow =
        read(json!({"jobs": {"a": {"kind": "a"}, "b": {"kind": "b", "inputs": "a"}}})).unwrap();
    let id = new_id();
    workflow.id = id.as_bytes().to_vec().into();
    let mut record = Record::default();
    lifecycle::apply(&mut record, Event::arrival(workflow.take_jobs().unwrap().pop().unwrap()));
    let mut course = Course::open(workflow);
    course.set(Address::Named(0).id(id), Mark::Succeeded);
    (course, record)
}

#[test]
fn a_payload_is_only_built_again_from_a_need_that_has_run_again() {
    let (mut course, mut own) = second_of_two();
    let task = course.review(1).remove(0);
    let mut start = |replay, result: &'static str| {
        let mut material = course.material(&task, Some(&own), 100);
        let job = Some(Job { replay, ..Job::default() });
        material.add(Some(&Record { job, result: Some(Body::json(result)), ..Record::default() }));
        let slice = course.slices(&task, &material).next().unwrap();
        own.awaits = true;
        workflow::obey(&mut own, course.take(slice, 1).remove(0).1, 1, 1);
        own.job.clone().unwrap().payload.unwrap().inline
    };
    assert_eq!([start(0, "1"), start(0, "2"), start(1, "3")], ["1", "1", "3"]);
}

#[test]
fn a_store_that_has_missed_a_release_takes_the_payload_that_was_released() {
    let (_, mut record) = second_of_two();
    record.job.as_mut().unwrap().payload = Some(Body::json("null"));
    let released = Job { step: 1, payload: Some(Body::json("7")), ..record.job.clone().unwrap() };
    lifecycle::apply(&mut record, Event::new(released, State::Dead));
    assert_eq!(record.job.unwrap().payload, Some(Body::json("7")));
}

#[test]
fn an_element_that_was_made_from_a_forgotten_list_runs_again_if_the_new_one_differs() {
    let element = |payload: &'static str| Job { payload: Some(Body::json(payload)), ..Job::default() };
    let made_again_as = |payload| {
        let mut record = Record::default();
        lifecycle::apply(&mut record, Event::new(element("1"), State::Succeeded));
        if let Some(event) = workflow::obey(&mut record, Deed::Make(element(payload).into()), 1, 1) {
            lifecycle::apply(&mut record, event);
        }
        (record.state(), record.job.unwrap().payload.unwrap())
    };
    assert_eq!(made_again_as("1"), (State::Succeeded, Body::json("1")));
    assert_eq!(made_again_as("2"), (State::Queued, Body::json("2")));
}

#[test]
fn large_elements_are_compared_although_each_is_in_an_object_of_its_own() {
    let element = |letter: &str, object: &str| {
        let list = Body::json(format!(r#"["{}"]"#, letter.repeat(200_000)));
        let Some(Deed::Make(job)) = deeds(r#""for_each": "a""#, list, 1 << 20).pop() else {
            panic!("no job")
        };
        let payload =
            Body { inline: Default::default(), object: object.into(), ..job.payload.clone().unwrap() };
        Job { payload: Some(payload), ..*job }
    };
    for (letter, runs_again) in [("x", false), ("y", true)] {
        let mut record = Record::default();
        lifecycle::apply(&mut record, Event::new(element("x", "first"), State::Succeeded));
        let event = workflow::obey(&mut record, Deed::Make(element(letter, "second").into()), 1, 1);
        assert_eq!(event.is_some(), runs_again);
    }
}

/// Whether `b` is run again, once a restored store has heard this of the jobs that a replay had sent.
/// It knows a fan-out of two dead elements, and that `b` had run after that.
fn is_redone_after(heard: &[(Address, Mark)]) -> bool {
    let jobs =
        json!({"a": {"kind": "a", "for_each": [1, 2]}, "b": {"kind": "b", "after": "a", "when": "ended"}});
    let (mut workflow, id) = (read(json!({"jobs": jobs})).unwrap(), new_id());
    workflow.id = id.as_bytes().to_vec().into();
    workflow.nodes[0].round = 1;
    workflow.nodes[0].spread = Some(Spread { marks: vec![2 * 16 + Mark::Dead as u32], ..Spread::default() });
    workflow.nodes[0].set_mark(Mark::Skipped);
    workflow.nodes[1].set_mark(Mark::Succeeded);
    let (mut course, b) = (Course::open(workflow), Address::Named(1).id(id));
    for (address, mark) in heard {
        let notice = Notice { workflow: id, job: address.id(id), mark: *mark, redone: 1 };
        course.carry_on(notice);
        course.note(notice);
        course.review(0);
    }
    course.review(9).iter().any(|task| (task.job, &task.work) == (b, &Work::Replay))
}

#[test]
fn a_forgotten_replay_redoes_only_what_cannot_have_run_since() {
    let [first, second] = [0, 1].map(|index| Address::Element { round: 1, position: 0, index });
    assert!(is_redone_after(&[(first, Mark::Dead), (second, Mark::Queued)]));
    assert!(!is_redone_after(&[(first, Mark::Dead), (second, Mark::Dead)]));
    let b = Address::Named(1);
    assert!(!is_redone_after(&[(b, Mark::Queued), (first, Mark::Succeeded), (b, Mark::Succeeded)]));
    assert!(!is_redone_after(&[(first, Mark::Succeeded), (b, Mark::Succeeded)]));
}

#[test]
fn a_skipped_job_is_not_replayed_if_a_restored_store_hears_that_it_has_run_since() {
    for (heard, is_replayed) in [(Mark::Skipped, true), (Mark::Succeeded, false), (Mark::Dead, false)] {
        let jobs = json!({"a": {"kind": "a"}, "b": {"kind": "b", "after": "a"}});
        let (mut workflow, id) = (read(json!({"jobs": jobs})).unwrap(), new_id());
        workflow.id = id.as_bytes().to_vec().into();
        workflow.nodes[0].set_mark(Mark::Dead);
        workflow.nodes[1].set_mark(Mark::Skipped);
        let mut course = Course::open(workflow);
        for (position, mark) in [(0, Mark::Succeeded), (1, heard)] {
            course.note(Notice { workflow: id, job: Address::Named(position).id(id), mark, redone: 0 });
            course.review(0);
        }
        assert_eq!(course.review(9).iter().any(|task| task.work == Work::Replay), is_replayed);
    }
}
