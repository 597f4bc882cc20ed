//! Random documents, spelled and split at random. serde_json says what they hold.

use fastrand::Rng;
use serde_json::Value;

use crate::{EVENTS, JSON, pointer, reader};

const SEEDS: u64 = 1500;
const NAMES: [&str; 8] = ["a", "ab", "0", "1", "", "a/b", "~é😀", "\"\\\n"];
const POINTERS: [&str; 12] = [
    "/a",
    "/ab",
    "/0",
    "/",
    "/a/a",
    "/a/1",
    "/1/0",
    "/a~1b",
    "/~0é😀/a",
    "/\"\\\n",
    "/0/1/0",
    "/a",
];
const WORDS: [&str; 9] =
    ["null", "true", "0", "-3", "2.5", "1e3", "25E-1", "1e30", "18446744073709551614"];
const TEXTS: [&str; 7] = ["", "12", "0.5", "-1", "1x", "\\", "\"}],\"a\":{\"a\":9},\n\ndata: ["];
const NOT_JSON: [&str; 5] = ["[DONE]", "ping", "{\"a\":\"", "{\"a\":7,\"b\":[[", ""];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn space(rng: &mut Rng) -> &'static str {
    pick(rng, &["", "", "", " ", "\n", "\t\n "])
}

fn string(rng: &mut Rng, text: &str) -> String {
    let spell = |letter: char| {
        if rng.u8(..4) == 0 {
            letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        } else {
            let quoted = Value::from(letter.to_string()).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        }
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

fn value(rng: &mut Rng, depth: u8) -> String {
    let text = match rng.u8(..if depth == 0 { 3 } else { 6 }) {
        0 => rng.u32(..).to_string(),
        1 => pick(rng, &WORDS).to_owned(),
        2 => {
            let text = pick(rng, &TEXTS);
            string(rng, text)
        }
        _ => container(rng, depth - 1),
    };
    format!("{}{text}{}", space(rng), space(rng))
}

fn container(rng: &mut Rng, depth: u8) -> String {
    let mut names = NAMES;
    rng.shuffle(&mut names);
    let names = names[..rng.usize(..8)].iter();
    if rng.bool() {
        let elements: Vec<_> = names.map(|_| value(rng, depth)).collect();
        return format!("[{}{}]", elements.join(","), space(rng));
    }
    let member = |name: &&str| format!("{}{}:{}", string(rng, name), space(rng), value(rng, depth));
    let members: Vec<_> = names.map(member).collect();
    format!("{{{}{}}}", space(rng), members.join(","))
}

fn event(rng: &mut Rng, data: &str, ending: &str) -> String {
    let mut event = String::new();
    for line in data.split('\n') {
        if rng.u8(..4) == 0 {
            event += pick(rng, &[": {\"a\":9}", "event: delta", "id: 1", "data", "datum:{"]);
            event += ending;
        }
        event += &format!("{}{line}{ending}", pick(rng, &["data:", "data: "]));
    }
    event + ending
}

fn count(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    value.as_u64().or((number >= 0.0).then_some(number.ceil() as u64))
}

/// Compares the values after each document of a body.
fn compare(content_type: &str) {
    let mut found = [0; POINTERS.len()];
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut reader = reader(content_type, &POINTERS);
        let mut expected = [None; POINTERS.len()];
        let ending = pick(rng, &["\n", "\r", "\r\n"]);
        let largest_chunk = 1 << rng.u8(..10);
        let mut start = pick(rng, &["", "\u{feff}"]);
        for _ in 0..4 {
            let is_json = content_type == JSON || rng.u8(..4) > 0;
            let document = if is_json { container(rng, 2) } else { pick(rng, &NOT_JSON).into() };
            if is_json {
                let parsed: Value = serde_json::from_str(&document).unwrap();
                for (pointer, expected) in POINTERS.iter().zip(&mut expected) {
                    *expected = parsed.pointer(pointer).and_then(count).or(*expected);
                }
            }
            let framed = match content_type {
                EVENTS => event(rng, &document, ending),
                _ => document + space(rng),
            };
            let text = std::mem::take(&mut start).to_owned() + &framed;
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                let size = rng.usize(..=largest_chunk.min(rest.len()));
                reader.on_chunk(rest.split_off(..size).unwrap());
            }
            let values = POINTERS.map(|text| reader.value(&pointer(text)));
            assert_eq!(values, expected, "seed {seed}, after {text:?}");
        }
        for (found, expected) in found.iter_mut().zip(expected) {
            *found += u32::from(expected.is_some());
        }
    }
    assert!(found.iter().all(|times| *times >= 20), "a pointer is rarely tested: {found:?}");
}

#[test]
fn documents_hold_what_serde_json_finds() {
    compare(JSON);
}

#[test]
fn events_hold_what_serde_json_finds() {
    compare(EVENTS);
}
