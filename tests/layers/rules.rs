//! The rules. Each returns a line for each thing that breaks it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::imports::{Import, Sources};

/// What only a driver may know, in lower case. The escapes are NULs, which join a property's path.
const HOST_WORDS: [&str; 8] =
    ["latch", "root context", "hostcall", "x-envoy", "proxy_wasm", r"\0", r"\x00", r"\u{0}"];

/// For each module, the modules that it imports, with the first import of each.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, &'a Import>>;

/// The cycles among the direct children of `parent`, which is empty for the crate's root. The
/// parent's own items belong to no child.
pub fn cycles(imports: &[Import], parent: &[&str]) -> Vec<String> {
    let mut graph = Graph::new();
    for import in imports {
        if let (Some(from), Some(to)) = (child(parent, &import.from), child(parent, &import.to))
            && from != to
        {
            graph.entry(from).or_default().entry(to).or_insert(import);
        }
    }
    let (mut cycles, mut reported) = (Vec::new(), BTreeSet::new());
    for &start in graph.keys() {
        if !reported.contains(start)
            && let Some(cycle) = shortest_cycle(&graph, start)
        {
            let steps: Vec<_> = cycle.windows(2).map(|it| describe(graph[it[0]][it[1]])).collect();
            cycles.push(format!("{}: {}", cycle.join(" -> "), steps.join("; ")));
            reported.extend(cycle);
        }
    }
    cycles
}

fn child<'a>(parent: &[&str], module: &'a [String]) -> Option<&'a str> {
    let child = module.get(parent.len())?;
    (module[..parent.len()] == *parent).then_some(child)
}

fn shortest_cycle<'a>(graph: &Graph<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for &next in graph.get(route[route.len() - 1]).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

pub fn engine_imports_from_above(imports: &[Import]) -> Vec<String> {
    describe_all(imports, |import| {
        child(&[], &import.from) == Some("engine")
            && matches!(child(&[], &import.to), Some("driver" | "host" | "compat"))
    })
}

pub fn imports_of_compat(imports: &[Import]) -> Vec<String> {
    describe_all(imports, |import| {
        child(&[], &import.to) == Some("compat")
            && child(&[], &import.from) != Some("compat")
            && import.file != "lib.rs"
    })
}

fn describe_all(imports: &[Import], is_wrong: impl Fn(&Import) -> bool) -> Vec<String> {
    let wrong: BTreeSet<_> = imports.iter().filter(|it| is_wrong(it)).map(describe).collect();
    wrong.into_iter().collect()
}

fn describe(import: &Import) -> String {
    format!("{} uses {}", import.file, import.written)
}

/// Comments and strings count too.
pub fn host_words_in_engine(sources: &Sources) -> Vec<String> {
    let mut found = Vec::new();
    for (file, text) in sources {
        if file != "engine.rs" && !file.starts_with("engine/") {
            continue;
        }
        for (line, number) in text.to_lowercase().lines().zip(1..) {
            for word in HOST_WORDS.iter().filter(|word| line.contains(**word)) {
                found.push(format!("{file}:{number} has {word}"));
            }
        }
    }
    found
}
