//! Reading a unit's settings, with an account of those that are not carried over.

mod confinement;
pub mod name;
mod specifiers;
pub mod syntax;
pub mod values;
pub mod words;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::config::syntax::field::shortened;
use crate::config::syntax::report::{Place, Report};
use crate::config::syntax::text::MAX_BYTES;
use crate::escape;
use confinement::is_confinement;
use name::UnitName;
use syntax::Setting;
use words::Escapes;

/// These change nothing about how a process runs.
const WITHOUT_EFFECT: &str = "Description Documentation SourcePath DefaultDependencies";
/// These are in `[Unit]`. All other keys are in the section that is named for the unit's type.
const UNIT_KEYS: &str = "Description After Before Requires Requisite BindsTo Wants StartLimitIntervalSec";

/// A unit's file and its drop-ins. Wherever a function takes `keys`, they are names for one setting, between spaces.
pub struct Unit {
    pub name: UnitName,
    pub file: PathBuf,
    pub settings: Vec<Setting>,
    notes: RefCell<Vec<Note>>,
    specifiers: RefCell<BTreeMap<char, Option<String>>>,
    expanded_bytes: Cell<usize>,
}

#[derive(PartialEq)]
struct Note {
    is_error: bool,
    at: Option<Place>,
    location: String,
    message: String,
}

impl Unit {
    pub fn new(name: UnitName, file: PathBuf, settings: Vec<Setting>) -> Self {
        let (notes, specifiers, expanded_bytes) = Default::default();
        Self { name, file, settings, notes, specifiers, expanded_bytes }
    }

    /// Returns each assignment, in order. Those that the caller does not handle are named at the end.
    pub fn assignments(&self, keys: &str) -> impl DoubleEndedIterator<Item = &Setting> {
        self.settings.iter().filter(move |it| keys.split(' ').any(|key| key == it.key) && self.is_in_its_section(it))
    }

    fn is_in_its_section(&self, Setting { section, key, .. }: &Setting) -> bool {
        let own = section.starts_with(char::is_uppercase) && section.to_lowercase() == self.name.suffix;
        match key.as_str() {
            "StartLimitInterval" | "StartLimitBurst" => own || section == "Unit",
            "DefaultInstance" => section == "Install",
            key if key.starts_with("Condition") || key.starts_with("Assert") => section == "Unit",
            key if UNIT_KEYS.split(' ').any(|it| it == key) => section == "Unit",
            _ => own,
        }
    }

    /// Returns the assignments of a list that follow the last empty one, which resets it.
    pub fn list(&self, keys: &str) -> Vec<&Setting> {
        let mut all: Vec<_> = self.assignments(keys).inspect(|setting| setting.is_handled.set(true)).collect();
        all.split_off(all.iter().rposition(|setting| setting.value.is_empty()).map_or(0, |reset| reset + 1))
    }

    /// Returns the words of a list, with their specifiers expanded.
    pub fn words(&self, keys: &str) -> Vec<(&Setting, String)> {
        let of = |setting| self.words_of(setting, Escapes::Plain).into_iter().map(move |word| (setting, word));
        self.list(keys).into_iter().flat_map(of).collect()
    }

    pub fn words_of(&self, setting: &Setting, escapes: Escapes) -> Vec<String> {
        let words = words::split(&setting.value, escapes).inspect_err(|cause| self.leave_out(setting, cause));
        let expand = |word: &words::Word<'_>| {
            self.expand(setting, &word.text).inspect_err(|cause| self.leave_out(setting, cause)).ok()
        };
        words.iter().flatten().filter_map(expand).collect()
    }

    /// Returns the value in force: the last that can be read, as in systemd, unless an empty one follows it.
    pub fn find<T>(&self, keys: &str, parse: impl Fn(&str) -> Option<T>) -> Option<(&Setting, T)> {
        self.list(keys).into_iter().rev().find_map(|setting| {
            let value = self
                .expand(setting, &setting.value)
                .and_then(|text| parse(&text).ok_or_else(|| "its value is not one that can be imported".to_owned()));
            Some((setting, value.inspect_err(|cause| self.leave_out(setting, cause)).ok()?))
        })
    }

    pub fn get<T>(&self, keys: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        self.find(keys, parse).map(|(_, value)| value)
    }

    /// Returns the assignment that turns a setting on.
    pub fn flag(&self, keys: &str) -> Option<&Setting> {
        self.find(keys, values::boolean).and_then(|(setting, is_on)| is_on.then_some(setting))
    }

    /// Replaces the specifiers in a part of a setting's value.
    pub fn expand(&self, setting: &Setting, text: &str) -> Result<String, String> {
        let (mut expanded, mut chars) = (String::new(), text.chars().peekable());
        while let Some(c) = chars.next() {
            match chars.next_if(|next| c == '%' && (*next == '%' || next.is_ascii_alphanumeric())) {
                None | Some('%') => expanded.push(c),
                Some(specifier) => {
                    let mut known = self.specifiers.borrow_mut();
                    let value =
                        known.entry(specifier).or_insert_with(|| specifiers::value(specifier, &self.name, &self.file));
                    let unknown =
                        || format!("%{specifier} is no specifier that has a value; write %% for a percent sign");
                    expanded += self.charge(setting, value.as_deref().ok_or_else(unknown)?);
                    if specifiers::OF_THE_MACHINE.contains(specifier) {
                        self.differs(setting, &format!("%{specifier} is written out with the value that it has now"));
                    }
                }
            }
        }
        Ok(expanded)
    }

    /// Counts a text that is put in for a specifier or a variable. Past the limit the import fails, and none is put in.
    pub fn charge<'a>(&self, setting: &Setting, text: &'a str) -> &'a str {
        let is_within_limit = || self.expanded_bytes.get() as u64 <= MAX_BYTES;
        if is_within_limit() {
            self.expanded_bytes.update(|sum| sum + text.len());
            if is_within_limit() {
                return text;
            }
            self.fail::<()>(Some(setting), "it expands to more than the limit of 8 MiB");
        }
        ""
    }

    pub fn leave_out(&self, setting: &Setting, cause: &str) {
        let what = if is_confinement(&setting.key) { "confinement is lost: " } else { "" };
        let cause = if cause.is_empty() { String::new() } else { format!(": {cause}") };
        self.note(false, Some(setting), format!("{what}{}= is not carried over{cause}", shortened(&setting.key)));
    }

    /// Names a setting that is carried over, but not exactly.
    pub fn differs(&self, setting: &Setting, how: &str) {
        self.note(false, Some(setting), format!("{}=: {how}", setting.key));
    }

    pub fn confines_less(&self, setting: &Setting, how: &str) {
        self.note(false, Some(setting), format!("confinement is lost: {}=: {how}", setting.key));
    }

    pub fn warn(&self, message: &str) {
        self.note(false, None, message.to_owned());
    }

    pub fn fail<T>(&self, setting: Option<&Setting>, cause: &str) -> Option<T> {
        self.note(true, setting, setting.map_or_else(|| cause.to_owned(), |it| format!("{}=: {cause}", it.key)));
        None
    }

    fn note(&self, is_error: bool, setting: Option<&Setting>, message: String) {
        /// A line with a great many bad words gets no more notes than this, which also bounds the search for repeats.
        const MOST_FOR_A_LINE: usize = 20;
        setting.inspect(|setting| setting.is_handled.set(true));
        let location = setting.map_or_else(|| self.file.display().to_string(), |setting| setting.location.clone());
        let note = Note { is_error, at: setting.map(|setting| setting.at.clone()), location, message };
        let mut notes = self.notes.borrow_mut();
        let of_line = || notes.iter().rev().take_while(|other| other.at == note.at);
        if !of_line().any(|other| *other == note) && (is_error || of_line().count() < MOST_FOR_A_LINE) {
            notes.push(note);
        }
    }

    /// Names each setting that nothing has handled.
    pub fn name_the_rest(&self) {
        let last: BTreeMap<_, _> = self.settings.iter().map(|it| ((&it.section, &it.key), &it.value)).collect();
        for setting @ Setting { section, key, .. } in self.settings.iter().filter(|it| !it.is_handled.get()) {
            let value = last[&(section, key)];
            // A 0 may be a limit, as in `MemorySwapMax=0`.
            let is_false = values::boolean(value) == Some(false) && value != "0";
            let is_off = value.is_empty() || (is_confinement(key) && is_false);
            let is_extension = section.starts_with("X-") || key.starts_with("X-");
            let has_effect = section != "Install" && !WITHOUT_EFFECT.split(' ').any(|it| it == key);
            if has_effect && !is_off && !is_extension {
                let is_misplaced = section != "Unit" && !self.is_in_its_section(setting);
                let cause =
                    if is_misplaced { format!("systemd does not read it in [{section}]") } else { String::new() };
                self.leave_out(setting, &cause);
            }
        }
    }

    /// Moves the notes to the report. Returns them as TOML comments too, since those last.
    pub fn report(&self, report: &Report) -> String {
        let mut notes = self.notes.take();
        notes.sort_by_key(|note| note.at.as_ref().map(|at| (at.source, at.span.start)));
        notes.dedup();
        let mut comments = String::new();
        for Note { is_error, at, location, message } in notes {
            if is_error {
                report.error(at.as_ref(), format!("cannot import {}: {message}", self.name), None);
            } else {
                report.warning(at.as_ref(), format!("{}: {message}", self.name), None);
                comments += &comment(&format!("{location}: {message}"));
            }
        }
        comments
    }
}

pub fn comment(text: &str) -> String {
    format!("# {}\n", escape::line(text))
}
