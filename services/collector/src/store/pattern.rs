//! What errors have in common that differ only in numbers and ids.

const HEAD_BYTES: usize = 100;
/// A traceback begins like every other, and says what happened at its end.
const TAIL_BYTES: usize = 160;
/// Never empty, since an empty filter matches every job.
const NO_ERROR: &str = "(no error)";
const SHORTEST_ID: usize = 6;
const UUID_BYTES: usize = 36;

/// `error` on one short line, with `#` for each number and id.
pub fn pattern(error: &str) -> String {
    let (mut out, mut rest) = (String::new(), error);
    while let Some(first) = rest.chars().next() {
        let word = rest.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        let mut taken = word.len().max(first.len_utf8());
        if rest.get(..UUID_BYTES).is_some_and(|start| start.parse::<uuid::Uuid>().is_ok()) {
            taken = UUID_BYTES;
            push_number(&mut out);
        } else if is_id(word) {
            push_number(&mut out);
        } else if first.is_whitespace() || first.is_control() {
            out.extend((!out.ends_with(' ')).then_some(' '));
        } else {
            rest[..taken]
                .chars()
                .for_each(|c| if c.is_ascii_digit() { push_number(&mut out) } else { out.push(c) });
        }
        rest = &rest[taken..];
    }
    match out.trim() {
        "" => NO_ERROR.to_owned(),
        short if short.len() <= HEAD_BYTES + TAIL_BYTES => short.to_owned(),
        long => {
            let (head, tail) =
                (long.floor_char_boundary(HEAD_BYTES), long.ceil_char_boundary(long.len() - TAIL_BYTES));
            format!("{} … {}", &long[..head], &long[tail..])
        }
    }
}

/// A hexadecimal number, or a word in which digits and letters keep changing places.
fn is_id(word: &str) -> bool {
    let digits = word.strip_prefix("0x").unwrap_or(word).as_bytes();
    let changes =
        digits.windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count();
    let is_hex = digits.iter().all(u8::is_ascii_hexdigit) && word.bytes().any(|byte| byte.is_ascii_digit());
    word.len() >= SHORTEST_ID && (is_hex || changes >= 3)
}

/// A fraction is one number, so that "after 2s" and "after 2.5s" are alike.
fn push_number(out: &mut String) {
    if out.ends_with("#.") {
        out.pop();
    } else if !out.ends_with('#') {
        out.push('#');
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn numbers_and_ids_are_left_out() {
        for (error, expected) in [
            ("timed out after 2.5s on 10.0.0.17:5432", "timed out after #s on #:#"),
            ("no user 0198c2de-abcd-7bbb-8ccc-dddddddddddd.", "no user #."),
            ("commit 9fceb02 at 0x7ffe, request req_4eC39HqLyj", "commit # at #, request req_#"),
            ("  a decade\n\tof\0faded photo7.png ", "a decade of faded photo#.png"),
            (" \n", NO_ERROR),
        ] {
            assert_eq!(pattern(error), expected);
        }
    }

    #[test]
    fn tracebacks_differ_by_their_ends() {
        let traceback = |end| pattern(&format!("Traceback:\n{}{end}", "  File x, line 1\n".repeat(50)));
        assert_ne!(traceback("KeyError"), traceback("OSError"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_gives_one_short_line(error in prop::collection::vec(any::<char>(), 0..400)) {
            let pattern = pattern(&String::from_iter(error));
            prop_assert!((1..300).contains(&pattern.len()) && !pattern.contains(char::is_control));
        }
    }
}
