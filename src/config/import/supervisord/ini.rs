//! supervisord's INI files, as Python's configparser reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::values::{self, Names};
use super::variables;
use crate::config::syntax::report::{Place, Report, Source};
use crate::config::syntax::{budget, pattern, text};

pub struct Section {
    pub name: String,
    pub at: Place,
    /// The key is the option's name, in lower case.
    pub options: BTreeMap<String, Setting>,
}

#[derive(Clone)]
pub struct Setting {
    pub value: String,
    pub at: Place,
}

impl Section {
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.options.get(key)
    }
}

/// `SECTION` is the price of a section with its first options, and `OPTION` is that of each option.
const SECTION: usize = 1024;
const OPTION: usize = 4 * budget::STRING;

/// The sections in the order in which they first came.
#[derive(Default)]
struct Sections {
    all: Vec<Section>,
    positions: BTreeMap<String, usize>,
}

/// Reads the file and those that it includes. A section or a key that comes again is laid over the earlier one.
pub fn read(path: &Path, names: &Names, report: &mut Report) -> Vec<Section> {
    let mut sections = Sections::default();
    add_file(path, None, &mut sections, report);
    if let Some(files) = sections.positions.get("include").and_then(|index| sections.all[*index].get("files")).cloned()
    {
        for file in included_files(path.parent().unwrap_or(path), &files, names, report) {
            add_file(&file, Some(&files.at), &mut sections, report);
        }
    }
    let mut sections = sections.all;
    let defaults: Vec<_> =
        sections.extract_if(.., |section| section.name == "DEFAULT").flat_map(|section| section.options).collect();
    let size = defaults.iter().map(|(key, option)| OPTION + key.len() + option.value.len()).sum();
    for section in sections.iter_mut().filter(|section| section.name.starts_with("program:")) {
        if report.charge(size, Some(&section.at)).is_none() {
            break;
        }
        for (key, option) in &defaults {
            section.options.entry(key.clone()).or_insert_with(|| option.clone());
        }
    }
    sections
}

/// A file that is named again is laid over all before it, so only its last place in the list counts.
fn included_files(folder: &Path, Setting { value, at }: &Setting, names: &Names, report: &Report) -> Vec<PathBuf> {
    let patterns = values::expand(value, names, at, report).unwrap_or_else(|cause| {
        report.error(Some(at), format!("cannot import [include]: {cause}"), None);
        String::new()
    });
    let patterns = variables::with_values(&patterns, &names.environment);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut files = Vec::new();
    for pattern in patterns.split_whitespace().take_while(|_| !report.has_stopped()) {
        match pattern::find(folder, pattern, options, at, report) {
            Ok(found) if found.is_empty() => {
                report.warning(Some(at), format!("[include]: no file matches {pattern}"), None)
            }
            Ok(found) => files.extend(found),
            Err(cause) => report.warning(Some(at), format!("[include]: {pattern}: {cause}"), None),
        }
    }
    let mut seen = BTreeSet::new();
    files.reverse();
    files.retain(|file| !report.has_stopped() && seen.insert(file.clone()) && file.is_file());
    files.reverse();
    files
}

fn add_file(path: &Path, named_at: Option<&Place>, sections: &mut Sections, report: &mut Report) {
    if report.charge(4 * budget::SYSTEM_CALL, named_at).is_none() {
        return;
    }
    let text = match text::read(path) {
        Ok(text) => text,
        Err(cause) => return report.error(named_at, format!("cannot read {}: {cause}", path.display()), None),
    };
    let (source, here) = (report.sources.len(), path.parent().unwrap_or(path).to_string_lossy().replace('%', "%%"));
    report.sources.push(Source { path: path.to_owned(), text: text.clone() });

    // A line belongs to the section that is open, and continues the open option if it is indented further.
    let (mut open, mut last, mut start) = (None, None::<(usize, String)>, 0);
    for line in text.split('\n') {
        let at = Place { source, span: start..start + line.len() };
        start += line.len() + 1;
        let size = line.len() + line.matches("%(here)s").count() * here.len();
        if report.charge(budget::LOOKUP + size * budget::FILE_BYTE, Some(&at)).is_none() {
            return;
        }
        let comment = line
            .match_indices([';', '#'])
            .map(|(at, _)| at)
            .find(|at| *at == 0 || line[..*at].ends_with(char::is_whitespace));
        let content = line[..comment.unwrap_or(line.len())].trim().replace("%(here)s", &here);
        let depth = line.chars().take_while(|c| c.is_whitespace()).count();
        let options = open.map(|index: usize| &mut sections.all[index].options);

        if content.is_empty() {
            continue;
        } else if let Some((_, key)) = last.as_ref().filter(|(indent, _)| depth > *indent) {
            if let Some(option) = options.and_then(|options| options.get_mut(key)) {
                option.value += &format!("\n{content}");
            }
        } else if let Some((name, _)) = content.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            last = None;
            open = Some(*sections.positions.entry(name.to_owned()).or_insert_with(|| {
                let _ = report.charge(SECTION, Some(&at));
                sections.all.push(Section { name: name.to_owned(), at, options: BTreeMap::new() });
                sections.all.len() - 1
            }));
        } else if let Some((options, (key, value))) = options.zip(content.split_once(['=', ':'])) {
            let key = key.trim().to_lowercase();
            let _ = report.charge(OPTION, Some(&at));
            last = Some((depth, key.clone()));
            options.insert(key, Setting { value: value.trim().to_owned(), at });
        } else {
            report.error(Some(&at), "cannot parse INI: expected [SECTION], or KEY=VALUE in a section", None);
        }
    }
}
