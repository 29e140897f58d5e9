//! Turning the sandbox and the capabilities of a process on the host into the steps that its child takes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::error::StartError;
use super::program::c_string;
use crate::host_check::sandbox::{Enforcement, Mechanism, Unenforceable};
use crate::safe_path::{Access, Place};
use crate::spec::{Exec, TMP_FOLDERS};
use crate::sys::describe;
use crate::sys::files::mount::path_of;
use crate::sys::spawn::{Confinement, FileRules, Mount, Mounts, Program, Source};

/// These stay writable when the root is read-only, as under systemd's `ProtectSystem=strict`.
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Landlock needs a rule for each neighbour of a read-only path.
const MOST_RULES: usize = 20_000;

/// A sandbox whose paths have been looked up. They have no links in them, so their names show which is inside which.
pub struct FoundSandbox {
    enforcement: Enforcement,
    no_new_privileges: bool,
    /// A folder sorts before what is in it, and the innermost rule counts.
    rules: BTreeMap<PathBuf, Rule>,
    /// The working directory is known only with a mount namespace.
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    ReadOnly,
    Writable,
    /// The folder is replaced by the run's own for this one of [`TMP_FOLDERS`].
    Private(usize),
}

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error(transparent)]
    Unenforceable(#[from] Unenforceable),
    #[error("cannot enforce {} for {}: {}", .0, .1.display(), describe(.2))]
    Path(&'static str, PathBuf, io::Error),
    #[error(
        "cannot enforce sandbox.read_only: Landlock would need over {MOST_RULES} rules for what is beside its paths"
    )]
    TooManyRules,
}

impl FoundSandbox {
    /// This can hang on a dead mount.
    pub fn look_up(exec: &Exec) -> Result<Self, SandboxError> {
        let (enforcement, sandbox) = (Enforcement::of(exec)?, &exec.sandbox);
        let mechanism = enforcement.files;
        let rules = BTreeMap::from([("/".into(), Rule::Writable)]);
        let mut found = Self { enforcement, no_new_privileges: sandbox.no_new_privileges, rules, dir: None };
        // Where two names lead to one place, read-only comes later and so wins.
        for (key, paths, access, rule) in [
            ("sandbox.writable", &sandbox.writable, Access::Write, Rule::Writable),
            ("sandbox.read_only", &sandbox.read_only, Access::Read, Rule::ReadOnly),
        ] {
            for listed in paths {
                match real_path(&listed.path, access) {
                    Ok(path) => _ = found.rules.insert(path, rule),
                    Err(error) if listed.is_optional && error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(SandboxError::Path(key, listed.path.clone(), error)),
                }
            }
        }
        if found.is_root_read_only() {
            for path in KERNEL_FOLDERS.into_iter().flat_map(fs::canonicalize) {
                found.rules.entry(path).or_insert(Rule::Writable);
            }
        }
        match mechanism {
            Some(Mechanism::MountNamespace) => {
                found.dir = match &exec.dir {
                    // The child reports a directory that is missing.
                    Some(dir) => real_path(dir, Access::Read).ok(),
                    None => Some(std::env::current_dir().map_err(|it| SandboxError::Path("sandbox", ".".into(), it))?),
                };
                if sandbox.private_tmp {
                    found.replace_tmp();
                }
            }
            Some(Mechanism::Landlock) => found.go_around_read_only()?,
            None => {}
        }
        Ok(found)
    }

    pub fn has_private_tmp(&self) -> bool {
        self.rules.values().any(|rule| matches!(rule, Rule::Private(_)))
    }

    fn is_root_read_only(&self) -> bool {
        self.rules[Path::new("/")] == Rule::ReadOnly
    }

    /// The innermost rule for a path, and the folder that has it.
    fn rule_for<'a>(&self, path: &'a Path) -> Option<(&'a Path, Rule)> {
        path.ancestors().find_map(|folder| Some((folder, *self.rules.get(folder)?)))
    }

    /// A working directory that this would hide is kept, with the rule that it had.
    fn replace_tmp(&mut self) {
        let before = self.dir.clone().and_then(|dir| Some((self.rule_for(&dir)?.1, dir)));
        for (index, folder) in TMP_FOLDERS.into_iter().enumerate() {
            self.rules.extend(fs::canonicalize(folder).map(|folder| (folder, Rule::Private(index))));
        }
        if let Some((rule, dir)) = before.filter(|(_, dir)| matches!(self.rule_for(dir), Some((_, Rule::Private(_))))) {
            self.rules.entry(dir).or_insert(rule);
        }
    }

    /// Landlock can only allow, so a writable folder with a read-only path in it gives way to its other entries.
    fn go_around_read_only(&mut self) -> Result<(), SandboxError> {
        let read_only = self.rules.iter().filter(|(_, rule)| **rule == Rule::ReadOnly);
        let mut above: Vec<PathBuf> = read_only.flat_map(|(path, _)| path.ancestors()).map(Path::to_owned).collect();
        above.sort();
        above.dedup();
        for folder in above {
            if self.rules.insert(folder.clone(), Rule::ReadOnly) != Some(Rule::Writable) {
                continue;
            }
            // What cannot be listed stays forbidden.
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten().take(MOST_RULES) {
                self.rules.entry(entry.path()).or_insert(Rule::Writable);
            }
            if self.rules.len() > MOST_RULES {
                return Err(SandboxError::TooManyRules);
            }
        }
        Ok(())
    }

    /// `own` has the paths that dacapo gives the program, which stay in its reach. With no `private_tmp`, a program
    /// that needs those folders gets them in memory.
    pub fn confine(
        &self,
        program: &mut Program,
        own: &[PathBuf],
        private_tmp: Option<&[PathBuf; 2]>,
    ) -> Result<(), StartError> {
        let Enforcement { files, capabilities } = self.enforcement;
        let files = match files {
            Some(Mechanism::MountNamespace) => {
                let dir = self.dir.as_ref().map(c_string).transpose()?;
                // A link on the way to the directory may be one that is now hidden.
                if program.dir.is_some() && dir.is_some() {
                    program.dir.clone_from(&dir);
                }
                let (mounts, dir) = (self.mounts(own, private_tmp)?, dir.filter(|_| program.dir.is_none()));
                Some(FileRules::Mounts(Mounts { is_root_read_only: self.is_root_read_only(), mounts, dir }))
            }
            Some(Mechanism::Landlock) => {
                let writable = self.rules.iter().filter(|(_, rule)| **rule == Rule::Writable).map(|(path, _)| path);
                Some(FileRules::Landlock(writable.chain(own).map(c_string).collect::<Result<_, _>>()?))
            }
            None => None,
        };
        program.confinement = Confinement { files, no_new_privileges: self.no_new_privileges, capabilities };
        Ok(())
    }

    fn mounts(&self, own: &[PathBuf], private_tmp: Option<&[PathBuf; 2]>) -> Result<Vec<Mount>, StartError> {
        let mut mounts = Vec::new();
        for (path, rule) in &self.rules {
            // A mount that changes nothing would still keep files from being renamed across it.
            if path.parent().and_then(|parent| self.rule_for(parent)).is_none_or(|(_, outer)| outer == *rule) {
                continue;
            }
            let source = match (rule, private_tmp) {
                (Rule::ReadOnly | Rule::Writable, _) => Source::Checked(c_string(path)?),
                (Rule::Private(index), Some(folders)) => Source::Private(c_string(&folders[*index])?),
                (Rule::Private(_), None) => Source::Tmpfs,
            };
            mounts.push(self.mount(source, path, *rule)?);
        }
        for path in own {
            mounts.push(self.mount(Source::Own(c_string(path)?), path, Rule::Writable)?);
        }
        Ok(mounts)
    }

    fn mount(&self, source: Source, path: &Path, rule: Rule) -> Result<Mount, StartError> {
        let target = match path.parent().and_then(|parent| self.rule_for(parent)) {
            Some((folder, Rule::Private(_))) => folder,
            Some((_, Rule::ReadOnly | Rule::Writable)) | None => path,
        };
        let made = path.iter().skip(target.iter().count()).map(c_string).collect::<Result<_, _>>()?;
        Ok(Mount { source, target: c_string(target)?, made, is_read_only: rule == Rule::ReadOnly })
    }
}

fn real_path(path: &Path, access: Access) -> io::Result<PathBuf> {
    fs::read_link(path_of(Place::find(path)?.pin(access)?))
}
