//! `compare.parsed` calls two bodies the same exactly when a plain model of them does.

use fastrand::Rng;
use onceward::headers::Headers;
use onceward::idempotency::Compare;

use super::{Census, for_seeds, one_in, pick};

/// Few, so that they repeat. Some differ only in ways that a careless parser would merge.
const TEXTS: [&str; 14] =
    ["", "a", "A", "b", "ab", "1", "é", "e\u{301}", "\"", "\\", "a\",\"b", "a b", "a+b", "a&b=%41"];
const WORDS: [&str; 14] = [
    "0",
    "-0",
    "1",
    "1.0",
    "1e0",
    "10",
    "9007199254740992",
    "9007199254740993",
    "18446744073709551615",
    "18446744073709551614",
    "1e400",
    "true",
    "false",
    "null",
];

#[derive(Clone, Debug, PartialEq)]
enum Json {
    Word(&'static str),
    Text(&'static str),
    List(Vec<Json>),
    Object(Vec<(&'static str, Json)>),
}

impl Json {
    fn random(rng: &mut Rng, depth: u32) -> Self {
        let size = rng.usize(..4);
        match rng.u32(if depth == 0 { 0..2 } else { 0..5 }) {
            0 => Self::Word(pick(rng, &WORDS)),
            1 => Self::Text(pick(rng, &TEXTS)),
            2 => Self::List((0..size).map(|_| Self::random(rng, depth - 1)).collect()),
            _ => {
                Self::Object((0..size).map(|_| (name(rng), Self::random(rng, depth - 1))).collect())
            }
        }
    }

    /// Makes one small change, which may or may not change what it says.
    fn alter(&mut self, rng: &mut Rng) {
        match self {
            Self::List(items) if !items.is_empty() && !one_in(rng, 8) => {
                let index = rng.usize(..items.len());
                match rng.u32(..4) {
                    0 => rng.shuffle(items),
                    1 => _ = items.remove(index),
                    _ => items[index].alter(rng),
                }
            }
            Self::Object(members) if !members.is_empty() && !one_in(rng, 8) => {
                let index = rng.usize(..members.len());
                match rng.u32(..6) {
                    0 | 1 => rng.shuffle(members),
                    2 => members.push(members[index].clone()),
                    3 => members[index].0 = name(rng),
                    _ => members[index].1.alter(rng),
                }
            }
            // The neighbour in the list is the likeliest to be taken for it.
            Self::Word(word) if rng.bool() => {
                *word = WORDS[WORDS.iter().position(|it| it == word).unwrap() ^ 1]
            }
            _ if rng.bool() => *self = Self::List(vec![self.clone()]),
            _ => *self = Self::random(rng, 1),
        }
    }

    fn says_the_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(a), Self::List(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.says_the_same(b))
            }
            (Self::Object(a), Self::Object(b)) => TEXTS.iter().all(|name| {
                Self::List(values(a, name)).says_the_same(&Self::List(values(b, name)))
            }),
            _ => self == other,
        }
    }

    /// With white space and escapes at random.
    fn write(&self, rng: &mut Rng) -> String {
        let text = match self {
            Self::Word(word) => (*word).to_owned(),
            Self::Text(text) if rng.bool() => serde_json::to_string(text).unwrap(),
            Self::Text(text) => {
                format!(
                    "\"{}\"",
                    text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>()
                )
            }
            Self::List(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(|it| it.write(rng))).join(","))
            }
            Self::Object(members) => {
                let mut member = |(name, value): &(&'static str, Json)| {
                    format!("{}:{}", Self::Text(name).write(rng), value.write(rng))
                };
                format!("{{{}}}", Vec::from_iter(members.iter().map(&mut member)).join(","))
            }
        };
        [pick(rng, &["", "", " ", "\r\n\t"]), &text, pick(rng, &["", "", " "])].concat()
    }
}

fn name(rng: &mut Rng) -> &'static str {
    let most = pick(rng, &[3, TEXTS.len()]);
    pick(rng, &TEXTS[..most])
}

/// The values of one name, in the order in which they were written.
fn values<T: Clone>(members: &[(&str, T)], name: &str) -> Vec<T> {
    members.iter().filter(|(own, _)| *own == name).map(|(_, value)| value.clone()).collect()
}

fn is_same(content_type: &str, ignore: &[&str], a: &str, b: &str) -> bool {
    let ignore = ignore.iter().map(|pointer| pointer.parse().unwrap()).collect();
    let compare = Compare { parsed: true, ignore, headers: Vec::new() };
    let headers = Headers::from_iter([("content-type", content_type)]);
    compare.of(&headers, a.as_bytes()).has_same_body(&compare.of(&headers, b.as_bytes()))
}

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const OUTCOMES: [&str; 3] = ["unchanged", "reordered", "different"];

fn count(census: &mut Census, is_equal: bool, says_the_same: bool) {
    census.count(match (is_equal, says_the_same) {
        (true, _) => "unchanged",
        (false, true) => "reordered",
        (false, false) => "different",
    });
}

#[test]
fn json_is_the_same_only_if_it_says_the_same() {
    for_seeds(20_000, &OUTCOMES, |rng, census| {
        let first = Json::random(rng, 3);
        let mut retry = first.clone();
        retry.alter(rng);
        let (a, b, expected) = (first.write(rng), retry.write(rng), first.says_the_same(&retry));
        assert_eq!(is_same(JSON, &[], &a, &b), expected, "{a}\n{b}");
        count(census, first == retry, expected);
    });
}

#[test]
fn ignore_hides_its_member_and_nothing_else() {
    for_seeds(10_000, &OUTCOMES, |rng, census| {
        let mut body = Json::Object((0..3).map(|_| (name(rng), Json::random(rng, 2))).collect());
        let first = body.clone();
        body.alter(rng);
        let without_a = |json: &Json| match json {
            Json::Object(members) => {
                Json::Object(members.iter().filter(|it| it.0 != "a").cloned().collect())
            }
            other => other.clone(),
        };
        let (a, b) = (first.write(rng), body.write(rng));
        let expected = without_a(&first).says_the_same(&without_a(&body));
        assert_eq!(is_same(JSON, &["/a"], &a, &b), expected, "{a}\n{b}");
        count(census, first == body, expected);
    });
}

#[test]
fn a_form_is_the_same_only_if_each_name_has_the_same_values_in_order() {
    let encode = |text: &str, rng: &mut Rng| -> String {
        let spell = |byte: u8| match byte {
            b' ' if rng.bool() => "+".to_owned(),
            _ if byte.is_ascii_alphanumeric() && rng.bool() => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        text.bytes().map(spell).collect()
    };
    for_seeds(10_000, &OUTCOMES, |rng, census| {
        let value = |rng: &mut Rng| if rng.bool() { pick(rng, &TEXTS) } else { pick(rng, &WORDS) };
        let first: Vec<_> = (0..rng.usize(1..5)).map(|_| (name(rng), value(rng))).collect();
        let (mut retry, index) = (first.clone(), rng.usize(..first.len()));
        match rng.u32(..5) {
            0 => retry[index].0 = name(rng),
            1 => retry[index].1 = value(rng),
            2 => retry.push(first[index]),
            _ => rng.shuffle(&mut retry),
        }
        let expected = TEXTS.iter().all(|name| values(&first, name) == values(&retry, name));
        let [a, b] = [&first, &retry].map(|fields| {
            let field = |(name, value): &(&str, &str)| {
                format!("{}={}", encode(name, rng), encode(value, rng))
            };
            Vec::from_iter(fields.iter().map(field)).join("&")
        });
        assert_eq!(is_same(FORM, &[], &a, &b), expected, "{a}\n{b}");

        let [a, b] = [&first, &retry].map(|fields| {
            let part = |(name, value): &(&str, &str)| {
                let name = TEXTS.iter().position(|it| it == name).unwrap();
                format!("--x\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
            };
            fields.iter().map(part).collect::<String>() + "--x--\r\n"
        });
        assert_eq!(is_same("multipart/form-data; boundary=x", &[], &a, &b), expected, "{a}\n{b}");
        count(census, first == retry, expected);
    });
}

#[test]
fn what_an_application_may_read_differently_is_different() {
    let deep = |inner: &str| ["[".repeat(100_000), inner.to_owned(), "]".repeat(100_000)].concat();
    for (content_type, a, b) in [
        (FORM, "a[][x]=1&a[][y]=2&a[][x]=3", "a[][x]=1&a[][x]=3&a[][y]=2"),
        (FORM, "a", "a="),
        (FORM, r#"{"a":"1+1"}"#, r#"{"a":"1 1"}"#),
        (JSON, r#""\ud800""#, r#""\ud801""#),
        (JSON, "[1,2]", "[1 2]"),
        (JSON, "{} 1", "{} 2"),
        (JSON, &deep("1"), &deep("2")),
        ("text/plain", "[1,2]", "[1, 2]"),
    ] {
        assert!(!is_same(content_type, &[], a, b), "{:.80}", a);
    }
}

#[test]
fn ignore_reaches_into_objects_arrays_and_forms() {
    let ignore = ["/meta/sent", "/items/0/nonce"];
    let first = r#"{"meta":{"sent":1,"by":"a"},"items":[{"nonce":1},{"nonce":2}]}"#;
    assert!(is_same(
        JSON,
        &ignore,
        first,
        r#"{"meta":{"by":"a"},"items":[{"nonce":[]},{"nonce":2}]}"#
    ));
    assert!(!is_same(
        JSON,
        &ignore,
        first,
        r#"{"meta":{"by":"a"},"items":[{"nonce":1},{"nonce":3}]}"#
    ));
    assert!(is_same(FORM, &ignore, "meta[sent]=1&a=1", "a=1&meta%5Bsent%5D[at]=2"));
    assert!(!is_same(FORM, &ignore, "meta[sentence]=1", "meta[sentence]=2"));
}
