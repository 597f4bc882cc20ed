use super::*;

const JSON: &str = "application/json";
const EVENTS: &str = "Text/Event-Stream; charset=utf-8";

fn reader(content_type: &str, pointer: &Pointer) -> UsageReader {
    let response = Headers::from_iter([("content-type", content_type)]);
    UsageReader::new(vec![Rc::new(pointer.clone())], &response)
}

/// The value before the body's end is announced, and after. Every size of chunk must agree.
#[track_caller]
fn before_and_after_end(content_type: &str, body: &str, pointer: &str) -> [Option<u64>; 2] {
    let pointer = pointer.parse().unwrap();
    let read_in_chunks_of = |size| {
        let mut reader = reader(content_type, &pointer);
        for chunk in body.as_bytes().chunks(size) {
            reader.on_chunk(chunk);
            reader.on_chunk(&[]);
        }
        let before = reader.value(&pointer);
        reader.on_end();
        [before, reader.value(&pointer)]
    };
    let whole = read_in_chunks_of(usize::MAX);
    for size in 1..body.len() {
        assert_eq!(read_in_chunks_of(size), whole, "{body:?} in chunks of {size}");
    }
    whole
}

#[track_caller]
fn json(body: &str, pointer: &str) -> Option<u64> {
    before_and_after_end(JSON, body, pointer)[1]
}

#[track_caller]
fn events(body: &str) -> Option<u64> {
    before_and_after_end(EVENTS, body, "/n")[1]
}

#[test]
fn a_count_is_rounded_up_and_keeps_every_digit() {
    for (text, count) in [
        ("0", 0),
        ("-0.0", 0),
        ("0e999999999999999999999", 0),
        (" 007\t", 7),
        ("+7", 7),
        ("7.000", 7),
        ("6.01", 7),
        (".5", 1),
        ("1e-999999999999999999999", 1),
        ("1.5E+3", 1500),
        ("1500e-2", 15),
        ("1.00000000000000000000000000000000001", 2),
        ("100000000000000000000000000000000000e-35", 1),
        ("0.00000000000000000000000000000000012e36", 120),
        ("9007199254740993", 9_007_199_254_740_993),
        ("18446744073709551614", u64::MAX - 1),
        ("184467440737095516190e-2", 1_844_674_407_370_955_162),
    ] {
        assert_eq!(units(text.as_bytes()), Some(count), "{text}");
    }
}

#[test]
fn a_huge_count_saturates() {
    for text in ["18446744073709551615.5", "18446744073709551616", "2e19", "1e99999999999999999999"]
    {
        assert_eq!(units(text.as_bytes()), Some(u64::MAX), "{text}");
    }
}

#[test]
fn other_text_is_no_count() {
    for text in [
        "",
        " ",
        "-1",
        "-0.1",
        "-",
        ".",
        "e5",
        "1e",
        "1e+",
        "1 2",
        "1,2",
        "1.2.3",
        "0x10",
        "NaN",
        "inf",
        "12 tokens",
        "--0",
        "\u{661}",
    ] {
        assert_eq!(units(text.as_bytes()), None, "{text}");
    }
}

#[test]
fn a_pointer_leads_through_members_and_elements() {
    let body = r#"{"a":[{"n":1},[2,3],{"n":4}],"ab":{"n":5},"0":6,"":{"":7},"n":8}"#;
    for (pointer, count) in [("/a/0/n", 1), ("/a/1/1", 3), ("/a/2/n", 4), ("/0", 6), ("//", 7)] {
        assert_eq!(json(body, pointer), Some(count), "{pointer}");
    }
    for pointer in ["/a", "/a/n", "/a/3/n", "/a/1/01", "/a/1/-", "/n/0", "/N", "/b/n"] {
        assert_eq!(json(body, pointer), None, "{pointer}");
    }
    assert_eq!(json("\u{feff} [ 1 ,\r\n\t2 ]", "/1"), Some(2));
}

#[test]
fn a_name_is_compared_without_its_escapes() {
    assert_eq!(json(r#"{"\u0075s\u00E9\n\"":1}"#, "/usé\n\""), Some(1));
    assert_eq!(json(r#"{"\ud83d\ude00":1}"#, "/😀"), Some(1));
    assert_eq!(json(r#"{"a\/b~":1}"#, "/a~1b~0"), Some(1));
    assert_eq!(json(r#"{"a":{"b":1},"a/b":2}"#, "/a/b"), Some(1));
    assert_eq!(json(r#"{"a~1b":1}"#, "/a~1b"), None);
}

#[test]
fn half_a_surrogate_pair_matches_nothing() {
    assert_eq!(json(r#"{"n\ud83d":1,"\ude00n":2,"\ud83d\u006e":3}"#, "/n"), None);
    assert_eq!(json(r#"{"\ud83dn\ude00":1}"#, "/n😀"), None);
    assert_eq!(json(r#"{"\ud83d":1,"n":2}"#, "/n"), Some(2));
}

#[test]
fn a_numeric_string_counts() {
    assert_eq!(json(r#"{"n":"1\u0032.5"}"#, "/n"), Some(13));
}

#[test]
fn another_kind_of_value_leaves_the_earlier_one() {
    for other in ["null", "true", "NaN", "-1", r#""many""#, r#""""#, "[9]", r#"{"n":9}"#] {
        assert_eq!(json(&format!("{{\"n\":1}}\n{{\"n\":{other}}}"), "/n"), Some(1), "{other}");
        assert_eq!(json(&format!(r#"{{"n":{other}}}{{"n":0}}"#), "/n"), Some(0), "{other}");
    }
}

#[test]
fn text_in_a_string_is_never_structure() {
    let quoted = r#""\\\"}]},\"usage\":{\"n\":9},\\""#;
    let body = format!(r#"{{"usage":{{"n":1}},"a":{quoted},"b":[{{{quoted}:{quoted}}}],"z":2}}"#);
    assert_eq!(json(&body, "/usage/n"), Some(1));
    assert_eq!(json(&body, "/z"), Some(2));
}

#[test]
fn a_number_that_is_cut_off_is_no_value() {
    for cut in [r#"{"n":12"#, r#"{"n":"12"#, r#"{"n":12<html>"#] {
        assert_eq!(json(cut, "/n"), None, "{cut}");
        assert_eq!(events(&format!("data: {{\"n\":1}}\n\ndata: {cut}")), Some(1), "{cut}");
    }
    assert_eq!(before_and_after_end(JSON, r#"{"n":12,"text":"cu"#, "/n"), [Some(12); 2]);
}

#[test]
fn a_body_that_is_not_json_is_not_read_on() {
    let pointer = "/n".parse().unwrap();
    for start in ["<html>", "data: ", "12", r#"{"a" 1"#, r#"{"a":1]"#, r#"{"\x"#, "{} ,"] {
        let mut reader = reader(JSON, &pointer);
        assert!(reader.wants_bytes());
        reader.on_chunk(start.as_bytes());
        assert!(!reader.wants_bytes(), "{start}");
        reader.on_chunk(br#"{"n":1}"#);
        assert_eq!(reader.value(&pointer), None, "{start}");
    }
}

#[test]
fn a_compressed_body_has_no_values() {
    let pointer = Rc::new("/n".parse::<Pointer>().unwrap());
    for (coding, value) in [("gzip", None), ("Identity", Some(1))] {
        let response = Headers::from_iter([("content-encoding", coding)]);
        let mut reader = UsageReader::new(vec![pointer.clone()], &response);
        assert_eq!(reader.wants_bytes(), value.is_some());
        reader.on_chunk(br#"{"n":1}"#);
        assert_eq!(reader.value(&pointer), value);
    }
}

#[test]
fn the_last_event_with_a_number_counts_whatever_ends_its_lines() {
    let body = "\u{feff}data: {\"n\":1}\n\nevent: delta\ndata:{\"n\":\n: ping\nid: 7\ndata\n\
                data:  2}\n\ndata: {\"n\":null}\n\ndata: [DONE]\n\n";
    for ending in ["\n", "\r", "\r\n"] {
        assert_eq!(before_and_after_end(EVENTS, &body.replace('\n', ending), "/n"), [Some(2); 2]);
    }
    assert_eq!(events("\u{feff}data: {\"n\":1}\n\n"), Some(1));
}

#[test]
fn only_data_lines_are_read() {
    for field in [":", ": data:", "event:", "dat:", "database:", "Data:", " data:", "data :", ""] {
        assert_eq!(events(&format!("{field}{{\"n\":9}}\n\n")), None, "{field}");
    }
}

#[test]
fn an_event_that_is_not_json_has_no_value_and_spoils_no_other() {
    for data in [
        "ping",
        r#"{"a":"open"#,
        r#"{"a":[[{"#,
        r#"{"\ud83d\u"#,
        r#"{"n":9"#,
        r#"{"n":9} and more"#,
        "{\"n\":9\ndata:9}",
    ] {
        assert_eq!(events(&format!("data: {{\"n\":1}}\n\ndata: {data}\n\n")), Some(1), "{data}");
        assert_eq!(events(&format!("data: {data}\n\ndata: {{\"n\":2}}\n\n")), Some(2), "{data}");
    }
}

#[test]
fn an_event_with_no_blank_line_counts_only_in_a_whole_body() {
    for ending in ["", "\n", "\r\n"] {
        let body = format!("data: {{\"n\":1}}\n\ndata: {{\"n\":2}}{ending}");
        assert_eq!(before_and_after_end(EVENTS, &body, "/n"), [Some(1), Some(2)]);
    }
}
