//! Reading a document. Aliases and merge keys are resolved, so that a change to one container is to no other.

use std::collections::BTreeMap;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span};

use super::document::Document;
use super::node::Node;

/// The schemas of CRDs nest deeply.
const MAX_DEPTH: usize = 128;
/// All the documents of a stream may take about this much memory, with their aliases expanded.
const MAX_BYTES: usize = 256 << 20;
/// A document is read again after each repair, and no more text than this in one stream.
const MAX_BYTES_READ_AGAIN: usize = 32 << 20;
const YAML_TAG_PREFIX: &str = "tag:yaml.org,2002:";

/// The text is never quoted, since it may be part of a Secret.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct SyntaxError {
    line: usize,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("cannot parse it: {0}")]
    Parser(String),
    #[error("this looks like a template\nhelp: render it first, as `helm template` does")]
    Template,
    #[error("this is not a Kubernetes object, which has an apiVersion and a kind")]
    NotAnObject,
    #[error("a second document needs a line of --- before it")]
    SecondDocument,
    #[error("a key must be text")]
    Key,
    #[error("only tables can be merged")]
    Merge,
    #[error("an alias is inside its own anchor")]
    Circle,
    #[error("it nests more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("with their aliases expanded, the manifests are larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
}

/// Reads the documents of one stream.
#[derive(Default)]
pub struct Reader {
    spent: usize,
    anchors: BTreeMap<usize, Node>,
    /// The line of the latest event, counted from the document's content.
    line: usize,
    read_again: usize,
    /// The parser's latest error.
    error: Option<ScanError>,
}

type Events<'a, 'text> = &'a mut dyn Iterator<Item = Result<(Event<'text>, Span), ScanError>>;

impl Reader {
    /// An empty document is null.
    pub fn read(&mut self, document: &Document<'_>) -> Result<Node, SyntaxError> {
        (self.anchors, self.line) = (BTreeMap::new(), 1);
        let root = if document.is_json { self.json(document.content) } else { self.yaml(document.content) };
        let is_object = |root: &Node| root.get("apiVersion").text().is_some() && root.get("kind").text().is_some();
        let is_empty = |root: &Node| root.is_null() || matches!(root, Node::Table(entries) if entries.is_empty());
        let (cause, line) = match root {
            Ok(root) if is_object(&root) || is_empty(&root) => return Ok(root),
            Ok(_) => (Cause::NotAnObject, 1),
            Err(cause) => (cause, self.line.max(1)),
        };
        let is_template = document.content.lines().nth(line - 1).is_some_and(|line| line.contains("{{"));
        let line = document.line + document.heading().matches('\n').count() + line - 1;
        Err(SyntaxError { line, cause: if is_template { Cause::Template } else { cause } })
    }

    fn json(&mut self, text: &str) -> Result<Node, Cause> {
        let value: serde_json::Value = serde_json::from_str(text).map_err(|it| Cause::Parser(it.to_string()))?;
        Ok(value.into())
    }

    fn yaml(&mut self, text: &str) -> Result<Node, Cause> {
        let (mut text, spent) = (text.to_owned(), self.spent);
        loop {
            let root = self.standard_yaml(&text);
            let Some(error) = self.error.take() else { return root };
            self.read_again += text.len();
            if self.read_again > MAX_BYTES_READ_AGAIN || repair(&mut text, &error).is_none() {
                return root;
            }
            (self.anchors, self.spent) = (BTreeMap::new(), spent);
        }
    }

    fn standard_yaml(&mut self, text: &str) -> Result<Node, Cause> {
        // The parser would hold comments back while it looks ahead, and fail if there were many.
        let events = &mut Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
        let root = self.node(events, 0)?.unwrap_or(Node::Plain(String::new()));
        if self.node(events, 0)?.is_some() { Err(Cause::SecondDocument) } else { Ok(root) }
    }

    /// Reads the next node, or returns `None` at the end of the list, table or text.
    fn node(&mut self, events: Events<'_, '_>, depth: usize) -> Result<Option<Node>, Cause> {
        let (node, anchor) = loop {
            let Some(next) = events.next() else { return Ok(None) };
            let (event, span) = next.map_err(|error| self.parser_error(error))?;
            self.line = span.start.line();
            match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    self.charge(value.len(), depth)?;
                    break (scalar(value.into_owned(), &style, tag.map(|tag| tag.to_string())), anchor_id);
                }
                Event::SequenceStart { anchor_id, .. } => {
                    self.charge(0, depth)?;
                    let items = std::iter::from_fn(|| self.node(events, depth + 1).transpose());
                    break (Node::List(items.collect::<Result<_, _>>()?), anchor_id);
                }
                Event::MappingStart { anchor_id, .. } => {
                    self.charge(0, depth)?;
                    break (self.table(events, depth + 1)?, anchor_id);
                }
                Event::Alias { anchor_id, .. } => {
                    let node = self.anchors.get(&anchor_id).ok_or(Cause::Circle)?.clone();
                    self.charge_for_copy(&node, depth)?;
                    return Ok(Some(node));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => {}
            }
        };
        if anchor != 0 {
            self.charge_for_copy(&node, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    /// As in Kubernetes' reader, the last value of a key wins, even if it comes from a merge.
    fn table(&mut self, events: Events<'_, '_>, depth: usize) -> Result<Node, Cause> {
        let mut given = Vec::new();
        while let Some(key) = self.node(events, depth)? {
            if matches!(key, Node::List(_) | Node::Table(_)) {
                return Err(Cause::Key);
            }
            let Some(value) = self.node(events, depth)? else { break };
            if !matches!(&key, Node::Plain(key) if key == "<<") {
                given.push((key, value));
                continue;
            }
            // Among the tables of one merge it is the first that wins.
            for table in if let Node::List(tables) = value { tables } else { vec![value] }.into_iter().rev() {
                let Node::Table(entries) = table else { return Err(Cause::Merge) };
                given.extend(entries);
            }
        }
        let (mut entries, mut places) = (Vec::new(), BTreeMap::new());
        for (key, value) in given {
            match *places.entry(key.text().map(str::to_owned)).or_insert(entries.len()) {
                place if place == entries.len() => entries.push((key, value)),
                place => entries[place] = (key, value),
            }
        }
        Ok(Node::Table(entries))
    }

    fn parser_error(&mut self, error: ScanError) -> Cause {
        let error = self.error.insert(error);
        self.line = error.marker().line();
        // The parser quotes a character that it did not expect, after a colon.
        Cause::Parser(error.info().split(": ").next().unwrap_or_default().to_owned())
    }

    /// A node's depth counts too, as the indentation that it will be written with.
    fn charge(&mut self, text: usize, depth: usize) -> Result<(), Cause> {
        self.spent += 2 * size_of::<Node>() + text + 2 * depth;
        if depth > MAX_DEPTH {
            return Err(Cause::TooDeep);
        }
        if self.spent > MAX_BYTES { Err(Cause::TooLarge) } else { Ok(()) }
    }

    fn charge_for_copy(&mut self, node: &Node, depth: usize) -> Result<(), Cause> {
        self.charge(node.text().map_or(0, str::len), depth)?;
        let mut charge_for = |child| self.charge_for_copy(child, depth + 1);
        match node {
            Node::List(items) => items.iter().try_for_each(charge_for),
            Node::Table(entries) => entries.iter().try_for_each(|(key, value)| charge_for(key).and(charge_for(value))),
            Node::Plain(_) | Node::Text(_) | Node::Tagged { .. } => Ok(()),
        }
    }
}

/// Rewrites what Kubernetes reads although YAML 1.2 forbids it: `[cat, -]`, and a comment with no space before it.
fn repair(text: &mut String, error: &ScanError) -> Option<()> {
    let at = error.marker().byte_offset()?;
    match (error.kind(), text.get(at..=at)?) {
        (ErrorKind::PlainScalarStartsWithDashFlowIndicator, "-") => text.replace_range(at..=at, "'-'"),
        (ErrorKind::CommentNotSeparated, "#") => text.insert(at, ' '),
        _ => return None,
    }
    Some(())
}

/// To Kubernetes a scalar with a tag that is not YAML's own is a string.
fn scalar(text: String, style: &ScalarStyle, tag: Option<String>) -> Node {
    match tag.as_deref().map(|tag| tag.strip_prefix(YAML_TAG_PREFIX)) {
        None if matches!(style, ScalarStyle::Plain { .. }) => Node::Plain(text),
        Some(Some(tag @ ("binary" | "bool" | "float" | "int" | "null" | "timestamp"))) => {
            Node::Tagged { tag: tag.into(), text: text.into() }
        }
        Some(_) if matches!(style, ScalarStyle::Plain { implicit: true, .. }) => Node::Text(String::new()),
        None | Some(_) => Node::Text(text),
    }
}
