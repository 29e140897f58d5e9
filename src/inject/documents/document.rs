//! Cutting a stream into its documents, where kubectl does.

use serde::de::IgnoredAny;

use super::node::Node;
use super::write;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The documents of a stream make up all of its text.
pub struct Document<'a> {
    pub text: &'a str,
    /// The line of the stream at which the text begins.
    pub line: usize,
    /// The text after any `---`, comments and empty lines.
    pub(super) content: &'a str,
    pub(super) is_json: bool,
}

pub fn split(stream: &str) -> Vec<Document<'_>> {
    let mut cuts = vec![0];
    cuts.extend(stream.match_indices(['\n', '\r']).map(|(at, _)| at + 1).filter(|at| is_separator(&stream[*at..])));
    cuts.push(stream.len());
    let (mut documents, mut line) = (Vec::new(), 1);
    for part in cuts.windows(2).map(|cut| &stream[cut[0]..cut[1]]) {
        let objects = json_objects(part);
        let is_json = objects.is_some();
        for text in objects.unwrap_or_else(|| vec![part]) {
            documents.push(Document { text, line, content: content_of(text), is_json });
            line += text.matches('\n').count();
        }
    }
    documents
}

impl Document<'_> {
    /// The separator and the comments before the content, such as Helm's `# Source:`.
    pub(super) fn heading(&self) -> &str {
        &self.text[..self.text.len() - self.content.len()]
    }

    /// Returns the text of this document with other content, in the same language and with the same line ends.
    pub fn with_content(&self, root: &Node) -> String {
        let content = if self.is_json { format!("{:#}\n", root.to_json()) } else { write::yaml(root) };
        // Content may begin on the line of its separator.
        let content = if is_separator(self.content) { format!("---\n{content}") } else { content };
        let content = if self.text.contains("\r\n") { content.replace('\n', "\r\n") } else { content };
        format!("{}{content}", self.heading())
    }
}

fn is_separator(line: &str) -> bool {
    line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(|c| c.is_ascii_whitespace() || c == '#'))
}

/// Files that were joined may each bring a byte-order mark.
fn content_of(text: &str) -> &str {
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches(BYTE_ORDER_MARK);
        let Some(line) = rest.split_inclusive(['\n', '\r']).next() else { return rest };
        let words = if is_separator(line) { &line["---".len()..] } else { line }.trim_ascii();
        if !(words.is_empty() || words.starts_with('#') || line.starts_with("%YAML")) {
            return rest;
        }
        rest = &rest[line.len()..];
    }
}

/// JSON objects may follow each other with no separator, as jq prints them.
fn json_objects(text: &str) -> Option<Vec<&str>> {
    let content = Some(content_of(text)).filter(|content| content.trim_ascii_start().starts_with('{'))?;
    let mut values = serde_json::Deserializer::from_str(content).into_iter::<IgnoredAny>();
    let (mut objects, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        let end = text.len() - content[values.byte_offset()..].trim_ascii_start().len();
        objects.push(&text[start..end]);
        start = end;
    }
    Some(objects)
}
