//! Finding the files that a pattern matches.
//!
//! The `glob` crate's own walk cannot be stopped between matches, and `*/../*/../*` multiplies its work.

use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::budget::SYSTEM_CALL;
use super::report::{Place, Report};
use crate::errno::describe;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error(transparent)]
    Syntax(#[from] glob::PatternError),
    #[error("cannot list {}: {}", .0.display(), describe(.1))]
    Unlisted(PathBuf, io::Error),
    #[error("it reaches too many files")]
    TooMany,
}

/// Returns what matches a pattern that is relative to `folder`, in the order of the names.
pub fn find(
    folder: &Path,
    pattern: &str,
    options: MatchOptions,
    at: &Place,
    report: &Report,
) -> Result<Vec<PathBuf>, PatternError> {
    let walk = Walk { options, at, report };
    let mut paths = vec![folder.to_owned()];
    for step in Path::new(pattern).iter().map(|step| step.to_string_lossy()) {
        let mut next = Vec::new();
        while let Some(path) = paths.pop() {
            walk.charge(&path, step.len())?;
            if step == "**" {
                paths.extend(walk.list(&path, "*")?.into_iter().filter(|entry| entry.is_dir()));
                next.push(path);
            } else if step.contains(['*', '?', '[']) {
                next.extend(walk.list(&path, &step)?);
            } else {
                let named = path.join(&*step);
                if named.symlink_metadata().is_ok() {
                    next.push(named);
                }
            }
        }
        paths = next;
    }
    paths.sort();
    Ok(paths)
}

struct Walk<'a> {
    options: MatchOptions,
    at: &'a Place,
    report: &'a Report,
}

impl Walk<'_> {
    /// The kernel's work grows with the length of the path.
    fn charge(&self, path: &Path, more: usize) -> Result<(), PatternError> {
        let price = 2 * SYSTEM_CALL + 16 * path.as_os_str().len() + more;
        self.report.charge(price, Some(self.at)).ok_or(PatternError::TooMany)
    }

    fn list(&self, folder: &Path, step: &str) -> Result<Vec<PathBuf>, PatternError> {
        let (pattern, mut found) = (Pattern::new(step)?, Vec::new());
        if !folder.is_dir() {
            return Ok(found);
        }
        let unlisted = |error| PatternError::Unlisted(folder.to_owned(), error);
        for entry in folder.read_dir().map_err(unlisted)? {
            let name = entry.map_err(unlisted)?.file_name();
            self.charge(folder, step.len() * name.len())?;
            if name.to_str().is_some_and(|name| pattern.matches_with(name, self.options)) {
                found.push(folder.join(name));
            }
        }
        Ok(found)
    }
}
