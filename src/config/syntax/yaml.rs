//! YAML, and so JSON, as [`Node`]s. Aliases and merge keys are resolved, and a key whose value is null is left out.

use std::collections::BTreeMap;

use granit_parser::{Event, Parser, ScalarStyle, Span};

use super::budget;
use super::node::{Entry, MAX_DEPTH, Node, Value, too_deep_message};
use super::report::{Place, Report};

/// The memory that a node takes, besides its text.
const NODE: usize = size_of::<Node>() + budget::STRING;

struct Reader<'a> {
    events: Box<dyn Iterator<Item = Result<(Event<'a>, Span), granit_parser::ScanError>> + 'a>,
    source: usize,
    anchors: BTreeMap<usize, Anchor>,
    report: &'a Report,
}

struct Anchor {
    node: Node,
    size: Size,
}

/// Roughly how much memory a node takes, and how deeply it nests.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    depth: usize,
}

/// An error that ends the reading of a file.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct YamlError {
    at: Place,
    message: String,
}

impl YamlError {
    fn syntax(at: Place, cause: impl std::fmt::Display) -> Self {
        Self { at, message: format!("cannot parse YAML: {cause}") }
    }

    fn too_deep(at: Place) -> Self {
        Self { at, message: too_deep_message() }
    }
}

/// Returns the documents of one of the report's sources that are not empty, up to the first error.
pub fn documents(report: &Report, source: usize) -> Vec<Node> {
    let text = &report.sources[source].text;
    let mut reader = Reader { events: Box::new(Parser::new_from_str(text)), source, anchors: BTreeMap::new(), report };
    let mut documents = Vec::new();
    loop {
        match reader.node(0) {
            Ok(Some(node)) if is_null(&node) => {}
            Ok(Some(node)) => documents.push(node),
            Ok(None) => return documents,
            Err(YamlError { at, message }) => {
                report.error(Some(&at), message, syntax_help(text, at.span.start));
                return documents;
            }
        }
    }
}

fn syntax_help(text: &str, offset: usize) -> Option<String> {
    let start = text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |newline| newline + 1);
    let help = match text[start..].lines().next()? {
        line if line.contains("{{") => "this looks like a template; render it first, as `helm template` does",
        line if line.trim_start_matches(' ').starts_with('\t') => {
            "YAML is indented with spaces, and this line has a tab"
        }
        line if line.contains('\u{a0}') => "this line has a no-break space; type a plain one",
        _ => return None,
    };
    Some(help.to_owned())
}

fn is_null(node: &Node) -> bool {
    matches!(&node.value, Value::Bare(text) if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"))
}

fn measure(node: &Node) -> Size {
    let mut size = Size { bytes: NODE, depth: 0 };
    let mut add = |key: &str, child: &Node| {
        let inner = measure(child);
        size.bytes += key.len() + inner.bytes;
        size.depth = size.depth.max(inner.depth + 1);
    };
    match &node.value {
        Value::Text(text) | Value::Bare(text) => size.bytes += text.len(),
        Value::List(items) => {
            for item in items {
                add("", item);
            }
        }
        Value::Table(entries) => {
            for entry in entries {
                add(&entry.key, &entry.node);
            }
        }
    }
    size
}

impl Reader<'_> {
    /// Reads the next node, or returns `None` at the end of the list, table or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, YamlError> {
        let (value, anchor, at) = loop {
            let Some(next) = self.events.next() else { return Ok(None) };
            let (event, span) = next.map_err(|error| {
                let offset = error.marker().byte_offset().unwrap_or_default();
                let (at, cause) = (Place { source: self.source, span: offset..offset + 1 }, error.info().to_string());
                // The parser quotes a character that it did not expect, after a colon.
                let unquoted = cause.split_once(": ").filter(|_| self.report.is_secret(&at));
                YamlError::syntax(at, unquoted.map_or(&*cause, |(cause, _)| cause))
            })?;
            let at = Place { source: self.source, span: span.byte_range().unwrap_or_default() };
            if depth > MAX_DEPTH {
                return Err(YamlError::too_deep(at));
            }
            self.charge(NODE, &at)?;
            match event {
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, anchor_id, tag: None, .. } => {
                    break (Value::Bare(value.into_owned()), anchor_id, at);
                }
                Event::Scalar { value, anchor_id, .. } => break (Value::Text(value.into_owned()), anchor_id, at),
                Event::SequenceStart { anchor_id, .. } => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_, _>>()?;
                    break (Value::List(items), anchor_id, at);
                }
                Event::MappingStart { anchor_id, .. } => break (Value::Table(self.entries(depth + 1)?), anchor_id, at),
                Event::Alias { anchor_id, .. } => {
                    let Some(Anchor { node, size }) = self.anchors.get(&anchor_id) else {
                        return Err(YamlError::syntax(at, "an alias is inside its own anchor"));
                    };
                    if depth + size.depth > MAX_DEPTH {
                        return Err(YamlError::too_deep(at));
                    }
                    self.charge(size.bytes, &at)?;
                    return Ok(Some(node.clone()));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => {}
            }
        };
        let node = Node { value, at };
        if anchor != 0 {
            let size = measure(&node);
            self.charge(size.bytes, &node.at)?;
            self.anchors.insert(anchor, Anchor { node: node.clone(), size });
        }
        Ok(Some(node))
    }

    fn charge(&self, bytes: usize, at: &Place) -> Result<(), YamlError> {
        let exceeded = || YamlError { at: at.clone(), message: budget::EXCEEDED.to_owned() };
        self.report.charge(bytes, Some(at)).ok_or_else(exceeded)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, YamlError> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), std::collections::BTreeSet::new());
        while let Some(Node { value: key, at: key_at }) = self.node(depth)? {
            let Some(node) = self.node(depth)? else { break };
            match key {
                Value::Bare(key) if key == "<<" => {
                    for table in if let Value::List(tables) = node.value { tables } else { vec![node] } {
                        let Value::Table(more) = table.value else {
                            return Err(YamlError::syntax(table.at, "only tables can be merged"));
                        };
                        self.charge(more.len() * budget::STRING, &key_at)?;
                        merged.extend(more);
                    }
                }
                Value::Bare(key) | Value::Text(key) if keys.insert(key.clone()) => {
                    entries.push(Entry { key, key_at, node })
                }
                Value::Bare(_) | Value::Text(_) if self.report.is_secret(&key_at) => {
                    return Err(YamlError::syntax(key_at, "this key is given twice"));
                }
                Value::Bare(key) | Value::Text(key) => {
                    return Err(YamlError::syntax(key_at, format_args!("the key {key:?} is given twice")));
                }
                Value::List(_) | Value::Table(_) => {
                    return Err(YamlError::syntax(key_at, "a key must be text"));
                }
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        entries.retain(|entry| !is_null(&entry.node));
        Ok(entries)
    }
}
