//! Finds which modules each file of a crate imports.
//!
//! It reads the text and evaluates no `cfg`, so the code of every target counts, and unit tests too.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// The text of each Rust file, by its path under `src`.
pub type Sources = BTreeMap<String, String>;

/// A module's path from the crate's root, or a path as it is written.
pub type Path = Vec<String>;

pub struct Import {
    pub file: String,
    pub written: String,
    pub from: Path,
    pub to: Path,
}

/// A path imports each module that it names, and each that a re-export leads it to.
pub fn imports(sources: &Sources) -> Vec<Import> {
    let mut parsed = Crate::default();
    for (file, text) in sources {
        let syntax = syn::parse_file(text).unwrap_or_else(|error| panic!("{file}: {error}"));
        let mut visitor = Visitor { parsed: &mut parsed, file, module: module_of(file) };
        visitor.names();
        visitor.visit_file(&syntax);
    }
    let mut imports = Vec::new();
    for (file, from, path) in &parsed.paths {
        let mut resolver = Resolver { parsed: &parsed, reached: BTreeSet::new(), open: Vec::new() };
        resolver.resolve(from, path);
        for to in resolver.reached {
            let (file, from) = (file.clone(), from.clone());
            imports.push(Import { file, written: path.join("::"), from, to });
        }
    }
    imports
}

fn module_of(file: &str) -> Path {
    let mut module: Path = file.trim_end_matches(".rs").split('/').map(String::from).collect();
    if file == "lib.rs" || file.ends_with("/mod.rs") {
        module.pop();
    }
    module
}

#[derive(Default)]
struct Crate {
    modules: BTreeMap<Path, Names>,
    /// Every path in the code, after its file and its module.
    paths: Vec<(String, Path, Path)>,
}

/// The names in one module. A `use` inside a function counts for the whole module.
#[derive(Default)]
struct Names {
    defined: BTreeSet<String>,
    /// Each imported name, and the path behind it.
    used: Vec<(String, Path)>,
    globs: Vec<Path>,
}

struct Visitor<'a> {
    parsed: &'a mut Crate,
    file: &'a str,
    module: Path,
}

impl Visitor<'_> {
    fn names(&mut self) -> &mut Names {
        self.parsed.modules.entry(self.module.clone()).or_default()
    }

    fn add_path(&mut self, path: Path) {
        self.parsed.paths.push((self.file.to_string(), self.module.clone(), path));
    }

    /// A lone name counts only if it is a type or a constant. A variable may be named like a module.
    fn add_inline(&mut self, path: Path) {
        if path.len() > 1 || path[0].starts_with(char::is_uppercase) {
            self.add_path(path);
        }
    }

    fn add_use(&mut self, mut path: Path, tree: &UseTree) {
        let (ident, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.names().globs.push(path.clone());
                return self.add_path(path);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if ident != "self" {
            path.push(ident.to_string());
        }
        let name = alias.or(path.last().cloned()).unwrap_or_default();
        self.names().used.push((name, path.clone()));
        self.add_path(path);
    }

    /// A macro's arguments have no grammar, so this takes each run of names joined by `::`.
    /// `prefix` is what stands before the braces of a `use` tree.
    fn add_tokens(&mut self, prefix: &Path, tokens: TokenStream) {
        let (mut path, mut colons) = (prefix.clone(), 0);
        for token in tokens {
            let continues = colons == 2;
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) => {
                    if !continues {
                        path = prefix.clone();
                    }
                    path.push(ident.to_string());
                    self.add_inline(path.clone());
                }
                TokenTree::Group(group) if continues && group.delimiter() == Delimiter::Brace => {
                    self.add_tokens(&path, group.stream());
                }
                TokenTree::Group(group) => self.add_tokens(&Path::new(), group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => path = prefix.clone(),
            }
            colons = 0;
        }
    }
}

impl Visit<'_> for Visitor<'_> {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.names().defined.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let is_moved = item.attrs.iter().any(|attribute| attribute.path().is_ident("path"));
        assert!(!is_moved, "{}: #[path] hides which module a file is", self.file);
        self.module.push(item.ident.to_string());
        self.names();
        for (_, items) in item.content.iter() {
            items.iter().for_each(|item| self.visit_item(item));
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Path::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_inline(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(&Path::new(), call.tokens.clone());
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.add_tokens(&Path::new(), attribute.tokens.clone());
    }
}

struct Resolver<'a> {
    parsed: &'a Crate,
    reached: BTreeSet<Path>,
    /// The lookups under way, because globs may import each other.
    open: Vec<(Path, String)>,
}

impl Resolver<'_> {
    /// Follows a path that is written in `module`. Returns the module that it names, if any.
    fn resolve(&mut self, module: &Path, path: &[String]) -> Option<Path> {
        let mut at = module.clone();
        for name in path {
            match name.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ => at = self.look_up(&at, name)?,
            }
            self.reached.insert(at.clone());
        }
        Some(at)
    }

    fn look_up(&mut self, module: &Path, name: &str) -> Option<Path> {
        let lookup = (module.clone(), name.to_string());
        if self.open.contains(&lookup) {
            return None;
        }
        self.open.push(lookup);
        let found = self.find(module, name);
        self.open.pop();
        found
    }

    fn find(&mut self, module: &Path, name: &str) -> Option<Path> {
        let child = [&module[..], &[name.to_string()]].concat();
        if self.parsed.modules.contains_key(&child) {
            return Some(child);
        }
        let names = self.parsed.modules.get(module)?;
        if names.defined.contains(name) {
            self.reached.insert(module.clone());
            return None;
        }
        let mut found = None;
        for (_, path) in names.used.iter().filter(|(used, _)| used == name) {
            self.reached.insert(module.clone());
            found = self.resolve(module, path).or(found);
        }
        if names.used.iter().any(|(used, _)| used == name) {
            return found;
        }
        for glob in &names.globs {
            // Only a glob that has the name is reached.
            let reached = self.reached.clone();
            let source = self.resolve(module, glob);
            self.reached = reached;
            found = source.and_then(|source| self.look_up(&source, name)).or(found);
        }
        found
    }
}
