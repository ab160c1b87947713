//! Which crates may depend on which. The rules go by folder, so a new crate needs no entry here.
//!
//! Indirect dependencies count. Those of tests do not.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Each crate's dependencies, by their folders under `crates/`.
type Graph = BTreeMap<String, Vec<String>>;

/// The rule that forbids `user` to depend on `used`, if any does.
fn broken_rule(user: &str, used: &str) -> Option<&'static str> {
    let is_plugin = used.starts_with("frontends/") || used.starts_with("runtimes/");
    match (user.split('/').next(), used) {
        (_, "toy") => Some("the toy is for dev-dependencies only"),
        (Some("cli"), _) => None,
        _ if is_plugin => Some("only `cli` may depend on a front end or a runtime"),
        (_, "cli" | "server" | "client") => Some("only `cli` may depend on the server or the client"),
        (Some("runtimes"), "core/engine") => {
            Some("a runtime uses the traits in `core/model`, never the engine")
        }
        (Some("client"), "core/engine") => Some("the client works with any server, so it needs no engine"),
        _ => None,
    }
}

/// Each as the chain of dependencies that leads to it, and its rule.
fn violations(graph: &Graph) -> Vec<String> {
    let mut found = Vec::new();
    for user in graph.keys() {
        let (mut seen, mut chains) = (Vec::new(), vec![(user, user.clone())]);
        while let Some((last, chain)) = chains.pop() {
            for used in &graph[last] {
                let chain = format!("{chain} -> {used}");
                if let Some(rule) = broken_rule(user, used) {
                    found.push(format!("{chain}: {rule}"));
                } else if !seen.contains(&used) {
                    seen.push(used);
                    chains.push((used, chain));
                }
            }
        }
    }
    found
}

#[cfg(test)]
fn workspace() -> Graph {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let crates = Path::new(metadata["workspace_root"].as_str().unwrap()).join("crates");
    let folder = |path: &str| {
        let path = Path::new(path.trim_end_matches("Cargo.toml"));
        path.strip_prefix(&crates).unwrap().to_str().unwrap().to_owned()
    };
    let entry = |package: &Value| {
        let used = package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev");
        let used = used.filter_map(|it| it["path"].as_str()).map(folder).collect();
        (folder(package["manifest_path"].as_str().unwrap()), used)
    };
    metadata["packages"].as_array().unwrap().iter().map(entry).collect()
}

#[test]
fn no_crate_has_a_forbidden_dependency() {
    let found = violations(&workspace());
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn each_kind_of_forbidden_dependency_is_found() {
    let workspace = workspace();
    for (user, used, chain) in [
        ("frontends/new", "frontends/kserve", ""),
        ("frontends/new", "runtimes/onnx", ""),
        ("frontends/new", "server", ""),
        ("runtimes/new", "runtimes/python", ""),
        ("runtimes/new", "core/engine", ""),
        ("runtimes/new", "support/web", " -> core/engine"),
        ("server", "frontends/ops", ""),
        ("core/engine", "runtimes/onnx", ""),
        ("support/new", "client", ""),
        ("client", "core/engine", ""),
        ("cli", "toy", ""),
    ] {
        let mut graph = workspace.clone();
        graph.entry(user.into()).or_default().push(used.into());
        let expected = format!("{user} -> {used}{chain}: ");
        assert!(violations(&graph).iter().any(|it| it.starts_with(&expected)), "{expected}");
    }
}
