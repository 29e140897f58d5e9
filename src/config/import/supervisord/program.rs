//! One `[program:x]`, as the lines of a `[process.NAME]`.

use std::collections::BTreeMap;

use toml::Value;

use super::output::Streams;
use super::reader::Reader;
use super::shared::Import;
use super::values::{self, Expansion};
use super::{policy, variables};
use crate::config::builder::process::MAX_PROCESSES;
use crate::config::import::toml_text::{key, line};
use crate::config::syntax::replica::expand_replica;

pub const KEYS: &str = "command process_name numprocs numprocs_start priority autostart autorestart startsecs \
    startretries exitcodes stopsignal stopwaitsecs stopasgroup killasgroup user directory umask environment \
    redirect_stderr stdout_logfile stdout_logfile_maxbytes stdout_logfile_backups stdout_syslog stderr_logfile \
    stderr_logfile_maxbytes stderr_logfile_backups stderr_syslog";

/// One `[process.NAME]` table.
pub struct Table {
    pub name: String,
    pub lines: String,
}

/// What may differ between the processes of one program.
#[derive(Clone, PartialEq)]
struct Instance {
    command: Command,
    env: BTreeMap<String, String>,
    dir: String,
    streams: Streams,
}

#[derive(Clone, PartialEq)]
enum Command {
    Words(Vec<String>),
    /// The daemon splits it, once it has put the variables in.
    ToSplit(String),
}

/// Returns one table with replicas if `{replica}` can say how the processes differ, and otherwise a table for each.
pub fn tables(reader: &Reader<'_>, name: &str, group: &str, import: &mut Import) -> Option<Vec<Table>> {
    let first: u32 = reader.read("numprocs_start", "0", values::number)?;
    let count: u32 = reader.parse_now("numprocs", "1", values::number)?;
    if count as usize > MAX_PROCESSES {
        return reader.fail("numprocs", "it is more than the limit of 10,000");
    }
    let variable_count = reader.with_variables("numprocs");
    let numbered = |number| {
        let mut reader = reader.clone();
        let numprocs = variable_count.clone().map_or(Expansion::Number(count), Expansion::Text);
        reader.names.own.extend([("process_num".to_owned(), number), ("numprocs".to_owned(), numprocs)]);
        reader
    };
    // A count that may grow needs two processes to show how they differ.
    let compared = if variable_count.is_some() { count.max(2) } else { count };
    let mut each = (0..compared)
        .map(|index| instance(numbered(Expansion::Number(first.saturating_add(index))), group, import))
        .collect::<Option<Vec<_>>>()?;
    let common = common_lines(&numbered(Expansion::Number(first)), import)?;
    let pattern = if compared > 1 { instance(numbered(Expansion::Replica(first)), group, import) } else { None };
    let pattern = pattern.filter(|pattern| (0..).zip(&each).all(|(index, it)| pattern.replica(index) == *it));
    each.truncate(count as usize);

    let mut table = |name: String, instance: &Instance, replicas| {
        let lines = instance.lines(&name, replicas, reader, import)?;
        reader.charge(3 * (lines.len() + common.len()))?;
        Some(Table { name, lines: lines + &common })
    };
    if let Some(pattern) = pattern {
        let is_padded = |key: &&str| reader.section.get(key).is_some_and(|it| it.value.contains("%(process_num)0"));
        for key in ["command", "environment"].into_iter().filter(is_padded).filter(|_| variable_count.is_some()) {
            reader.warn(key, "its zeros are written out, so import it again if process_num gains a digit");
        }
        let replicas = reader.setting("numprocs", "1", values::number::<u32>)?;
        return Some(vec![table(name.to_owned(), &pattern, Some(replicas))?]);
    }
    reader.warn_of_values("numprocs");
    match &each[..] {
        [only] => Some(vec![table(name.to_owned(), only, None)?]),
        _ => (u64::from(first)..).zip(&each).map(|(number, it)| table(format!("{name}_{number}"), it, None)).collect(),
    }
}

fn instance(mut reader: Reader<'_>, group: &str, import: &Import) -> Option<Instance> {
    // An instance has copies of the names, and three paths in the directory.
    reader.charge(size_of::<Instance>() + 2 * (reader.section.name.len() + group.len()) + 3 * import.dir.len())?;
    let own = reader.read_with_variables("environment", "", values::environment)?;
    reader.names.own.extend(own.iter().map(|(name, value)| (format!("ENV_{name}"), Expansion::Text(value.clone()))));
    let identity = [
        ("SUPERVISOR_ENABLED", "1".to_owned()),
        ("SUPERVISOR_GROUP_NAME", group.to_owned()),
        ("SUPERVISOR_PROCESS_NAME", reader.text("process_name", "%(program_name)s")?),
    ];
    let identity = identity.into_iter().filter(|(name, _)| !import.env.contains_key(*name));
    if reader.section.get("command").is_none() {
        return reader.fail("command", "it is missing");
    }
    let command = reader.read_with_variables("command", "", |text| {
        let words = values::words(text)?;
        if words.first().is_some_and(|it| it == "service" || it.ends_with("/service") || it.starts_with("/etc/init.d/"))
        {
            reader.warn("command", "a daemon that this leaves behind is killed when it exits; give it a pid_file");
        }
        Ok(variables::command_to_split(text).map_or(Command::Words(words), Command::ToSplit))
    })?;
    Some(Instance {
        command,
        env: identity.map(|(name, value)| (name.to_owned(), value)).chain(own).collect(),
        dir: reader.path("directory", &import.dir)?,
        streams: Streams::read(&reader, import)?,
    })
}

impl Instance {
    fn replica(&self, index: u32) -> Self {
        let mut replica = self.clone();
        let command = match &mut replica.command {
            Command::Words(words) => &mut words[..],
            Command::ToSplit(text) => std::slice::from_mut(text),
        };
        for text in command.iter_mut().chain(replica.env.values_mut()).chain(replica.streams.paths_mut()) {
            *text = expand_replica(text, index);
        }
        replica
    }

    fn lines(&self, name: &str, replicas: Option<Value>, reader: &Reader<'_>, import: &mut Import) -> Option<String> {
        let mut lines = match &self.command {
            Command::Words(words) => line("command", words.clone(), ""),
            Command::ToSplit(text) => line("command", &**text, ""),
        };
        let has_replicas = replicas.is_some();
        lines.extend(replicas.map(|count| line("replicas", count, "numprocs")));
        lines +=
            &line("dir", &*self.dir, if reader.section.get("directory").is_some() { "" } else { "supervisord's own" });
        let env = import.env.iter().filter(|(name, _)| !self.env.contains_key(*name)).chain(&self.env);
        lines.extend(env.map(|(name, value)| line(&format!("env.{}", key(name)), &**value, "")));
        Some(lines + &self.streams.lines(name, has_replicas, reader, import)?)
    }
}

/// The lines that are the same for all the processes of a program.
fn common_lines(reader: &Reader<'_>, import: &Import) -> Option<String> {
    let mut lines = line("stdin", "open", "");
    let user = Some(reader.text("user", "")?).filter(|user| !user.is_empty()).or_else(|| import.user.clone());
    lines.extend(user.map(|user| line("user", user, "also sets HOME, USER and LOGNAME, which supervisord does not")));
    let umask = reader.read("umask", "", values::umask)?.or(import.umask);
    lines.extend(umask.map(|mask| line("umask", format!("{mask:03o}"), "")));
    lines += &import.rlimits;
    let autostart = reader.setting("autostart", "true", values::boolean)?;
    if autostart != Value::from(true) {
        lines += &line("autostart", autostart, "");
    }
    Some(lines + &policy::restarts(reader)? + &policy::stopping(reader)?)
}
