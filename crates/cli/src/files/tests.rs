use std::io::{self, Cursor, Read};

use super::*;

/// Hands over one byte at a time, so that every boundary falls between two reads.
struct Trickle(Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

fn options(flags: &str) -> Options {
    #[derive(clap::Parser)]
    struct Command {
        #[command(flatten)]
        options: Options,
    }
    <Command as clap::Parser>::parse_from(["test"].into_iter().chain(flags.split_whitespace())).options
}

fn transcript(file: Result<Items, Error>) -> Vec<String> {
    let items = file.map_or_else(|error| vec![Err(error)], Iterator::collect);
    let show = |item: Result<Item, Error>| match item {
        Ok(Item::Job { line, request }) => {
            let payload =
                request.strip_prefix(r#"{"kind":"k","payload":"#).and_then(|rest| rest.strip_suffix('}'));
            format!("{line} {}", payload.unwrap_or(&request))
        }
        Ok(Item::Bad { line, reason }) => format!("{line} bad: {reason}"),
        Ok(Item::Note { line, text }) => format!("{line} note: {text}"),
        Err(error) => format!("stop: {error}"),
    };
    items.into_iter().map(show).collect()
}

fn read(name: &str, flags: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    let (named, options) = (Format::by_extension(Path::new(name)), options(flags));
    let source = Cursor::new(bytes.as_ref().to_vec());
    let at_once = transcript(super::read(source.clone(), named, &options));
    assert_eq!(transcript(super::read(Trickle(source), named, &options)), at_once);
    at_once
}

/// An expected line that ends in `…` matches by its start.
#[track_caller]
fn check(name: &str, flags: &str, bytes: impl AsRef<[u8]>, expected: &[&str]) {
    let actual = read(name, flags, bytes);
    let matches = |(actual, expected): (&String, &&str)| match expected.strip_suffix('…') {
        Some(start) => actual.starts_with(start),
        None => actual == expected,
    };
    assert!(actual.len() == expected.len() && actual.iter().zip(expected).all(matches), "{actual:#?}");
}

#[track_caller]
fn csv(bytes: impl AsRef<[u8]>, expected: &[&str]) {
    check("a.csv", "--kind k", bytes, expected);
}

#[track_caller]
fn payloads(text: &str, expected: &[&str]) {
    check("-", "--kind k", text, expected);
}

#[test]
fn a_table_gives_the_same_jobs_however_it_was_saved() {
    let clean = "id,name\n007,Zoë\n8,\"a, \"\"b\"\"\nc\"\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let mut files = vec![
        utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
    ];
    let separated = |by: &str| clean.replace(',', by).replace(&format!("a{by}"), "a,");
    let texts = [
        clean.to_owned(),
        clean.trim_end().to_owned(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        separated(";"),
        separated("\t"),
        separated(" , "),
        format!("\u{feff}{clean}\u{1a}"),
        format!("sep=|\n{}", separated("|")),
        format!("Staff list\n\n{clean}"),
        format!("Staff list,\n{clean}"),
        format!("# exported today\n{clean}"),
        format!("```csv\n{clean}```\n"),
        format!("\n\n{clean},\n  \n\n"),
        "id,name,\n007,Zoë,\n8,\"a, \"\"b\"\"\nc\",\n".to_owned(),
        "id,name\n007,Zoë,\n8,\"a, \"\"b\"\"\nc\",\n".to_owned(),
    ];
    files.extend(texts.map(String::into_bytes));
    for file in files {
        for name in ["a.CSV", "-"] {
            let items = read(name, "--kind k", &file);
            let items = items.iter().filter(|item| !item.contains("note:"));
            let jobs: Vec<_> = items.map(|item| item.split_once(' ').unwrap().1).collect();
            let expected = [r#"{"id":"007","name":"Zoë"}"#, r#"{"id":"8","name":"a, \"b\"\nc"}"#];
            assert_eq!(jobs, expected, "{name}: {:?}", String::from_utf8_lossy(&file));
        }
    }
}

#[test]
fn bad_rows_are_named_by_line_and_the_rest_go_on() {
    csv(
        "a,b\r1,\"x\ry\"\r2\r3,x,y\r4,x,\r\"5\"x,y\r6, 5\" disk\r7,\" z \"\r8,\r9,z\rTotal,45\r",
        &[
            r#"2 {"a":"1","b":"x\ny"}"#,
            "4 bad: the row has only 1 of…",
            "5 bad: the row has 3 cells…",
            "6 bad: the row has 3 cells…",
            "7 bad: cell 1 goes on after…",
            r#"8 {"a":"6","b":"5\" disk"}"#,
            r#"9 {"a":"7","b":" z "}"#,
            r#"10 {"a":"8","b":""}"#,
            r#"11 {"a":"9","b":"z"}"#,
            "12 bad: this looks like a row of totals…",
        ],
    );
    csv("a,b\n1,x,y\n2,x\n3,x,y\n4,x,y\n", &["2 bad…", r#"3 {"a":"2","b":"x"}"#, "4 bad…", "5 bad…"]);
    csv("a,b\nTotal,1\nShell,2\n", &[r#"2 {"a":"Total","b":"1"}"#, r#"3 {"a":"Shell","b":"2"}"#]);
}

#[test]
fn an_unclosed_quote_never_swallows_rows() {
    csv("a,b\n1,x\n2,\"y\n3,z\n", &[r#"2 {"a":"1","b":"x"}"#, "stop: line 3: a quote opens here…"]);
    csv("a,b\n2,\"y\n3,\"z\"\n", &["stop: line 2: a quote opens here…"]);
}

#[test]
fn odd_headers_lose_no_cell() {
    csv(
        ",a,a,a_2\n0,x,y,z\n",
        &[
            "1 note: column 1 has no name…",
            "1 note: column 3 repeats…",
            r#"2 {"column_1":"0","a":"x","a_3":"y","a_2":"z"}"#,
        ],
    );
    csv(
        "a,b\n1,x\n\u{feff}a,b\n2,y\n",
        &[r#"2 {"a":"1","b":"x"}"#, "3 note: skipped…", r#"4 {"a":"2","b":"y"}"#],
    );
    csv("a;b\n1,5;2,5\n", &[r#"2 {"a":"1,5","b":"2,5"}"#]);
    csv("a,b\nx,n/a\ny,1\nz,2\n", &[r#"2 {"a":"x","b":"n/a"}"#, "3 {…", "4 {…"]);
    csv("#,name\n1,Ada\n", &[r##"2 {"#":"1","name":"Ada"}"##]);
    csv("a,b\n", &[]);
    csv("", &[]);
}

#[test]
fn an_ambiguous_table_stops_and_the_named_flag_settles_it() {
    for (name, text, stop, flag, first) in [
        ("a.csv", "a,b;c\nx,y;z\n", "1: the cells could be", "--delimiter ;", r#"2 {"a,b":"x,y","c":"z"}"#),
        (
            "a.csv",
            "land,2024\nFR,1\n",
            "1: \"2024\" looks like data",
            "--header-line 1",
            r#"2 {"land":"FR","2024":"1"}"#,
        ),
        (
            "a.csv",
            "who\nDoe, Jo\nRoe, Al\n",
            "1: this line names fewer",
            "--header-line 1 --delimiter ;",
            r#"2 {"who":"Doe, Jo"}"#,
        ),
        (
            "a.csv",
            "g,h\na,b\n1,2\n3,4\n",
            "2: this looks like a second",
            "--header-line 2",
            r#"3 {"a":"1","b":"2"}"#,
        ),
        (
            "a.csv",
            "Staff\n\nwho\nJo\n",
            "3: this looks like a second",
            "--header-line 3",
            r#"4 {"who":"Jo"}"#,
        ),
        ("-", "\"a\"\n\"b\"\n", "1: the format is unclear", "--format jsonl", r#"1 "a""#),
        ("-", "[1]\n[2]\n", "1: this array could be", "--format jsonl", "1 [1]"),
        ("a.jsonl", "[1,2]\n", "1: this array could be", "--format json", "1 1"),
    ] {
        check(name, "--kind k", text, &[&format!("stop: line {stop}…")]);
        assert_eq!(read(name, &format!("--kind k {flag}"), text)[0], first);
    }
    check("a.csv", "", "a,b\n1,2\n", &["stop: the rows of this file are payloads…"]);
    csv(b"PK\x03\x04...", &["stop: line 1: this file is a workbook…"]);
}

#[test]
fn other_encodings_are_refused_until_named() {
    for (name, word) in [
        ("windows-1252", "Größe"),
        ("windows-1250", "Dvořák"),
        ("windows-1251", "Привет"),
        ("shift_jis", "表示する"),
        ("macintosh", "José"),
    ] {
        let job = format!(r#"{{"a":"{word}"}}"#);
        for (file, text) in [("a.csv", format!("a\n{word}\n")), ("a.jsonl", format!("\n{job}\n"))] {
            let bytes = encoding_by_name(name).unwrap().encode(&text).0;
            let refusal = "stop: line 2: this is not UTF-8. Name the file's encoding, as in --encoding…";
            check(file, "--kind k", &bytes, &[refusal]);
            check(file, &format!("--kind k --encoding {name}"), &bytes, &[&format!("2 {job}")]);
        }
    }
    let late = [b"a\n", "x\n".repeat(200).as_bytes(), b"\"y\n\xe9\"\nz\n"].concat();
    assert!(read("a.csv", "--kind k", late)[200].starts_with("stop: line 203: this is not UTF-8"));
    csv(b"a\0\n\0x\0", &["stop: line 1: this is not UTF-8 text. If it is UTF-16, pass --encoding…"]);
    check("a.csv", "--kind k --encoding utf-16le", b"a\0\n\0x\0", &[r#"2 {"a":"x"}"#]);
}

#[test]
fn a_mark_wins_over_the_flag_and_nothing_is_replaced() {
    check("a.csv", "--kind k --encoding windows-1252", "\u{feff}a\né\u{fffd}", &["2 {\"a\":\"é\u{fffd}\"}"]);
    check("a.csv", "--kind k --encoding gbk", b"\xff\xfea\0\n\0\xe9\0", &[r#"2 {"a":"é"}"#]);
    check("a.csv", "--kind k --encoding shift_jis", b"a\n\x81 \n", &["stop: line 2: this is not Shift_JIS…"]);
    csv(b"\xef\xbb\xbfa\n\xe9\n", &["stop: line 2: this is not UTF-8…"]);
    csv(b"\xff\xfea\0\n\0x\0y", &["stop: line 2: this is not UTF-16LE…"]);
}

#[test]
fn keys_come_from_a_column_or_a_field() {
    let flags = "--kind k --key-column id";
    let keyed = r#"2 {"kind":"k","key":"07","payload":{"ID":"07","b":"x"}}"#;
    check("a.csv", flags, "ID,b\n07,x\n,y\n", &[keyed, "3 bad: the row's key is empty"]);
    check(
        "a.csv",
        flags,
        "a,b\n1,2\n",
        &[r#"stop: line 1: --key-column "id" is not one of the columns ["a", "b"]"#],
    );
    let keyed = r#"1 {"kind":"k","key":"12345678901234567890123","payload":{"id":12345678901234567890123}}"#;
    let text = "{\"id\":12345678901234567890123}\n{}\n{\"id\":null}";
    check("-", flags, text, &[keyed, "2 bad: there is no field…", "3 bad: the key field…"]);
}

#[test]
fn json_passes_through_byte_for_byte_in_every_layout() {
    let item = r#"{"z": 1e999, "a":[1.50,"]}\"\\"], "é":"\u00e9"}"#;
    let (first, second) = (format!("1 {item}"), format!("2 {item}"));
    for text in [
        format!("{item}\n{item}"),
        format!("\u{feff}{item}\r\n\u{feff}{item}\r\n\r\n"),
        format!("{item},\r{item} // last\r"),
        format!("[{item},\n{item}]"),
        format!("[{item} , // first\n{item},\n]\n"),
    ] {
        payloads(&text, &[&first, &second]);
    }
    payloads(
        "{\r\n \"a\": [\r\n  1\r\n ]\r\n}{}\n{\n\"b\":\n{}\n}",
        &[r#"1 { "a": [  1 ]}"#, "5 {}", r#"6 {"b":{}}"#],
    );
    payloads("// jobs\n[1, \"a,b\",\n[2], null]", &["2 1", r#"2 "a,b""#, "3 [2]", "3 null"]);
    check("a.jsonl", "--kind k", "[1]\n[2]\n3\n", &["1 [1]", "2 [2]", "3 3"]);
    check("-", "", "[{\"kind\":\"a\"}]\n[7]", &[r#"1 {"kind":"a"}"#, "2 bad: a job is an object…"]);
}

#[test]
fn a_broken_json_line_spoils_only_itself() {
    for broken in [
        "{",
        r#"{"a":"#,
        r#"{"a":1,"#,
        r#"{"a":["#,
        r#"{"a":"x"#,
        "{'a':1}",
        r#"{"a":1}}"#,
        r#"{"a":1},"b":{}}"#,
        "oops {}",
        "}",
    ] {
        payloads(
            &format!("{{}}\n{broken}\n{{\"n\":3}}\n"),
            &["1 {}", "2 bad: invalid JSON…", r#"3 {"n":3}"#],
        );
    }
    payloads("{}\n{\"a\":\n\n{}\n{}", &["1 {}", "2 bad: invalid JSON…", "4 {}", "5 {}"]);
    check("a.jsonl", "--kind k", "1\n12 Main St\n1,2\n\"x\n7", &["1 1", "2 bad…", "3 bad…", "4 bad…", "5 7"]);
}

#[test]
fn json_whose_structure_is_lost_stops() {
    payloads("[1,\n{\"a\":\n", &["1 1", "stop: line 2: invalid JSON: it breaks off at the end of line 2…"]);
    payloads("[1,\n2,\n", &["1 1", "2 2", "stop: line 3: the file ends inside the array…"]);
    payloads("[1,\n23", &["1 1", "stop: line 2: the file ends inside the array…"]);
    payloads("[\"a\": {}]", &["stop: line 1: invalid JSON: other text follows…"]);
    payloads("{\n  \"a\": \"x,\n  \"b\": {}\n}\n", &["stop: line 1: invalid JSON…"]);
    payloads("[{\n\"a\": NaN\n}, 2]", &["stop: line 1: invalid JSON: expected value at line 2, column 6…"]);
    for broken in ["{\"a\": NaN, \"b\":\n  {}\n}", "{\n\"a\": NaN, \"b\":\n{}\n}", "{\"a\": x\n}"] {
        payloads(broken, &["stop: line 1: invalid JSON…"]);
    }
    payloads(&"{\"a\":[\n".repeat(100), &["stop: line 1: invalid JSON…"]);
}

#[test]
fn an_oversized_row_is_passed_over() {
    for (name, before, after, expected) in
        [(Format::Csv, "a\n\"", "\"\nz\n", r#"3 {"a":"z"}"#), (Format::Jsonl, "\n\"", "\"\n1\n", "3 1")]
    {
        let source =
            before.as_bytes().chain(io::repeat(b'x').take(MAX_ROW_BYTES as u64 + 1)).chain(after.as_bytes());
        let items = transcript(super::read(source, Some(name), &options("--kind k")));
        assert_eq!(items, [&format!("2 bad: {}", too_large()), expected]);
    }
}

#[test]
fn a_large_file_is_read_only_as_far_as_asked() {
    for text in [format!("a,b\n{}", "1,2\n".repeat(500_000)), format!("[{}1]", "1,".repeat(1_000_000))] {
        let progress = ProgressBar::hidden();
        let mut file =
            super::read(progress.wrap_read(Cursor::new(text)), None, &options("--kind k")).unwrap();
        assert!(matches!(file.nth(1_000), Some(Ok(Item::Job { .. }))));
        assert!((1..500_000).contains(&progress.position()));
    }
}
