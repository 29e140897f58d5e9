//! Finding a unit's file and its drop-ins, where systemd looks for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::unit::Unit;
use super::unit::name::UnitName;
use super::unit::syntax;
use crate::config::syntax::report::{Report, Source};
use crate::config::syntax::text;

/// The system's folders of units, each of which wins over those after it.
const SYSTEM_FOLDERS: [&str; 7] = [
    "etc/systemd/system.control",
    "run/systemd/system.control",
    "etc/systemd/system",
    "run/systemd/system",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
];

/// The folders that go with a file that the user named.
#[derive(Clone)]
pub struct SearchPath(Vec<PathBuf>);

impl SearchPath {
    /// A file in one of the system's folders, under any root, brings in the others. Any other has only its own folder.
    pub fn around(file: &Path, extra: &[PathBuf]) -> Self {
        let folder = file.parent().unwrap_or(file);
        let folder = folder.parent().filter(|_| is_of_links(folder)).unwrap_or(folder);
        let root = (SYSTEM_FOLDERS.iter().find(|known| folder.ends_with(known)))
            .and_then(|known| folder.ancestors().nth(known.split('/').count()));
        let folders =
            root.map_or_else(|| vec![folder.to_owned()], |root| SYSTEM_FOLDERS.map(|it| root.join(it)).into());
        Self([extra, &folders].concat())
    }

    /// Returns the file of that name, or else its template's.
    pub fn find(&self, name: &UnitName) -> Option<PathBuf> {
        let names = [name.clone()].into_iter().chain(name.template());
        names.flat_map(|name| self.0.iter().map(move |it| it.join(name.to_string()))).find(|path| path.exists())
    }

    /// Returns the instances of a template that are enabled, or that have a file or drop-ins of their own.
    pub fn instances(&self, template: &UnitName) -> BTreeSet<UnitName> {
        let mut paths: Vec<_> = self.0.iter().flat_map(|folder| entries(folder)).collect();
        paths.extend(paths.iter().filter(|it| is_of_links(it)).flat_map(|it| entries(it)).collect::<Vec<_>>());
        let names = paths.iter().filter_map(|it| UnitName::parse(it.file_name()?.to_str()?.trim_end_matches(".d")));
        names.filter(|name| name.template().as_ref() == Some(template)).collect()
    }

    /// Reads the file and then the drop-ins, in the order of their names.
    pub fn load(&self, name: &UnitName, file: &Path, report: &mut Report) -> Option<Unit> {
        let mut settings = Vec::new();
        let names = [name.drop_in_names(), real_name(name, file).drop_in_names()].concat();
        let specific = self.0.iter().flat_map(|folder| names.iter().map(move |name| folder.join(format!("{name}.d"))));
        let of_type = self.0.iter().map(|folder| folder.join(format!("{}.d", name.suffix)));
        let mut drop_ins = BTreeMap::new();
        for folder in specific.chain(of_type) {
            if let Some(error) =
                fs::read_dir(&folder).err().filter(|it| it.kind() == std::io::ErrorKind::PermissionDenied)
            {
                report.error(
                    None,
                    format!("cannot read {}: {}", folder.display(), crate::errno::describe(&error)),
                    None,
                );
            }
            for path in entries(&folder) {
                let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                if name.ends_with(".conf") && !name.starts_with('.') {
                    drop_ins.entry(name).or_insert(path);
                }
            }
        }
        for path in [file.to_owned()].into_iter().chain(drop_ins.into_values().filter(|path| !is_masked(path))) {
            let unreadable = |cause: &_| report.error(None, format!("cannot read {}: {cause}", path.display()), None);
            let text = text::read(&path).inspect_err(unreadable).ok()?;
            report.charge(text.len(), None)?;
            report.sources.push(Source { path, text });
            syntax::parse(report.sources.len() - 1, &mut settings, report)?;
        }
        Some(Unit::new(name.clone(), file.to_owned(), settings))
    }
}

/// Returns the name that an alias stands for. Any other name is its own.
pub fn real_name(name: &UnitName, file: &Path) -> UnitName {
    let target = fs::canonicalize(file).ok().and_then(|path| UnitName::parse(path.file_name()?.to_str()?));
    match (target.filter(|target| target.suffix == name.suffix), &name.instance) {
        (Some(target), Some(instance)) if target.is_template() => target.with_instance(instance),
        (Some(target), _) if !target.is_template() => target,
        _ => name.clone(),
    }
}

/// A link to `/dev/null` masks a unit or a drop-in, and so does an empty file.
pub fn is_masked(path: &Path) -> bool {
    fs::canonicalize(path).is_ok_and(|it| it == Path::new("/dev/null"))
        || fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() == 0)
}

/// Whether `systemctl enable` puts its links in this folder.
fn is_of_links(folder: &Path) -> bool {
    folder.extension().is_some_and(|extension| extension == "wants" || extension == "requires")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
