//! Finding and reading a config's files, by following its includes.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use super::syntax::budget;
use super::syntax::field::Field;
use super::syntax::node::{Node, Value};
use super::syntax::pattern;
use super::syntax::report::{Place, Report, Source};
use super::syntax::text::{self, ReadError};
use super::syntax::yaml;

/// Adds the file and all that it includes to the report's sources, each once however often it is named.
pub fn read_with_includes(first: &Path, report: &mut Report) -> Vec<Node> {
    let mut queue: VecDeque<(PathBuf, Option<Place>)> = [(first.to_owned(), None)].into();
    let (mut seen, mut documents) = (BTreeSet::new(), Vec::new());
    let mut policies = BTreeSet::new();
    while let Some((path, named_at)) = queue.pop_front() {
        if report.charge(budget::SYSTEM_CALL * path.components().count(), named_at.as_ref()).is_none() {
            break;
        }
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        match path.to_str().ok_or(ReadError::PathNotUtf8).and_then(|_| text::read(&path)) {
            Ok(text) => report.sources.push(Source { path, text }),
            Err(cause) => {
                report.error(named_at.as_ref(), format!("cannot read {}: {cause}", path.display()), None);
                // Each further pipe could take as long again.
                if cause.is_timeout() {
                    break;
                }
                continue;
            }
        }
        let document = parse(report, report.sources.len() - 1, &policies);
        // The policy is read ahead of any pattern that matches it too.
        if let Some((path, place)) = eviction_policy(&document, report) {
            policies.insert(path.clone());
            queue.push_front((path, Some(place)));
        }
        if let Some(node) = document.get("include") {
            let field = Field { node, report, subject: "the config", key: "include" };
            queue.extend(
                field.list(|pattern| Some(included_files(pattern).unwrap_or_default())).into_iter().flatten().flatten(),
            );
        }
        documents.push(document);
    }
    documents
}

/// Parses sources that were read before.
pub fn parse_all(report: &Report) -> Vec<Node> {
    let (mut policies, mut documents) = (BTreeSet::new(), Vec::new());
    for source in 0..report.sources.len() {
        let document = parse(report, source, &policies);
        policies.extend(eviction_policy(&document, report).map(|(path, _)| path));
        documents.push(document);
    }
    documents
}

fn eviction_policy(document: &Node, report: &Report) -> Option<(PathBuf, Place)> {
    let node = document.get("kubernetes")?.get("eviction")?.get("policy")?;
    Some((Field { node, report, subject: "[kubernetes]", key: "eviction.policy" }.path()?, node.at.clone()))
}

/// Parses one source: TOML as a table, and a manifest as a list of documents. An eviction policy is left to the key
/// that names it.
fn parse(report: &Report, source: usize, policies: &BTreeSet<PathBuf>) -> Node {
    let list = |documents| Node { value: Value::List(documents), at: Place { source, span: 0..0 } };
    let Source { path, text } = &report.sources[source];
    let is_paid = report.charge(text.len() * budget::FILE_BYTE, Some(&Place { source, span: 0..0 })).is_some();
    if !is_paid || policies.contains(path) {
        return list(Vec::new());
    }
    match path.extension().map(|it| it.to_ascii_lowercase()).as_ref().and_then(|it| it.to_str()) {
        Some("yaml" | "yml" | "json") => list(yaml::documents(report, source)),
        _ => Node::from_toml(report, source),
    }
}

/// Returns the files that one item of `include` names. A pattern may match nothing, but a plain name must exist.
fn included_files(field: &Field<'_>) -> Option<Vec<(PathBuf, Option<Place>)>> {
    let (pattern, place) = (field.text()?, Some(field.node.at.clone()));
    if !pattern.contains(['*', '?', '[']) {
        return Some(vec![(field.path()?, place)]);
    }
    let folder = field.report.folder(&field.node.at);
    let paths =
        field.or_fail(pattern::find(folder, pattern, glob::MatchOptions::new(), &field.node.at, field.report))?;
    // Hidden files are editors' locks and back-ups.
    let hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let found = paths.into_iter().filter(|path| !hidden(path) && !path.is_dir());
    Some(found.map(|path| (path, place.clone())).collect())
}
