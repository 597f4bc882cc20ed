//! Small made-up crates, which show that each rule can fail and that it spares what is allowed.

use crate::imports::{Import, Sources, imports};
use crate::rules::{cycles, engine_imports_from_above, host_words_in_engine, imports_of_compat};

const NONE: [&str; 0] = [];

fn sources(files: &[(&str, &str)]) -> Sources {
    files.iter().map(|(file, text)| (file.to_string(), text.to_string())).collect()
}

fn parse(files: &[(&str, &str)]) -> Vec<Import> {
    imports(&sources(files))
}

/// `b` imports `a`, so any import of `b` in `a` closes a cycle.
fn cycles_with(root: &str, a: &str) -> Vec<String> {
    let b = "use crate::a::A; pub struct B;";
    cycles(&parse(&[("lib.rs", root), ("a/mod.rs", a), ("b.rs", b)]), &[])
}

#[test]
fn a_cycle_is_told_with_an_import_for_each_step() {
    let imports = parse(&[
        ("a/deep/inner.rs", "use super::super::super::b::B;"),
        ("b.rs", "use crate::c::C;"),
        ("c.rs", "use crate::a::A;"),
        ("a/mod.rs", "mod deep;"),
        ("d.rs", "use crate::a::A;"),
    ]);
    let expected = "a -> b -> c -> a: a/deep/inner.rs uses super::super::super::b::B; \
                    b.rs uses crate::c::C; c.rs uses crate::a::A";
    assert_eq!(cycles(&imports, &[]), [expected]);
}

#[test]
fn every_way_to_write_an_import_is_seen() {
    for code in [
        "use crate::b;",
        "pub use super::b::B;",
        "use crate::{Millis, b::{self as other}};",
        "use crate::b::*;",
        "use crate as root; type T = root::b::B;",
        "use super::*; type T = b::B;",
        "fn f() { use crate::b::B; }",
        "fn f() { crate::b::f() }",
        "fn f(_: Vec<Option<super::b::B>>) {}",
        "fn f() { <A as crate::b::Trait>::f() }",
        "fn f() { let crate::b::B = g(); }",
        "impl crate::b::Trait for A {}",
        "fn f() { crate::b::shout!() }",
        "fn f() { assert!(matches!(x, Some(crate::b::B))) }",
        "fn f() { vec![A { field: crate::b::B }]; }",
        "macro_rules! m { () => { $crate::b::B } }",
        "m! { use crate::{Millis, b::B}; }",
        "#[derive(crate::b::Trait)] struct A;",
        "mod inner { use super::super::b::B; }",
        "#[cfg(target_arch = \"wasm32\")] use crate::b::B;",
        "#[cfg(test)] mod tests { use crate::b::B; }",
    ] {
        assert_eq!(cycles_with("", code).len(), 1, "{code}");
    }
}

#[test]
fn a_re_export_in_the_root_leads_to_its_module() {
    for (root, code) in [
        ("pub use b::B;", "use crate::B;"),
        ("pub use self::b::B as Other;", "fn f() { crate::Other::new() }"),
        ("use crate::b as other;", "use super::other::B;"),
        ("pub use b::*;", "use crate::B;"),
        ("pub use b::B;", "use super::*; fn f(_: B) {}"),
    ] {
        assert_eq!(cycles_with(root, code).len(), 1, "{root} {code}");
    }
}

#[test]
fn what_only_looks_like_an_import_is_none() {
    for code in [
        "use crate::Millis;",
        "/// See [`crate::b::B`].\nconst TEXT: &str = \"crate::b::B\";",
        "use other_crate::b::B;",
        "mod b { pub struct B; } use b::B;",
        "mod inner { use super::b::B; }",
        "use super::*; fn f(b: u8) { g!(b); b }",
        "use log::log; fn f() { log::warn!() }",
    ] {
        assert_eq!(cycles_with("pub use b::*; pub type Millis = u64;", code), NONE, "{code}");
    }
}

#[test]
fn children_may_use_their_parent_but_not_each_other_in_a_circle() {
    let cycles_with = |shared| {
        let imports = parse(&[
            ("store/mod.rs", "use redis::Redis; pub struct Charge(shared::Shared);"),
            ("store/redis/mod.rs", "use super::{Charge, shared::Shared};"),
            ("store/shared.rs", shared),
        ]);
        assert_eq!(cycles(&imports, &[]), NONE);
        cycles(&imports, &["store"])
    };
    assert_eq!(cycles_with("use super::Charge; use crate::store::Charge;"), NONE);
    assert_eq!(cycles_with("use crate::store::redis::Redis;").len(), 1);
    assert_eq!(cycles_with("use super::Redis;").len(), 1);
}

#[test]
fn the_engine_may_not_import_what_is_above_it() {
    let imports = parse(&[
        ("lib.rs", "mod compat; mod driver; mod host; mod store; pub use driver::Worker;"),
        ("engine/a.rs", "use crate::{Worker, store::Store};"),
        ("engine/b.rs", "fn f() { crate::host::now(); crate::compat::old(); }"),
        ("driver/mod.rs", "use crate::{engine::Engine, host::now};"),
    ]);
    let expected = [
        "engine/a.rs uses crate::Worker",
        "engine/b.rs uses crate::compat::old",
        "engine/b.rs uses crate::host::now",
    ];
    assert_eq!(engine_imports_from_above(&imports), expected);
}

#[test]
fn only_the_root_may_import_compat() {
    let imports = parse(&[
        ("lib.rs", "pub use compat::{status, *};"),
        ("compat.rs", "pub mod status {} pub mod runtime;"),
        ("compat/runtime.rs", "use super::status;"),
        ("a.rs", "use crate::status::StatusSet;"),
        ("b.rs", "use crate::runtime::Runtime;"),
        ("c.rs", "use crate::a::A;"),
    ]);
    let expected = ["a.rs uses crate::status::StatusSet", "b.rs uses crate::runtime::Runtime"];
    assert_eq!(imports_of_compat(&imports), expected);
}

#[test]
fn the_hosts_words_are_found_in_any_case_and_only_in_the_engine() {
    for (text, word) in [
        ("fn is_Latched() {}", "latch"),
        ("// In the Root Context.", "root context"),
        ("// Saves a hostcall.", "hostcall"),
        ("\"X-Envoy-Retry-On\"", "x-envoy"),
        ("use proxy_wasm::types;", "proxy_wasm"),
        (r#""source\0address""#, r"\0"),
        (r#"b"source\x00address""#, r"\x00"),
        (r#""source\u{0}address""#, r"\u{0}"),
    ] {
        let text = &format!("// A harmless line.\n{text}");
        let sources = sources(&[("engine/deep/a.rs", text), ("driver/a.rs", text)]);
        assert_eq!(host_words_in_engine(&sources), [format!("engine/deep/a.rs:2 has {word}")]);
    }
}
