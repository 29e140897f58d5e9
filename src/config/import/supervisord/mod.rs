//! Turning a supervisord.conf into TOML. What cannot be carried over is named in a warning.

mod ini;
mod program;
mod reader;
pub(super) mod toml_text;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use crate::config::machine;
use crate::config::syntax::budget;
use crate::config::syntax::report::Report;
use ini::Section;
use program::{Import, umask};
use reader::Reader;
use toml_text::{key, line};
use values::{Expansion, Names};

const PREAMBLE: &str = "\
# Imported from supervisord. Unlike there, a process that keeps crashing is paused by the flap cap,
# a run's children end with it, and SUPERVISOR_ENABLED and SUPERVISOR_SERVER_URL are not set.

[daemon]
# listen = \"127.0.0.1:9757\"   # for Prometheus

[defaults]
backoff.initial = \"1s\"   # as after supervisord's failed starts
";
const SUPERVISORD_OPTIONS: &str = "environment directory user umask nodaemon";

/// Programs are ordered by their group's priority, and then by their own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    group: i64,
    own: i64,
}

struct Program {
    priority: Priority,
    autostart: bool,
    tags: Vec<String>,
    tables: Vec<program::Table>,
}

/// Converts the file and those that it includes. Returns TOML unless the report has errors.
pub fn import(path: &Path) -> (Option<String>, Report) {
    let (mut report, path) = (Report::default(), std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    let variables = machine::variables().map(|(name, value)| (format!("ENV_{name}"), value));
    let host = ("host_node_name".to_owned(), machine::host_name());
    let shared = variables.chain([host]).map(|(name, value)| (name, Expansion::Text(value))).collect();
    let names = Names { shared: Rc::new(shared), ..Names::default() };
    let sections = ini::read(&path, &names, &mut report);
    let toml = convert(&sections, names, &report).filter(|_| !report.has_errors());
    (toml, report)
}

fn convert(sections: &[Section], mut names: Names, report: &Report) -> Option<String> {
    let mut import = Import { dir: machine::working_directory(), log_files: BTreeSet::new() };
    let mut toml = PREAMBLE.to_owned();
    if let Some(section) = sections.iter().find(|section| section.name == "supervisord") {
        let reader = Reader { section, names: names.clone(), report };
        reader.warn_of_others(SUPERVISORD_OPTIONS);
        import.dir.push(reader.read("directory", "", |text| Ok(text.to_owned()))?);
        let user = reader.read("user", "", |text| Ok(text.to_owned()))?;
        if !user.is_empty() {
            toml += &line("user", user, "");
        }
        toml += &umask(&reader)?;
        for (name, value) in BTreeMap::from_iter(reader.read("environment", "", values::environment)?) {
            toml += &line(&format!("env.{}", key(&name)), &*value, "");
            Rc::make_mut(&mut names.shared).insert(format!("ENV_{name}"), Expansion::Text(value));
        }
    }

    let reader = |section| Reader { section, names: names.clone(), report };
    let known: BTreeSet<_> = sections.iter().map(|section| section.name.trim_start_matches("fcgi-")).collect();
    let mut groups = BTreeMap::new();
    for group in sections.iter().filter(|section| section.name.starts_with("group:")).map(reader) {
        group.warn_of_others("programs priority");
        for member in group.read("programs", "", |text| {
            Ok(text.split(',').map(|name| format!("program:{}", name.trim())).collect::<Vec<_>>())
        })? {
            group.charge(group.section.name.len())?;
            if !known.contains(&*member) {
                group.fail::<()>("programs", &format!("there is no [{member}]"));
            } else if groups.insert(member.clone(), group.clone()).is_some() {
                group.warn("programs", &format!("[{member}] is in another group too, and will run only once"));
            }
        }
    }

    let mut programs = Vec::new();
    for section in sections.iter().take_while(|_| !report.has_stopped()) {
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
    Some(toml + &in_order(programs, report)?)
}

fn read_program(reader: Reader<'_>, group: Option<&Reader<'_>>, import: &mut Import) -> Option<Program> {
    let [own_name, group_name] = [&reader, group.unwrap_or(&reader)]
        .map(|it| it.section.name.split_once(':').map_or("", |(_, name)| name.trim()));
    let reader = reader.clone().with_name("program_name", own_name).with_name("group_name", group_name);
    reader.warn_of_others(program::KEYS);
    let priority = |reader: &Reader<'_>| reader.read("priority", "999", values::number);
    let tables = program::tables(&reader, &reader.name(), group_name, import)?;
    Some(Program {
        priority: Priority { group: priority(group.unwrap_or(&reader))?, own: priority(&reader)? },
        autostart: reader.read("autostart", "true", values::boolean)?,
        tags: group.map(Reader::name).into_iter().chain((tables.len() > 1).then(|| reader.name())).collect(),
        tables,
    })
}

/// Writes the programs so that each waits for those of the priority before it to have started.
fn in_order(mut programs: Vec<Program>, report: &Report) -> Option<String> {
    programs.sort_by_key(|program| program.priority);
    let (mut toml, mut earlier) = (String::new(), Vec::new());
    for peers in programs.chunk_by(|left, right| left.priority == right.priority) {
        for (program, program::Table { name, lines }) in
            peers.iter().flat_map(|program| program.tables.iter().map(move |table| (program, table)))
        {
            toml += &format!("\n[process.{}]\n{lines}", key(name));
            if !program.tags.is_empty() {
                toml += &line("tags", program.tags.clone(), "address them as @TAG");
            }
            for other in &earlier {
                let line = line(&format!("after.{other}"), "started", "priority");
                report.charge(4 * (budget::STRING + line.len()), None)?;
                toml += &line;
            }
            if !earlier.is_empty() {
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
        let names: Vec<_> = started.map(|table| key(&table.name)).collect();
        if !names.is_empty() {
            earlier = names;
        }
    }
    Some(toml)
}
