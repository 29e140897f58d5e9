//! Turning a supervisord.conf into TOML. What cannot be carried over is named in a warning.

mod ini;
mod program;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::report::{Report, suggest};
use ini::Section;
use program::line;
use values::{Expansion, Names};

const HEAD: &str = "\
# Imported from supervisord. Unlike there, a process that keeps crashing is paused by the flap cap,
# a run's children end with it, and SUPERVISOR_ENABLED and SUPERVISOR_SERVER_URL are not set.

[daemon]
# listen = \"127.0.0.1:9757\"   # for Prometheus

[defaults]
backoff.initial = \"1s\"   # as after supervisord's failed starts
";
const DAEMON_KEYS: &str = "environment directory user umask nodaemon";

/// What the programs share.
struct Import {
    /// supervisord's own directory.
    dir: PathBuf,
    log_files: BTreeSet<String>,
}

/// Reads one section's options.
#[derive(Clone)]
struct Reader<'a> {
    section: &'a Section,
    names: Names,
    report: &'a Report,
}

struct Program {
    /// Its group's, then its own.
    priority: (i64, i64),
    autostart: bool,
    tags: Vec<String>,
    tables: Vec<program::Table>,
}

impl Reader<'_> {
    fn read<T>(&self, key: &str, default: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let text = self.section.get(key).map_or(default, |option| &option.value);
        for variable in text
            .split("%(ENV_")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|it| std::env::var_os(it).is_some())
        {
            self.warn(key, &format!("${variable} is written out with the value that it has now"));
        }
        values::expand(text, &self.names)
            .and_then(|text| parse(text.trim()))
            .map_or_else(|cause| self.fail(key, &cause), Some)
    }

    fn place(&self, key: &str) -> Option<&super::report::Place> {
        Some(self.section.get(key).map_or(&self.section.at, |option| &option.at))
    }

    fn fail<T>(&self, key: &str, cause: &str) -> Option<T> {
        self.report.error(self.place(key), format!("cannot import [{}]: {key}: {cause}", self.section.name), None);
        None
    }

    fn warn(&self, key: &str, cause: &str) {
        self.report.warning(self.place(key), format!("[{}]: {key}: {cause}", self.section.name), None);
    }

    fn warn_of_others(&self, known: &str) {
        let others: Vec<&str> = self
            .section
            .options
            .iter()
            .map(|option| &*option.key)
            .filter(|key| !known.split_whitespace().any(|it| it == *key))
            .collect();
        if let Some(first) = others.first() {
            let message = format!("[{}]: not carried over: {}", self.section.name, others.join(", "));
            self.report.warning(
                self.place(first),
                message,
                others.iter().find_map(|key| suggest(key, known.split_whitespace())),
            );
        }
    }

    /// What follows the colon in the section's name, as one of dacapo's names.
    fn name(&self) -> String {
        let theirs = self.section.name.split_once(':').map_or("", |(_, name)| name.trim());
        let ours: String = theirs
            .chars()
            .take(120)
            .map(|c| if c.is_ascii_alphanumeric() || "_.-".contains(c) { c } else { '_' })
            .collect();
        let ours = if ours.starts_with(|c: char| c.is_ascii_alphanumeric()) { ours } else { format!("p{ours}") };
        if ours != theirs {
            self.warn("name", &format!("it becomes {ours}"));
        }
        ours
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        self.names.insert(name.to_owned(), Expansion::Text(value.trim().to_owned()));
        self
    }
}

/// There is TOML unless the report has errors.
pub fn import(path: &Path) -> (Option<String>, Report) {
    let (mut report, path) = (Report::default(), std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((format!("ENV_{}", name.to_str()?), value.into_string().ok()?)));
    let host = ("host_node_name".to_owned(), crate::sys::own::host_name());
    let names: Names = variables.chain([host]).map(|(name, value)| (name, Expansion::Text(value))).collect();
    let sections = ini::read(&path, &names, &mut report);
    let toml = convert(&sections, names, &report).filter(|_| !report.has_errors());
    (toml, report)
}

fn convert(sections: &[Section], mut names: Names, report: &Report) -> Option<String> {
    let mut import = Import { dir: std::env::current_dir().unwrap_or_default(), log_files: BTreeSet::new() };
    let mut toml = HEAD.to_owned();
    if let Some(section) = sections.iter().find(|section| section.name == "supervisord") {
        let reader = Reader { section, names: names.clone(), report };
        reader.warn_of_others(DAEMON_KEYS);
        import.dir.push(reader.read("directory", "", |text| Ok(text.to_owned()))?);
        toml.extend(
            Some(reader.read("user", "", |text| Ok(text.to_owned()))?)
                .filter(|user| !user.is_empty())
                .map(|user| line("user", user, "")),
        );
        toml += &umask(&reader)?;
        for (name, value) in BTreeMap::from_iter(reader.read("environment", "", values::environment)?) {
            toml += &line(&format!("env.{}", key(&name)), &*value, "");
            names.insert(format!("ENV_{name}"), Expansion::Text(value));
        }
    }

    let reader = |section| Reader { section, names: names.clone(), report };
    let mut groups = BTreeMap::new();
    for group in sections.iter().filter(|section| section.name.starts_with("group:")).map(reader) {
        group.warn_of_others("programs priority");
        for member in group.read("programs", "", |text| {
            Ok(text.split(',').map(|name| format!("program:{}", name.trim())).collect::<Vec<_>>())
        })? {
            if !sections.iter().any(|section| section.name.trim_start_matches("fcgi-") == member) {
                group.fail::<()>("programs", &format!("there is no [{member}]"));
            } else if groups.insert(member.clone(), group.clone()).is_some() {
                group.warn("programs", &format!("[{member}] is in another group too, and will run only once"));
            }
        }
    }

    let mut programs = Vec::new();
    for section in sections {
        match section.name.split(':').next().unwrap_or_default() {
            "program" => programs.extend(read_program(reader(section), groups.get(&section.name), &mut import)),
            "supervisord" | "include" | "group" => {}
            kind => {
                let help = match kind {
                    "unix_http_server" | "supervisorctl" | "rpcinterface" => {
                        "`dacapo status` and the other commands need no setting up"
                    }
                    "inet_http_server" => "daemon.listen serves metrics, and is read-only",
                    "eventlistener" => "see hooks.on_crash, resources.memory and the probes",
                    _ => "dacapo imports [program:NAME] and [group:NAME]",
                };
                report.warning(
                    Some(&section.at),
                    format!("[{}] is not carried over", section.name),
                    Some(help.to_owned()),
                );
            }
        }
    }
    if programs.is_empty() && !report.has_errors() {
        report.error(None, "cannot import it: there is no [program:NAME] in it, or in what it includes", None);
    }
    Some(toml + &in_order(programs, report))
}

fn read_program(reader: Reader<'_>, group: Option<&Reader<'_>>, import: &mut Import) -> Option<Program> {
    let [own_name, group_name] = [&reader, group.unwrap_or(&reader)]
        .map(|it| it.section.name.split_once(':').map_or("", |(_, name)| name.trim()));
    let reader = reader.clone().with("program_name", own_name).with("group_name", group_name);
    reader.warn_of_others(program::KEYS);
    let priority = |reader: &Reader<'_>| reader.read("priority", "999", values::number);
    let tables = program::tables(&reader, &reader.name(), group_name, import)?;
    Some(Program {
        priority: (priority(group.unwrap_or(&reader))?, priority(&reader)?),
        autostart: reader.read("autostart", "true", values::boolean)?,
        tags: group.map(Reader::name).into_iter().chain((tables.len() > 1).then(|| reader.name())).collect(),
        tables,
    })
}

/// Each waits for those of the priority before it to have started.
fn in_order(mut programs: Vec<Program>, report: &Report) -> String {
    programs.sort_by_key(|program| program.priority);
    let (mut toml, mut earlier) = (String::new(), Vec::new());
    for peers in programs.chunk_by(|left, right| left.priority == right.priority) {
        for (program, (name, lines)) in
            peers.iter().flat_map(|program| program.tables.iter().map(move |table| (program, table)))
        {
            toml += &format!("\n[process.{}]\n{lines}", key(name));
            toml.extend((!program.tags.is_empty()).then(|| line("tags", program.tags.clone(), "address them as @TAG")));
            for other in &earlier {
                toml += &line(&format!("after.{other}"), "started", "priority");
                let cause =
                    "priority becomes `after`, which also holds a process back for as long as an earlier one is down";
                report.warning(
                    None,
                    cause,
                    Some("delete the `after` lines where the order does not matter".to_owned()),
                );
            }
        }
        let started = peers.iter().filter(|program| program.autostart).flat_map(|program| &program.tables);
        earlier = Some(started.map(|(name, _)| key(name)).collect::<Vec<_>>())
            .filter(|names| !names.is_empty())
            .unwrap_or(earlier);
    }
    toml
}

fn umask(reader: &Reader<'_>) -> Option<String> {
    let octal = |text: &str| {
        u32::from_str_radix(text.trim_start_matches("0o"), 8)
            .map_err(|_| format!("expected an octal mask, found {text:?}"))
    };
    let mask = reader.read("umask", "0", octal)?;
    Some(reader.section.get("umask").map_or_else(String::new, |_| line("umask", format!("{mask:03o}"), "")))
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if is_bare { name.to_owned() } else { serde_json::Value::from(name).to_string() }
}
