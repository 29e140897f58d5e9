//! The lines of a unit file, as systemd.syntax(7) describes them.

use std::cell::Cell;

use crate::config::syntax::report::{Place, Report};

const LONGEST_LINE: usize = 1 << 20;
const MOST_SETTINGS: usize = 10_000;
pub const WHITESPACE: [char; 4] = [' ', '\t', '\n', '\r'];

/// One `Key=value`.
pub struct Setting {
    pub section: String,
    pub key: String,
    pub value: String,
    pub at: Place,
    /// The file and the line, as text.
    pub location: String,
    /// Whether it has been carried over or named. All others are named at the end, so that none is lost in silence.
    pub is_handled: Cell<bool>,
}

/// Adds the settings of one of the report's sources.
pub fn parse(source: usize, settings: &mut Vec<Setting>, report: &Report) -> Option<()> {
    let path = report.sources[source].path.display();
    let mut section = None;
    for Line { number, at, text } in lines(source, report) {
        let fail = |cause: &str| {
            report.error(Some(&at), format!("cannot import {path}: {cause}"), None);
            None
        };
        let pass_over = |cause: &str| report.warning(Some(&at), format!("{cause}, so systemd ignores it too"), None);
        if text.len() > LONGEST_LINE {
            return fail("this line is longer than the limit of 1 MiB");
        } else if settings.len() >= MOST_SETTINGS {
            return fail(&format!("a unit may have at most {MOST_SETTINGS} settings"));
        } else if text.contains('\0') {
            return fail("this line has a NUL byte; save the file as UTF-8");
        }
        match (text.strip_prefix('['), &section, text.split_once('=')) {
            (Some(header), ..) => match header.strip_suffix(']').filter(|name| name.len() <= 255) {
                Some(name) => section = Some(name.to_owned()),
                None => return fail("this is not a section's header, such as [Service]"),
            },
            (None, None, _) => pass_over("this line is in no section"),
            (None, Some(_), None) => pass_over("this line has no `=`"),
            (None, Some(section), Some((key, value))) => settings.push(Setting {
                section: section.clone(),
                key: key.trim_matches(WHITESPACE).to_owned(),
                value: value.trim_matches(WHITESPACE).to_owned(),
                location: format!("{path}:{number}"),
                at,
                is_handled: Cell::new(false),
            }),
        }
    }
    Some(())
}

struct Line {
    number: usize,
    at: Place,
    text: String,
}

/// Joins the lines that are continued, and leaves out comments and empty lines.
fn lines(source: usize, report: &Report) -> impl Iterator<Item = Line> {
    let is_continued = |line: &str| (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
    let mut physical = (report.sources[source].text.split('\n').zip(1..))
        .scan(0, move |start, (text, number)| {
            let at = Place { source, span: *start..*start + text.len() };
            *start += text.len() + 1;
            Some((number, at, text))
        })
        .filter(|(.., text)| !text.trim_start_matches(WHITESPACE).starts_with(['#', ';']))
        .inspect(move |(_, at, text)| {
            if text.ends_with(WHITESPACE) && is_continued(text.trim_end_matches(WHITESPACE)) {
                let cause =
                    "there are spaces after this backslash, so it does not continue the line, in systemd either";
                report.warning(Some(at), cause, Some("delete the spaces".to_owned()));
            }
        });
    let joined = std::iter::from_fn(move || {
        let (number, at, mut last) = physical.next()?;
        let mut text = String::new();
        while is_continued(last) {
            text.extend([&last[..last.len() - 1], " "]);
            last = physical.next().map_or("", |(.., text)| text);
        }
        Some(Line { number, at, text: (text + last).trim_matches(WHITESPACE).to_owned() })
    });
    joined.filter(|line| !line.text.is_empty())
}
