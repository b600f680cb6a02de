//! Folders are layers: each uses only those that `src/lib.rs` declares before it.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.to_owned()))
        }
    }
}

fn first_word(text: &str) -> &str {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap()
}

/// What a file names at the crate's root. `depth` is how many `super`s lead there.
fn used_at_root(source: &str, depth: usize) -> Vec<String> {
    let code: Vec<&str> =
        source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n").replace(&"super::".repeat(depth + 1), "crate::");
    // An inline module of tests is one level deeper.
    let code = match code.split_once("mod tests {") {
        Some((code, tests)) => code.replace(&"super::".repeat(depth), "crate::") + tests,
        None => code.replace(&"super::".repeat(depth), "crate::"),
    };
    code.split("crate::").skip(1).map(|rest| first_word(rest).to_owned()).collect()
}

/// A re-export of the root counts as above every layer, since it hides which one it comes from.
fn breaches(layers: &[&str], layer: &str, source: &str, depth: usize) -> Vec<String> {
    let allowed = &layers[..=layers.iter().position(|name| *name == layer).unwrap()];
    used_at_root(source, depth)
        .into_iter()
        .filter(|used| !allowed.contains(&used.as_str()))
        .collect()
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = std::fs::read_to_string(src.join("lib.rs")).unwrap();
    let declared =
        root.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
    let layers: Vec<&str> =
        declared.map(first_word).filter(|name| src.join(name).is_dir()).collect();
    assert_eq!(
        layers.join(" "),
        "util values schema layout state chain simulator streams abi reader batches client store archive rebuild republisher ops mirror telemetry serve app cli"
    );
    let mut found = Vec::new();
    for layer in &layers {
        // A file of tests may take its blocks from the simulator.
        for path in sources(&src.join(layer)).iter().filter(|path| !path.ends_with("tests.rs")) {
            let name = path.strip_prefix(&src).unwrap();
            let depth = name.components().count() - usize::from(name.ends_with("mod.rs"));
            let used = breaches(&layers, layer, &std::fs::read_to_string(path).unwrap(), depth);
            found.extend(used.iter().map(|used| format!("{} uses crate::{used}", name.display())));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_use_of_a_higher_layer_is_found_however_it_is_spelt() {
    let in_middle = |source| breaches(&["low", "middle", "high"], "middle", source, 2);
    assert!(in_middle("use crate::low::A; use super::B;\n/// [`crate::high`]").is_empty());
    assert_eq!(in_middle("fn f() { crate::high::g() }"), ["high"]);
    assert_eq!(in_middle("use super::super::high::A;"), ["high"]);
    assert_eq!(in_middle("use crate::Client; use crate::{high, low};"), ["Client", ""]);
}
