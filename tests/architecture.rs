//! The source, held to what docs/architecture.md says of it. Cargo runs this in the top folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Such as `["controller", "launch", "pod"]`.
type Module = Vec<String>;

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = entries.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The code of each module, without its comments and its tests.
fn modules() -> BTreeMap<Module, String> {
    let read = |path: PathBuf| {
        let names = path.strip_prefix("src").unwrap().with_extension("");
        let module = names.iter().map(|name| name.to_str().unwrap().to_owned());
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        (module.filter(|name| name != "mod" && name != "lib").collect(), code.join("\n"))
    };
    source_files(Path::new("src")).into_iter().filter(|path| !path.ends_with("tests.rs")).map(read).collect()
}

/// Every path in some code, with the braces of each `use` multiplied out.
fn paths(code: &str) -> Vec<Vec<&str>> {
    let (mut found, mut prefixes, mut path) = (Vec::new(), vec![Vec::new()], Vec::new());
    let mut rest = code;
    while let Some(next) = rest.chars().next() {
        let word = &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())];
        rest = &rest[word.len().max(next.len_utf8())..];
        if word.is_empty() {
            if next == '}' && prefixes.len() > 1 {
                prefixes.pop();
            }
            continue;
        }
        path.push(word);
        if let Some(after) = rest.strip_prefix("::{") {
            prefixes.push([&prefixes.last().unwrap()[..], &std::mem::take(&mut path)].concat());
            rest = after;
        } else if let Some(after) = rest.strip_prefix("::").filter(|after| after.starts_with(char::is_alphabetic)) {
            rest = after;
        } else {
            path.extend(rest.starts_with("::*").then_some("*"));
            found.push([&prefixes.last().unwrap()[..], &std::mem::take(&mut path)].concat());
        }
    }
    found.retain(|path| path.len() > 1);
    found
}

/// Each pair is a module and one that it names.
fn imports() -> BTreeSet<(Module, Module)> {
    let (modules, mut imports) = (modules(), BTreeSet::new());
    for (module, code) in &modules {
        for path in paths(code) {
            let mut target = module.clone();
            for name in path {
                match name {
                    "crate" => target.clear(),
                    "super" => target.truncate(target.len() - 1),
                    "self" => {}
                    _ if modules.contains_key(&[&target[..], &[name.to_owned()]].concat()) => {
                        target.push(name.to_owned())
                    }
                    _ => break,
                }
            }
            if target != *module && !target.is_empty() {
                imports.insert((module.clone(), target));
            }
        }
    }
    imports
}

#[test]
fn folders_import_only_what_the_table_allows() {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let rows =
        page.lines().skip_while(|line| !line.starts_with("| Folder")).skip(2).take_while(|line| !line.is_empty());
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<BTreeSet<_>>();
    let mut allowed = BTreeMap::new();
    for row in rows {
        let cells: Vec<&str> = row.split('|').collect();
        let may_import =
            if cells[3].contains("All above") { allowed.keys().cloned().collect() } else { quoted(cells[3]) };
        allowed.extend(quoted(cells[1]).into_iter().map(|folder| (folder, may_import.clone())));
    }
    let folders: BTreeSet<String> = modules().into_keys().filter_map(|module| module.first().cloned()).collect();
    assert!(folders.iter().filter(|folder| *folder != "main").eq(allowed.keys()), "the table must list {folders:?}");

    let is_allowed = |from: &Module, to: &Module| from[0] == to[0] || allowed[&from[0]].contains(&to[0]);
    let wrong = imports().into_iter().filter(|(from, to)| !from.is_empty() && !is_allowed(from, to));
    assert_eq!(wrong.map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/"))).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_files_or_folders_import_each_other_in_a_circle() {
    // Each import counts between the two entries of the deepest folder that has both of its ends.
    let entries = |(from, to): (Module, Module)| {
        let shared = from.iter().zip(&to).take_while(|(left, right)| left == right).count();
        let entry = |module: &Module| module[..module.len().min(shared + 1)].join("/");
        (entry(&from), entry(&to))
    };
    let mut edges: BTreeSet<_> = imports().into_iter().map(entries).collect();
    loop {
        let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| targets.contains(from) && sources.contains(to));
        if edges.len() == before {
            break;
        }
    }
    let circles: Vec<_> = edges.iter().map(|(from, to)| format!("{from} -> {to}")).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn no_folder_has_more_than_twenty_files() {
    let mut files = BTreeMap::<PathBuf, usize>::new();
    for path in source_files(Path::new("src")).iter().filter(|path| !path.ends_with("mod.rs")) {
        *files.entry(path.parent().unwrap().to_owned()).or_default() += 1;
    }
    files.retain(|_, count| *count > 20);
    assert!(files.is_empty(), "group these by job: {files:?}");
}

#[test]
fn only_the_loop_and_the_matches_over_effects_and_calls_know_the_controller() {
    let names_it = |code: &str| code.split(|c: char| !c.is_alphanumeric()).any(|word| word == "Controller");
    let knowing =
        modules().into_iter().filter(|(module, code)| module.starts_with(&["controller".into()]) && names_it(code));
    assert_eq!(
        knowing.map(|(module, _)| module.join("/")).collect::<Vec<_>>(),
        ["controller", "controller/answers", "controller/effects"]
    );
}
