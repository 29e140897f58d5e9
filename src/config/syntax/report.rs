//! The problems found in a config, each shown with its place in the source.

use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use crate::spec::words::nearest;

/// Only this many problems are shown, because more would scroll the first ones away.
const MAX_SHOWN: usize = 200;

/// A file's text, as it was read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

/// Where something was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// An index into the report's sources.
    pub source: usize,
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
struct Problem {
    is_error: bool,
    place: Option<Place>,
    message: String,
    help: Option<String>,
}

/// The errors and warnings about a config, with the sources that they point into.
#[derive(Debug, Default)]
pub struct Report {
    pub(crate) sources: Vec<Source>,
    problems: RefCell<Vec<Problem>>,
}

impl Report {
    pub(crate) fn error(&self, place: Option<&Place>, message: impl Into<String>, help: Option<String>) {
        self.add(Problem { is_error: true, place: place.cloned(), message: message.into(), help });
    }

    pub(crate) fn warning(&self, place: Option<&Place>, message: impl Into<String>, help: Option<String>) {
        self.add(Problem { is_error: false, place: place.cloned(), message: message.into(), help });
    }

    /// A fault in `[defaults]` is found once for each process that takes it, and told once.
    fn add(&self, problem: Problem) {
        let mut problems = self.problems.borrow_mut();
        if !problems.iter().take(MAX_SHOWN).any(|earlier| *earlier == problem) {
            problems.push(problem);
        }
    }

    pub fn has_errors(&self) -> bool {
        self.problems.borrow().iter().any(|problem| problem.is_error)
    }

    /// The folder that paths written at this place are relative to.
    pub(crate) fn folder(&self, place: &Place) -> &Path {
        self.sources[place.source].path.parent().unwrap_or(Path::new(""))
    }

    /// Returns a place as text, such as `/etc/dacapo/web.toml:12`.
    pub(crate) fn locate(&self, place: &Place) -> String {
        let source = &self.sources[place.source];
        format!("{}:{}", source.path.display(), line_number(source.text.as_bytes(), place.span.start))
    }

    /// Renders the warnings and then the errors, each in the order of the files. With none, the text is empty.
    pub fn render(&self, colour: bool) -> String {
        let mut problems = self.problems.borrow().clone();
        problems.sort_by_key(|problem| {
            (!problem.is_error, problem.place.as_ref().map(|place| (place.source, place.span.start)))
        });
        let hidden = problems.split_off(problems.len().min(MAX_SHOWN)).len();
        problems.sort_by_key(|problem| problem.is_error);
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let mut blocks: Vec<String> =
            problems.iter().map(|problem| renderer.render(&[self.group(problem)]) + "\n").collect();
        blocks.extend((hidden > 0).then(|| format!("and {hidden} more\n")));
        blocks.join("\n")
    }

    fn group<'a>(&'a self, problem: &'a Problem) -> Group<'a> {
        let level = if problem.is_error { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(&problem.message));
        if let Some(Place { source, span }) = &problem.place {
            // Only the first line of the span is shown, which also keeps a huge file quick to report on.
            let Source { path, text } = &self.sources[*source];
            let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
            let from = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
            let to = text[start..].find('\n').map_or(text.len(), |newline| start + newline);
            let to = text.floor_char_boundary(to.min(start + 200));
            let end = text.floor_char_boundary(span.end.clamp(start, to));
            let snippet = Snippet::source(&text[from..to]).line_start(line_number(text.as_bytes(), start));
            group = group.element(
                snippet.path(path.to_string_lossy()).annotation(AnnotationKind::Primary.span(start - from..end - from)),
            );
        }
        group.elements(problem.help.iter().map(|help| Level::HELP.message(help)))
    }
}

pub(crate) fn line_number(text: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..offset.min(text.len())]).count() + 1
}

/// Returns "did you mean" help for a word that is none of `candidates`.
pub(crate) fn suggest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(typed, candidates).map(|word| format!("did you mean {word:?}?"))
}
