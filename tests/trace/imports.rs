//! Holds each folder of `src/`, and of `src/capture/`, to the imports that its `mod.rs` names.
//!
//! Its doc has one sentence such as "Depends on `model`, `os` and `capture::wire`.", or "Depends on
//! nothing.". A name allows that module and all within it. Loose files, and the items of a parent's
//! own `mod.rs`, need not be named, but loose files count towards cycles. Unit tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the crate's root.
type ModulePath = Vec<String>;

fn tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

fn starts_with_colons(code: &[TokenTree]) -> bool {
    matches!(code, [TokenTree::Punct(a), TokenTree::Punct(b), ..] if [a.as_char(), b.as_char()] == [':'; 2])
}

/// Adds the path at the start of `code` to `path`, or one for each branch of a group. Returns what follows.
fn read_path<'a>(
    mut code: &'a [TokenTree],
    mut path: ModulePath,
    found: &mut BTreeSet<ModulePath>,
) -> &'a [TokenTree] {
    while let [first, rest @ ..] = code {
        code = rest;
        match first {
            TokenTree::Ident(name) if name == "crate" => path.clear(),
            TokenTree::Ident(name) if name == "super" => drop(path.pop()),
            TokenTree::Ident(name) if name != "self" => path.push(name.to_string()),
            TokenTree::Group(group) => {
                let branches = tokens(group.stream());
                for branch in branches.split(|it| it.to_string() == ",").filter(|it| !it.is_empty())
                {
                    read_path(branch, path.clone(), found);
                }
                return code;
            }
            _ => {}
        }
        if !starts_with_colons(code) {
            break;
        }
        code = &code[2..];
    }
    found.insert(path);
    code
}

struct Tree<'a> {
    root: &'a Path,
    /// The paths that each module's own code names.
    imports: BTreeMap<ModulePath, BTreeSet<ModulePath>>,
}

impl Tree<'_> {
    fn read_module(&mut self, module: &[String]) {
        let base = self.root.join(module.join("/"));
        let files = [base.join("lib.rs"), base.join("mod.rs"), base.with_extension("rs")];
        let text = files.iter().find_map(|file| fs::read_to_string(file).ok());
        let text = text.unwrap_or_else(|| panic!("{} has no file", module.join("::")));
        self.read_code(module, text.parse().unwrap());
    }

    fn read_code(&mut self, module: &[String], stream: TokenStream) {
        self.imports.entry(module.into()).or_default();
        let all = tokens(stream);
        let (mut code, mut is_for_tests) = (&all[..], false);
        while let [first, rest @ ..] = code {
            code = match (first, rest) {
                (TokenTree::Ident(word), [TokenTree::Ident(name), body, rest @ ..])
                    if word == "mod" =>
                {
                    let inner = [module, &[name.to_string()]].concat();
                    match body {
                        _ if std::mem::take(&mut is_for_tests) => {}
                        TokenTree::Group(body) => self.read_code(&inner, body.stream()),
                        _ => self.read_module(&inner),
                    }
                    rest
                }
                (TokenTree::Ident(word), _)
                    if (word == "crate" || word == "super") && starts_with_colons(rest) =>
                {
                    read_path(code, module.into(), self.imports.get_mut(module).unwrap())
                }
                (TokenTree::Group(group), _) => {
                    match group.delimiter() {
                        Delimiter::Bracket => {
                            is_for_tests |= group.to_string().replace(' ', "") == "[cfg(test)]"
                        }
                        Delimiter::Brace => is_for_tests = false,
                        _ => {}
                    }
                    self.read_code(module, group.stream());
                    rest
                }
                _ => {
                    is_for_tests &= first.to_string() != ";";
                    rest
                }
            };
        }
    }

    fn is_folder(&self, module: &[String]) -> bool {
        self.root.join(module.join("/")).is_dir()
    }

    /// Each path outside `module` that code within it names, and where.
    fn leaving<'a>(
        &'a self,
        module: &'a [String],
    ) -> impl Iterator<Item = (&'a ModulePath, &'a ModulePath)> {
        let within = self.imports.iter().filter(|(user, _)| user.starts_with(module));
        let all = within.flat_map(|(user, paths)| paths.iter().map(move |path| (path, user)));
        all.filter(|(path, _)| !path.starts_with(module))
    }

    /// The names in the sentence of a folder's doc.
    fn named(&self, folder: &[String]) -> Option<Vec<ModulePath>> {
        let text = fs::read_to_string(self.root.join(folder.join("/")).join("mod.rs")).ok()?;
        let doc: String = text.lines().map_while(|line| line.strip_prefix("//!")).collect();
        let (list, _) = doc.split_once("Depends on ")?.1.split_once('.')?;
        if list == "nothing" {
            return Some(Vec::new());
        }
        let path = |name: &str| {
            Some(name.strip_prefix('`')?.strip_suffix('`')?.split("::").map(String::from).collect())
        };
        list.replace(" and ", ", ").split(", ").map(path).collect()
    }

    fn check_folder(&self, folder: &[String], faults: &mut BTreeSet<String>) {
        let (title, parent) = (folder.join("::"), &folder[..folder.len() - 1]);
        let named = self.named(folder).unwrap_or_else(|| {
            faults.insert(format!("{title} lacks the sentence \"Depends on `a`, `b` and `c`.\""));
            Vec::new()
        });
        for (path, _) in self.leaving(folder) {
            // The parent itself is no exception, since its name would lead to all within it.
            let depth = if path.starts_with(parent) { folder.len() } else { 1 };
            let target = &path[..depth.min(path.len())];
            if self.is_folder(target) && !named.iter().any(|name| path.starts_with(name)) {
                faults.insert(format!(
                    "{title} imports `{}`, and does not name it",
                    target.join("::")
                ));
            }
        }
        for name in named {
            if !self.leaving(folder).any(|(path, _)| path.starts_with(&name)) {
                faults
                    .insert(format!("{title} names `{}`, and does not import it", name.join("::")));
            }
        }
    }

    /// Checks the modules directly within `parent`.
    fn check(&self, parent: &[String], faults: &mut BTreeSet<String>) {
        let is_child =
            |module: &&ModulePath| module.split_last().is_some_and(|(_, up)| up == parent);
        let children: Vec<_> = self.imports.keys().filter(is_child).collect();
        for folder in children.iter().filter(|child| self.is_folder(child)) {
            self.check_folder(folder, faults);
        }
        let mut edges = BTreeMap::new();
        for from in &children {
            for (path, user) in self.leaving(from) {
                if let Some(to) = children.iter().find(|to| path.starts_with(to)) {
                    edges.insert((*from, *to), user);
                }
            }
        }
        for ((from, to), user) in &edges {
            let mut reached = BTreeSet::from([*to]);
            while let Some((_, next)) =
                edges.keys().find(|(a, b)| reached.contains(a) && !reached.contains(b))
            {
                reached.insert(next);
            }
            if reached.contains(from) {
                faults.insert(format!(
                    "{} imports `{}`, which makes a cycle",
                    user.join("::"),
                    to.join("::")
                ));
            }
        }
    }
}

fn faults(root: &Path) -> Vec<String> {
    let (mut tree, mut faults) = (Tree { root, imports: BTreeMap::new() }, BTreeSet::new());
    tree.read_module(&[]);
    tree.check(&[], &mut faults);
    tree.check(&["capture".into()], &mut faults);
    faults.into_iter().collect()
}

#[test]
fn each_folder_imports_what_it_names_and_there_is_no_cycle() {
    let faults = faults(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_form_of_path_is_seen_and_comments_strings_and_tests_are_not() {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; mod capture; mod loose;"),
        ("loose.rs", "fn f() { crate::a::f() }"),
        ("a/mod.rs", "//! Depends on `b` and\n//! `capture::x`.\nmod inner;"),
        ("a/inner.rs", "use crate::{c::{self, C}, capture::{x::X, y}}; use super::super::loose;"),
        (
            "b/mod.rs",
            "//! Depends on nothing.\n// crate::a\nconst A: &str = \"crate::a\";\n#[cfg(test)] mod tests { use crate::a; }",
        ),
        ("c/mod.rs", "#[cfg(test)] use std::fs; mod inline { use super::b; }"),
        ("capture/mod.rs", "//! Depends on nothing.\nmod x; mod y;"),
        ("capture/x/mod.rs", "//! Depends on `capture::y`.\nuse super::{Request, y};"),
        ("capture/y/mod.rs", "//! Depends on nothing.\nfn f() { m!(super::x::f()) }"),
    ] {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let expected = [
        "a imports `c`, and does not name it",
        "a imports `capture`, and does not name it",
        "a names `b`, and does not import it",
        "a::inner imports `loose`, which makes a cycle",
        "c lacks the sentence \"Depends on `a`, `b` and `c`.\"",
        "capture::x imports `capture::y`, which makes a cycle",
        "capture::y imports `capture::x`, and does not name it",
        "capture::y imports `capture::x`, which makes a cycle",
        "loose imports `a`, which makes a cycle",
    ];
    assert_eq!(faults(root.path()), expected);
}
