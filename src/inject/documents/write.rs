//! Writing YAML in block style, which YAML 1.1 and 1.2 read alike.

use super::node::Node;

/// YAML 1.1 takes these for a boolean or for null, in some or all of their spellings.
const RESERVED_WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

pub fn yaml(root: &Node) -> String {
    let mut out = String::new();
    write(&mut out, root, 0);
    out
}

/// Writes from where `out` ends to the end of a line. Further lines have this indentation.
fn write(out: &mut String, node: &Node, indent: usize) {
    let margin = " ".repeat(indent);
    let margins = std::iter::once("").chain(std::iter::repeat(&*margin));
    match node {
        Node::List(items) if !items.is_empty() => {
            for (item, margin) in items.iter().zip(margins) {
                out.extend([margin, "- "]);
                write(out, item, indent + 2);
            }
        }
        Node::Table(entries) if !entries.is_empty() => {
            for ((key, value), before) in entries.iter().zip(margins) {
                out.extend([before, &inline(key), ":"]);
                if has_children(value) {
                    out.extend(["\n", &margin, "  "]);
                } else {
                    out.push(' ');
                }
                write(out, value, indent + 2);
            }
        }
        Node::Text(text) if fits_a_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                out.extend([if line.is_empty() { "" } else { &margin }, line, "\n"]);
            }
        }
        _ => out.extend([&inline(node), "\n"]),
    }
}

fn has_children(node: &Node) -> bool {
    !node.items().is_empty() || matches!(node, Node::Table(entries) if !entries.is_empty())
}

/// Writes a scalar, or a list or table that is empty.
fn inline(node: &Node) -> String {
    match node {
        Node::Plain(_) if node.is_null() => "null".to_owned(),
        Node::Plain(text) if stays_plain(text) => text.clone(),
        Node::Text(text) if needs_no_quotes(text) => text.clone(),
        Node::Plain(text) | Node::Text(text) => quoted(text),
        Node::Tagged { tag, text } => format!("!!{tag} {}", quoted(text)),
        Node::List(_) => "[]".to_owned(),
        Node::Table(_) => "{}".to_owned(),
    }
}

/// Some text can go without quotes only in brackets, or over several lines. All such text is a string.
fn stays_plain(text: &str) -> bool {
    !matches!(text, "-" | "?") && !text.ends_with(':') && !text.contains(needs_escape)
}

fn needs_no_quotes(text: &str) -> bool {
    text.strip_prefix("--").unwrap_or(text).starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=".contains(c))
        && !RESERVED_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A script stays readable as a literal block, which cannot plainly hold white space at either end.
fn fits_a_block(text: &str) -> bool {
    let lines = text.strip_suffix('\n').unwrap_or(text);
    text.contains('\n')
        && !lines.is_empty()
        && lines.trim() == lines
        && !lines.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
}

/// YAML 1.1 takes these for line breaks, or forbids them.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if needs_escape(c) => out += &format!("\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out + "\""
}
