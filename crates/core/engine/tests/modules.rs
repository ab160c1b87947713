//! Checks the source of the core's crates: their top-level modules form layers, and the engine names no
//! runtime.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// Each top-level module, and those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// A crate's files, by their paths under `src`, without their comments and unit tests.
fn sources(krate: &str) -> Vec<(PathBuf, String)> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(krate).join("src");
    let files = WalkDir::new(&src).into_iter().map(Result::unwrap).filter(|it| it.file_type().is_file());
    let read = |file: walkdir::DirEntry| {
        let text = fs::read_to_string(file.path()).unwrap();
        let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        (file.path().strip_prefix(&src).unwrap().to_owned(), code.join("\n"))
    };
    files.map(read).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first segment of each path in `a::B` or `{a::{B, C}, D}`, with which `tree` begins.
fn first_segments(tree: &str) -> Vec<&str> {
    let (mut found, mut depth) = (Vec::new(), 0);
    if !tree.starts_with('{') {
        return words(tree).take(1).collect();
    }
    for (at, c) in tree.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') if !tree[at + 1..].trim_start().starts_with('}') => {
                found.extend(words(&tree[at..]).next())
            }
            _ => {}
        }
    }
    found
}

fn imports(files: &[(PathBuf, String)]) -> Imports {
    let module_of =
        |path: &Path| path.with_extension("").iter().next().unwrap().to_string_lossy().into_owned();
    let mut imports: Imports = files.iter().map(|(path, _)| (module_of(path), BTreeSet::new())).collect();
    // Where each name at the crate's root comes from.
    let mut homes: BTreeMap<String, String> = imports.keys().map(|it| (it.clone(), it.clone())).collect();
    let root = &files.iter().find(|(path, _)| path == Path::new("lib.rs")).unwrap().1;
    for statement in root.split("use ").skip(1) {
        let mut names = words(statement.split(';').next().unwrap()).skip_while(|word| *word == "self");
        if let Some(home) = names.next().filter(|home| imports.contains_key(*home)) {
            homes.extend(names.map(|name| (name.into(), home.into())));
        }
    }
    for (path, code) in files.iter().filter(|(path, _)| path != Path::new("lib.rs")) {
        let to_root = "super::".repeat(path.iter().count() - usize::from(path.ends_with("mod.rs")));
        let trees = code.split("crate::").skip(1).chain(code.split(&to_root).skip(1));
        let used = trees.flat_map(first_segments).filter_map(|name| homes.get(name));
        let module = module_of(path);
        imports.get_mut(&module).unwrap().extend(used.filter(|home| **home != module).cloned());
    }
    imports
}

/// What is left once the modules that can be put in layers have been taken away.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.retain(|module, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|others| others.contains(module))
        });
        if imports.len() == before.len() {
            return imports;
        }
    }
}

#[test]
fn no_top_level_modules_import_each_other() {
    for krate in ["core/access", "core/engine", "core/model", "core/triton-config", "support/system"] {
        let imports = imports(&sources(krate));
        assert!(imports.values().any(|used| !used.is_empty()), "no imports were found in {krate}");
        assert_eq!(cycles(imports), Imports::new(), "in {krate}");
    }
}

#[test]
fn a_cycle_is_found_however_it_is_spelled() {
    for back in ["use crate::a::A;", "use crate::{c::{X, Y}, A};", "fn f() -> super::super::A {}"] {
        let files =
            [("lib.rs", "pub use a::A;"), ("a.rs", "use super::b;"), ("b/inner.rs", back), ("c.rs", "")];
        let found = cycles(imports(&files.map(|(path, code)| (path.into(), code.into()))));
        assert_eq!(Vec::from_iter(found.into_keys()), ["a", "b"], "{back}");
    }
}

#[test]
fn the_engine_names_no_runtime() {
    let names = [
        "python",
        "py",
        "onnx",
        "onnxruntime",
        "tensorflow",
        "pytorch",
        "tensorrt",
        "sklearn",
        "xgboost",
        "lightgbm",
        "fil",
        "service",
        "ensemble",
    ];
    for (path, code) in sources("core/engine") {
        for name in names {
            assert!(!code.contains(&format!("\"{name}\"")), "{} has \"{name}\"", path.display());
        }
    }
}
