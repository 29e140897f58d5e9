//! YAML, and so JSON, as [`Node`]s. Aliases and merge keys are resolved, and a key whose value is null is left out.

use std::collections::BTreeMap;

use granit_parser::{Event, Parser, ScalarStyle, Span};

use super::node::{DEEPEST, Entry, Node, Value, too_deep};
use super::report::{Place, Report};

/// Aliases multiply, so a small file could otherwise ask for any amount of memory.
const MOST_COPIED_BYTES: usize = 64 << 20;

struct Reader<'a> {
    events: Box<dyn Iterator<Item = Result<(Event<'a>, Span), granit_parser::ScanError>> + 'a>,
    source: usize,
    /// Each with its weight and its depth.
    anchors: BTreeMap<usize, (Node, usize, usize)>,
    copied: usize,
}

type Fault = (Place, String);

/// The documents of one of the report's sources that are not empty, up to any error.
pub fn documents(report: &Report, source: usize) -> Vec<Node> {
    let text = &report.sources[source].text;
    let mut reader =
        Reader { events: Box::new(Parser::new_from_str(text)), source, anchors: BTreeMap::new(), copied: 0 };
    let mut documents = Vec::new();
    loop {
        match reader.node(0) {
            Ok(Some(node)) => documents.extend(Some(node).filter(|node| !is_null(node))),
            Ok(None) => return documents,
            Err((place, message)) => {
                report.error(Some(&place), message, syntax_help(text, place.span.start));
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

/// Roughly its bytes, and its depth.
fn measure(node: &Node) -> (usize, usize) {
    let sum = |(bytes, depth): (usize, usize), inner: (usize, usize)| (bytes + inner.0, depth.max(inner.1 + 1));
    let own = (size_of::<Entry>(), 0);
    match &node.value {
        Value::Text(text) | Value::Bare(text) => (own.0 + text.len(), 0),
        Value::List(items) => items.iter().map(measure).fold(own, sum),
        Value::Table(entries) => entries
            .iter()
            .map(|entry| sum((entry.key.len(), 0), measure(&entry.node)))
            .fold(own, |all, one| (all.0 + one.0, all.1.max(one.1))),
    }
}

impl Reader<'_> {
    /// `None` at the end of the list, table or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        let (value, anchor, at) = loop {
            let Some(next) = self.events.next() else { return Ok(None) };
            let (event, span) = next.map_err(|error| {
                let offset = error.marker().byte_offset().unwrap_or_default();
                (
                    Place { source: self.source, span: offset..offset + 1 },
                    format!("cannot parse YAML: {}", error.info()),
                )
            })?;
            let at = Place { source: self.source, span: span.byte_range().unwrap_or_default() };
            match event {
                _ if depth > DEEPEST => return Err((at, too_deep())),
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
                    let (node, bytes, inner) = self
                        .anchors
                        .get(&anchor_id)
                        .ok_or((at.clone(), "cannot parse YAML: an alias is inside its own anchor".to_owned()))?;
                    if depth + inner > DEEPEST {
                        return Err((at, too_deep()));
                    }
                    let (node, bytes) = (node.clone(), *bytes);
                    return self.spend(bytes, &at).map(|()| Some(node));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => {}
            }
        };
        let node = Node { value, at };
        if anchor != 0 {
            let (bytes, inner) = measure(&node);
            self.spend(bytes, &node.at)?;
            self.anchors.insert(anchor, (node.clone(), bytes, inner));
        }
        Ok(Some(node))
    }

    fn spend(&mut self, bytes: usize, at: &Place) -> Result<(), Fault> {
        self.copied += bytes;
        let message = || "cannot read the config: its aliases come to more than the limit of 64 MiB".to_owned();
        if self.copied > MOST_COPIED_BYTES { Err((at.clone(), message())) } else { Ok(()) }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Fault> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), std::collections::BTreeSet::new());
        while let Some(Node { value: key, at: key_at }) = self.node(depth)? {
            let Some(node) = self.node(depth)? else { break };
            match key {
                Value::Bare(key) if key == "<<" => {
                    for table in if let Value::List(tables) = node.value { tables } else { vec![node] } {
                        let Value::Table(more) = table.value else {
                            return Err((table.at, "cannot parse YAML: only tables can be merged".to_owned()));
                        };
                        merged.extend(more);
                    }
                }
                Value::Bare(key) | Value::Text(key) if keys.insert(key.clone()) => {
                    entries.push(Entry { key, key_at, node })
                }
                Value::Bare(key) | Value::Text(key) => {
                    return Err((key_at, format!("cannot parse YAML: the key {key:?} is given twice")));
                }
                Value::List(_) | Value::Table(_) => {
                    return Err((key_at, "cannot parse YAML: a key must be text".to_owned()));
                }
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        entries.retain(|entry| !is_null(&entry.node));
        Ok(entries)
    }
}
