//! Finding and reading a config's files, by following its includes.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use super::syntax::budget;
use super::syntax::expansion;
use super::syntax::field::Field;
use super::syntax::node::{Node, Value};
use super::syntax::pattern;
use super::syntax::report::{Place, Report, Source};
use super::syntax::text::{self, ReadError};
use super::syntax::yaml;
use crate::errno::describe;

/// Stdin is taken for a file of this name in the working directory, so that relative paths in it begin there.
const STDIN_NAME: &str = "(stdin)";

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Adds the file, folder or stdin and all that it includes to the report's sources, each once however often it is named.
pub fn read_with_includes(first: &Path, report: &mut Report) -> Vec<Node> {
    let mut queue: VecDeque<(PathBuf, Option<Place>)> =
        first_files(first, report).into_iter().map(|path| (path, None)).collect();
    let (mut seen, mut documents) = (BTreeSet::new(), Vec::new());
    let mut policies = BTreeSet::new();
    while let Some((path, named_at)) = queue.pop_front() {
        if report.charge(budget::SYSTEM_CALL * path.components().count(), named_at.as_ref()).is_none() {
            break;
        }
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        let read = |_| if is_stdin(first) && named_at.is_none() { text::read_stdin() } else { text::read(&path) };
        match path.to_str().ok_or(ReadError::PathNotUtf8).and_then(read) {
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

fn first_files(path: &Path, report: &Report) -> Vec<PathBuf> {
    if is_stdin(path) {
        return vec![crate::working_dir::absolute(Path::new(STDIN_NAME)).unwrap_or_else(|_| STDIN_NAME.into())];
    } else if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let cause = match files_in(path) {
        Ok(files) if !files.is_empty() => return files,
        Ok(_) => "it has no file that ends in .yaml, .yml, .json or .toml".to_owned(),
        Err(error) => describe(&error).to_string(),
    };
    report.error(None, format!("cannot read {}: {cause}", path.display()), None);
    Vec::new()
}

/// TOML comes first, since it may say that one of the YAML files is an eviction policy.
fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if (is_manifest(&path) || has_extension(&path, "toml")) && !is_hidden(&path) && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort_by_cached_key(|path| (is_manifest(path), path.clone()));
    Ok(files)
}

fn is_manifest(path: &Path) -> bool {
    ["yaml", "yml", "json"].into_iter().any(|extension| has_extension(path, extension))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Hidden files are editors' locks and back-ups.
fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Whether the first line that is no comment is the header of a table, or has `=` after its key.
fn begins_as_toml(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with('[') || line.matches(['=', ':']).next() == Some("="))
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
    if is_manifest(path) || (path.ends_with(STDIN_NAME) && !begins_as_toml(text)) {
        list(yaml::documents(report, source))
    } else {
        let mut document = Node::from_toml(report, source);
        expansion::expand_document(&mut document, report);
        document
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
    let found = paths.into_iter().filter(|path| !is_hidden(path) && !path.is_dir());
    Some(found.map(|path| (path, place.clone())).collect())
}
