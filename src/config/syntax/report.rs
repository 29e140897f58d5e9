//! The problems found in a config, each shown with its place in the source.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use super::budget::{self, Budget};
pub use super::place::Place;
use super::variables::Variables;
use super::{printable, secrecy};
use crate::config::machine::Machine;
use crate::spec::words::nearest;

/// Reading stops after this many errors, and only this many warnings are kept. More would scroll the first ones away.
const MAX_SHOWN: usize = 200;

/// This many pairs of letters are compared, in all, to find which of a config's own names were meant.
const MAX_COMPARED: usize = 16 << 20;

/// A file's text, as it was read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

/// The text is left out, because it may have a Secret in it.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("path", &self.path).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Problem {
    is_error: bool,
    place: Option<Place>,
    message: String,
    help: Option<String>,
}

impl Problem {
    fn without_source(&self) -> String {
        let help = self.help.as_ref().map(|help| format!("help: {help}\n")).unwrap_or_default();
        format!("{}: {}\n{help}", if self.is_error { "error" } else { "warning" }, self.message)
    }
}

/// Whether a rendered report has a terminal's colours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReportStyle {
    Plain,
    Coloured,
}

/// The errors and warnings about a config, with the sources that they point into and what reading them has cost.
#[derive(Debug, Default)]
pub struct Report {
    pub(crate) sources: Vec<Source>,
    pub(crate) machine: Machine,
    pub(crate) variables: Variables,
    /// A key has been read that the run-only build refuses, even if a later one has replaced it.
    pub(crate) needs_whole_binary: Cell<bool>,
    problems: RefCell<Vec<Problem>>,
    error_count: Cell<usize>,
    warning_count: Cell<usize>,
    budget: Budget,
    has_stopped: Cell<bool>,
    compared: Cell<usize>,
    /// The spans that may not be quoted, for each source that has had a problem.
    secret_spans: RefCell<BTreeMap<usize, Vec<Range<usize>>>>,
}

impl Report {
    pub(crate) fn new(machine: Machine) -> Self {
        Self { machine, ..Self::default() }
    }

    pub(crate) fn error(&self, place: Option<&Place>, message: impl Into<String>, help: Option<String>) {
        if self.has_stopped() {
            return;
        }
        self.error_count.update(|count| count + 1);
        if self.error_count.get() > MAX_SHOWN {
            self.has_stopped.set(true);
            return;
        }
        self.add(Problem { is_error: true, place: place.cloned(), message: message.into(), help });
    }

    pub(crate) fn warning(&self, place: Option<&Place>, message: impl Into<String>, help: Option<String>) {
        let message = message.into();
        if self.charge(budget::STRING + message.len(), place).is_none() {
            return;
        }
        let is_new = self.warning_count.get() >= MAX_SHOWN
            || self.add(Problem { is_error: false, place: place.cloned(), message, help });
        self.warning_count.update(|count| count + usize::from(is_new));
    }

    /// A fault in `[defaults]` is found once for each process that takes it, and told once.
    fn add(&self, problem: Problem) -> bool {
        let shown = |text: &str| printable::message(&self.variables.conceal(text));
        let (message, help) = (shown(&problem.message), problem.help.as_deref().map(shown));
        let (problem, mut problems) = (Problem { message, help, ..problem }, self.problems.borrow_mut());
        let is_new = !problems.contains(&problem);
        if is_new {
            problems.push(problem);
        }
        is_new
    }

    pub fn has_errors(&self) -> bool {
        self.error_count.get() > 0
    }

    /// Whether the budget is spent, or there are too many errors. Every reader then fails at once, and in silence.
    pub(crate) fn has_stopped(&self) -> bool {
        self.has_stopped.get()
    }

    /// Takes from the budget for what is written at `place`. Returns `None` if reading must stop.
    #[must_use]
    pub(crate) fn charge(&self, amount: usize, place: Option<&Place>) -> Option<()> {
        self.require_room(amount, place)?;
        self.budget.spend(amount);
        Some(())
    }

    /// Checks the budget as [`Report::charge`] does, but spends nothing, for memory that is given back before
    /// anything else is charged.
    #[must_use]
    pub(crate) fn require_room(&self, amount: usize, place: Option<&Place>) -> Option<()> {
        if !self.has_stopped() && !self.budget.has(amount) {
            self.error(place, budget::EXCEEDED, Some(budget::HELP.to_owned()));
            self.has_stopped.set(true);
        }
        (!self.has_stopped()).then_some(())
    }

    /// Calls [`suggest`] where the config decides how many words are compared, and gives up once that is costly.
    pub(crate) fn suggest<'a>(&self, typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
        const OVERHEAD: usize = 8;
        let is_affordable = || self.compared.get() < MAX_COMPARED && !self.has_stopped();
        let pay = |word: &&str| self.compared.update(|sum| sum + (typed.len() + OVERHEAD) * (word.len() + OVERHEAD));
        suggest(typed, candidates.into_iter().take_while(|_| is_affordable()).inspect(pay)).filter(|_| is_affordable())
    }

    /// Whether what is written at this place may be part of a Secret, and so must not be quoted.
    pub(crate) fn is_secret(&self, place: &Place) -> bool {
        let mut all = self.secret_spans.borrow_mut();
        let spans =
            all.entry(place.source).or_insert_with(|| secrecy::secret_documents(&self.sources[place.source].text));
        // The end of a span counts as in it, because an error at the end of a file quotes the last line.
        let next = spans.partition_point(|span| span.end < place.span.start);
        spans.get(next).is_some_and(|span| span.start <= place.span.start)
    }

    /// The folder that paths written at this place are relative to.
    pub(crate) fn folder(&self, place: &Place) -> &Path {
        let of_file = self.sources[place.source].path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = of_file.or(self.machine.linked_directory.as_deref()).unwrap_or(Path::new(""));
        // Each caller makes a copy, and the next value that is read fails if this was too much.
        let _ = self.charge(folder.as_os_str().len(), Some(place));
        folder
    }

    /// Returns a place as text, such as `/etc/dacapo/web.toml:12`.
    pub(crate) fn locate(&self, place: &Place) -> String {
        if self.has_stopped() {
            return String::new();
        }
        let source = &self.sources[place.source];
        format!("{}:{}", source.path.display(), line_number(source.text.as_bytes(), place.span.start))
    }

    /// Renders the warnings and then the errors, each in the order of the files. With none, the text is empty.
    pub fn render(&self, style: ReportStyle) -> String {
        let mut problems = self.problems.borrow().clone();
        problems.sort_by_key(|problem| {
            (!problem.is_error, problem.place.as_ref().map(|place| (place.source, place.span.start)))
        });
        let hidden = problems.split_off(problems.len().min(MAX_SHOWN)).len()
            + self.warning_count.get().saturating_sub(MAX_SHOWN);
        problems.sort_by_key(|problem| problem.is_error);
        let renderer = match style {
            ReportStyle::Plain => Renderer::plain(),
            ReportStyle::Coloured => Renderer::styled(),
        };
        let render = |problem: &Problem| {
            // The run-only build reads no config file, so it has no line to quote.
            if cfg!(run_only) { problem.without_source() } else { renderer.render(&[self.group(problem)]) + "\n" }
        };
        let mut blocks: Vec<String> = problems.iter().map(render).collect();
        if self.error_count.get() > MAX_SHOWN {
            blocks.push(format!("and more; reading stopped after {MAX_SHOWN} errors\n"));
        } else if hidden > 0 {
            blocks.push(format!("and {hidden} more\n"));
        }
        blocks.join("\n")
    }

    fn group<'a>(&'a self, problem: &'a Problem) -> Group<'a> {
        let level = if problem.is_error { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(&problem.message));
        if let Some(place) = &problem.place {
            group = self.point_at(place, group);
        }
        group.elements(problem.help.iter().map(|help| Level::HELP.message(help)))
    }

    /// Names a place, and quotes its first line unless that is huge or may have a Secret in it.
    fn point_at<'a>(&self, place: &Place, group: Group<'a>) -> Group<'a> {
        const MOST_BEFORE: usize = 2000;
        const MOST_AFTER: usize = 200;
        let Source { path, text } = &self.sources[place.source];
        let path = printable::message(&path.to_string_lossy());
        let is_past_the_end = text.get(place.span.start..).is_none_or(|rest| rest.trim_ascii_start().is_empty());
        let start = if is_past_the_end { place.span.start.min(text.trim_ascii_end().len()) } else { place.span.start };
        let start = text.floor_char_boundary(start);
        let from = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = line_number(text.as_bytes(), start);
        if start - from > MOST_BEFORE || self.is_secret(place) {
            return group.element(Origin::path(path).line(line).char_column(text[from..start].chars().count() + 1));
        }
        let to = text.floor_char_boundary(start + MOST_AFTER);
        let to = text[start..to].find('\n').map_or(to, |newline| start + newline);
        let end = text.floor_char_boundary(place.span.end.clamp(start, to));
        let shown = |until| printable::line(&text[from..until]);
        let mark = AnnotationKind::Primary.span(shown(start).len()..shown(end).len());
        group.element(Snippet::source(shown(to)).line_start(line).path(path).annotation(mark))
    }
}

pub(crate) fn line_number(text: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..offset.min(text.len())]).count() + 1
}

/// Returns "did you mean" help for a word that is none of `candidates`.
pub(crate) fn suggest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(typed, candidates).map(|word| format!("did you mean {word:?}?"))
}
