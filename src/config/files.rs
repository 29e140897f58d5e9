//! CheckResult and reading a config's files, by following its includes.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use super::field::Field;
use super::node::{Node, Value};
use super::report::{Place, Report, Source};
use super::{text, yaml};

/// Adds the file and all that it includes to the report's sources, each once however often it is named.
pub fn gather(first: &Path, report: &mut Report) -> Vec<Node> {
    let mut queue: VecDeque<(PathBuf, Option<Place>)> = [(first.to_owned(), None)].into();
    let (mut seen, mut documents) = (BTreeSet::new(), Vec::new());
    while let Some((path, named_at)) = queue.pop_front() {
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        match path.to_str().ok_or_else(|| "its path is not UTF-8".to_owned()).and_then(|_| text::read(&path)) {
            Ok(text) => report.sources.push(Source { path, text }),
            Err(cause) => {
                report.error(named_at.as_ref(), format!("cannot read {}: {cause}", path.display()), None);
                continue;
            }
        }
        let document = parse(report, report.sources.len() - 1, &documents);
        // Ahead of any pattern that matches it too.
        eviction_policy(&document, report).into_iter().for_each(|(path, place)| queue.push_front((path, Some(place))));
        if let Some(node) = document.get("include") {
            let field = Field { node, report, subject: "the config", key: "include" };
            queue.extend(
                field.list(|pattern| Some(matches(pattern).unwrap_or_default())).into_iter().flatten().flatten(),
            );
        }
        documents.push(document);
    }
    documents
}

fn eviction_policy(document: &Node, report: &Report) -> Option<(PathBuf, Place)> {
    let node = document.get("kubernetes")?.get("eviction")?.get("policy")?;
    Some((Field { node, report, subject: "[kubernetes]", key: "eviction.policy" }.path()?, node.at.clone()))
}

/// A table for TOML, and a list of documents for a manifest. An eviction policy is left to the key that names it.
pub fn parse(report: &Report, source: usize, earlier: &[Node]) -> Node {
    let list = |documents| Node { value: Value::List(documents), at: Place { source, span: 0..0 } };
    if earlier
        .iter()
        .filter_map(|document| eviction_policy(document, report))
        .any(|(path, _)| path == report.sources[source].path)
    {
        return list(Vec::new());
    }
    match report.sources[source].path.extension().map(|it| it.to_ascii_lowercase()).as_ref().and_then(|it| it.to_str())
    {
        Some("yaml" | "yml" | "json") => list(yaml::documents(report, source)),
        _ => Node::from_toml(report, source),
    }
}

/// A pattern may match nothing, but a plain name must exist.
fn matches(field: &Field<'_>) -> Option<Vec<(PathBuf, Option<Place>)>> {
    let (pattern, place) = (field.text()?, Some(field.node.at.clone()));
    if !pattern.contains(['*', '?', '[']) {
        return Some(vec![(field.path()?, place)]);
    }
    let folder = glob::Pattern::escape(&field.report.folder(&field.node.at).to_string_lossy());
    let paths = field.or_fail(glob::glob(&Path::new(&folder).join(pattern).to_string_lossy()))?;
    // Hidden files are editors' locks and back-ups.
    let hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let found = paths.filter_map(|path| field.or_fail(path)).filter(|path| !hidden(path) && !path.is_dir());
    Some(found.map(|path| (path, place.clone())).collect())
}
