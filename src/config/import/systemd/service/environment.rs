//! A service's variables: `Environment=`, `EnvironmentFile=` and `UnsetEnvironment=`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::shell::quote;
use crate::config::env_file;
use crate::config::import::systemd::table::Table;
use crate::config::import::systemd::unit::Unit;
use crate::config::import::systemd::unit::syntax::Setting;
use crate::config::import::systemd::unit::values;
use crate::config::import::systemd::unit::words::Escapes;
use crate::config::syntax::text;

/// dacapo sets these itself, at each start.
const SET_AT_START: &str =
    "PATH HOME USER LOGNAME TMPDIR MAINPID NOTIFY_SOCKET WATCHDOG_USEC LISTEN_FDS LISTEN_FDNAMES";

pub struct Environment {
    variables: BTreeMap<String, String>,
    files: Vec<String>,
    /// The variables that the files set now.
    in_files: BTreeSet<String>,
    unset: BTreeSet<String>,
}

impl Environment {
    /// `given` has the variables that systemd itself would set for this unit.
    pub fn read(unit: &Unit, given: BTreeMap<String, String>) -> Self {
        let mut environment =
            Self { variables: given, files: Vec::new(), in_files: BTreeSet::new(), unset: BTreeSet::new() };
        for setting in unit.list("Environment") {
            for word in unit.words_of(setting, Escapes::C) {
                match word.split_once('=').filter(|(name, _)| is_variable_name(name)) {
                    Some((name, value)) => drop(environment.variables.insert(name.to_owned(), value.to_owned())),
                    None => unit.differs(setting, "a word that is not NAME=value is ignored, as it is by systemd"),
                }
            }
        }
        for setting in unit.list("EnvironmentFile") {
            if let Err(cause) = environment.add_files(unit, setting) {
                unit.leave_out(setting, &cause);
            }
        }
        for (setting, name) in unit.words("UnsetEnvironment") {
            if is_variable_name(&name) {
                environment.variables.remove(&name);
                environment.unset.insert(name);
            } else {
                unit.leave_out(setting, "only a plain name can be unset");
            }
        }
        environment
    }

    fn add_files(&mut self, unit: &Unit, setting: &Setting) -> Result<(), String> {
        let value = unit.expand(setting, &setting.value)?;
        let (is_optional, path) = values::optional(&value);
        let mut paths = vec![values::absolute_path(path).ok_or("its path is not absolute")?];
        if path.contains(['*', '?', '[']) {
            unit.differs(setting, "the pattern is written out as the files that it matches now");
            let matches = glob::glob(path).map_err(|error| error.to_string())?;
            paths = matches.flatten().filter_map(|path| path.into_os_string().into_string().ok()).collect();
        }
        for path in paths {
            self.inspect_file(unit, setting, path.as_ref());
            self.files.push(if is_optional { format!("-{path}") } else { path });
        }
        Ok(())
    }

    /// Warns of what dacapo would not read as systemd does. No value is quoted, since it may be a secret.
    fn inspect_file(&mut self, unit: &Unit, setting: &Setting, path: &Path) {
        let Some(Ok(text)) = path.is_file().then(|| text::read(path)) else { return };
        match env_file::parse(&text) {
            Ok(variables) => self.in_files.extend(variables.into_iter().map(|(name, _)| name)),
            Err(cause) => {
                return unit.differs(setting, &format!("it cannot start until {} is mended: {cause}", path.display()));
            }
        }
        for (line, number) in text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.starts_with('#')) {
            let value = line.split_once('=').map_or("", |(_, value)| value.trim_start());
            let is_read_otherwise = match value.chars().next() {
                Some('\'') => !value.ends_with('\'') && value.contains('#'),
                Some('"') => {
                    value.contains("\\n") || value.ends_with('\\') || (!value.ends_with('"') && value.contains('#'))
                }
                _ => value.contains('\\') || value.contains(" #") || value.contains("\t#"),
            };
            if is_read_otherwise || line.starts_with("export ") {
                let how = "dacapo reads `export`, a backslash and a comment after a value as a shell would";
                unit.differs(setting, &format!("line {number} of {} may give another value: {how}", path.display()));
            }
        }
    }

    pub fn sets(&self, name: &str) -> bool {
        self.variables.contains_key(name) || self.in_files.contains(name)
    }

    /// Returns a variable's value, unless that is known only at each start. One that is not set is empty.
    pub fn known(&self, name: &str) -> Option<&str> {
        match self.variables.get(name) {
            _ if !self.files.is_empty() => None,
            Some(value) => Some(value),
            None => (!is_set_at_start(name)).then_some(""),
        }
    }

    /// In systemd a file wins over `Environment=`, and in dacapo `env` wins. So where there are files, the variables
    /// are defaults that a script fills in. That cannot be done for those that always have a value.
    fn is_default(&self, name: &str) -> bool {
        !self.files.is_empty() && (!is_set_at_start(name) || self.in_files.contains(name))
    }

    /// Returns the lines that each command's script begins with.
    pub fn prelude(&self) -> Vec<String> {
        let defaults = self.variables.iter().filter(|(name, _)| self.is_default(name));
        let defaults =
            defaults.map(|(name, value)| format!("[ -n \"${{{name}+set}}\" ] || export {name}={}", quote(value)));
        let unset = self.unset.iter().filter(|name| self.known(name).is_none()).map(|name| format!("unset {name}"));
        defaults.chain(unset).collect()
    }

    pub fn write(&self, table: &mut Table) {
        table.set("inherit_env", false);
        for (name, value) in self.variables.iter().filter(|(name, _)| !self.is_default(name)) {
            table.set(&format!("env.{name}"), value.as_str());
        }
        table.set_some("env_file", Some(self.files.clone()).filter(|files| !files.is_empty()));
    }
}

fn is_set_at_start(name: &str) -> bool {
    SET_AT_START.split(' ').any(|it| it == name)
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
