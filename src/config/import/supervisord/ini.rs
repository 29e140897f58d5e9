//! supervisord's INI files, as Python's configparser reads them.

use std::path::{Path, PathBuf};

use super::values::{self, Names};
use crate::config::syntax::report::{Place, Report, Source};
use crate::config::syntax::text;

pub struct Section {
    pub name: String,
    pub at: Place,
    pub options: Vec<Setting>,
}

#[derive(Clone)]
pub struct Setting {
    /// The option's name, in lower case.
    pub key: String,
    pub value: String,
    pub at: Place,
}

impl Section {
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.options.iter().find(|option| option.key == key)
    }
}

/// Reads the file and those that it includes. A section or a key that comes again is laid over the earlier one.
pub fn read(path: &Path, names: &Names, report: &mut Report) -> Vec<Section> {
    let mut sections = Vec::new();
    add_file(path, None, &mut sections, report);
    let files =
        sections.iter().find(|section| section.name == "include").and_then(|section| section.get("files")).cloned();
    if let Some(Setting { value, at, .. }) = files {
        let patterns = values::expand(&value, names).unwrap_or_else(|cause| {
            report.error(Some(&at), format!("cannot import [include]: {cause}"), None);
            String::new()
        });
        let folder = PathBuf::from(glob::Pattern::escape(&path.parent().unwrap_or(path).to_string_lossy()));
        for pattern in patterns.split_whitespace() {
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let found: Vec<_> = glob::glob_with(&folder.join(pattern).to_string_lossy(), options)
                .into_iter()
                .flatten()
                .flatten()
                .collect();
            if found.is_empty() {
                report.warning(Some(&at), format!("[include]: no file matches {pattern}"), None);
            }
            found
                .iter()
                .filter(|file| file.is_file())
                .for_each(|file| add_file(file, Some(&at), &mut sections, report));
        }
    }
    let defaults: Vec<_> =
        sections.extract_if(.., |section| section.name == "DEFAULT").flat_map(|section| section.options).collect();
    for section in sections.iter_mut().filter(|section| section.name.starts_with("program:")) {
        let missing: Vec<_> = defaults.iter().filter(|default| section.get(&default.key).is_none()).cloned().collect();
        section.options.extend(missing);
    }
    sections
}

fn add_file(path: &Path, named_at: Option<&Place>, sections: &mut Vec<Section>, report: &mut Report) {
    let text = match text::read(path) {
        Ok(text) => text,
        Err(cause) => return report.error(named_at, format!("cannot read {}: {cause}", path.display()), None),
    };
    let (source, here) = (report.sources.len(), path.parent().unwrap_or(path).to_string_lossy().replace('%', "%%"));
    report.sources.push(Source { path: path.to_owned(), text: text.clone() });

    // The section that is open, and the indentation of the option that is.
    let (mut open, mut indent, mut start) = (None, None, 0);
    for line in text.split('\n') {
        let at = Place { source, span: start..start + line.len() };
        start += line.len() + 1;
        let comment = line
            .match_indices([';', '#'])
            .map(|(at, _)| at)
            .find(|at| *at == 0 || line[..*at].ends_with(char::is_whitespace));
        let content = line[..comment.unwrap_or(line.len())].trim().replace("%(here)s", &here);
        let depth = line.chars().take_while(|c| c.is_whitespace()).count();
        let options = open.map(|index: usize| &mut sections[index].options);

        if content.is_empty() {
            continue;
        } else if indent.is_some_and(|indent| depth > indent) {
            if let Some(option) = options.and_then(|options| options.last_mut()) {
                option.value += &format!("\n{content}");
            }
        } else if let Some((name, _)) = content.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            indent = None;
            open = sections.iter().position(|section| section.name == name).or_else(|| {
                sections.push(Section { name: name.to_owned(), at, options: Vec::new() });
                Some(sections.len() - 1)
            });
        } else if let Some((options, (key, value))) = options.zip(content.split_once(['=', ':'])) {
            let key = key.trim().to_lowercase();
            indent = Some(depth);
            options.retain(|option| option.key != key);
            options.push(Setting { key, value: value.trim().to_owned(), at });
        } else {
            report.error(Some(&at), "cannot parse INI: expected [SECTION], or KEY=VALUE in a section", None);
        }
    }
}
