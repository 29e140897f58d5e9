//! Turning a supervisord.conf into TOML. What cannot be carried over is named in a warning.

mod ini;
mod output;
mod policy;
mod program;
mod reader;
mod shared;
pub(super) mod toml_text;
mod values;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use crate::config::machine;
use crate::config::syntax::budget;
use crate::config::syntax::report::Report;
use ini::Section;
use reader::Reader;
use shared::Import;
use toml_text::{key, line};
use values::{Expansion, Names};

const PREAMBLE: &str = "# Imported from supervisord. It works alone, or included from another config.\n";
const SUPERVISORD_OPTIONS: &str = "environment directory user umask nodaemon minfds childlogdir";
/// Any daemon has this many descriptors, which is the default of `minfds`.
const USUAL_FILES: u64 = 1024;
/// This is the hard limit of dacapo's unit, and of systemd's services in general.
const UNIT_FILES: u64 = 524_288;

/// Programs are ordered by their group's priority, and then by their own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    group: i64,
    own: i64,
}

struct Program {
    priority: Priority,
    /// The program starts with the daemon, whatever the environment is.
    autostart: bool,
    tags: Vec<String>,
    tables: Vec<program::Table>,
}

/// Converts the file and those that it includes. Returns TOML unless the report has errors.
pub fn import(path: &Path) -> (Option<String>, Report) {
    let (mut report, path) = (Report::default(), std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    let environment = BTreeMap::from_iter(machine::variables().filter(|(_, value)| !value.contains(variables::MARKS)));
    let variables = environment
        .iter()
        .map(|(name, value)| (format!("ENV_{name}"), variables::marked(name).unwrap_or_else(|| value.clone())));
    let host = ("host_node_name".to_owned(), machine::host_name());
    let shared = variables.chain([host]).map(|(name, value)| (name, Expansion::Text(value))).collect();
    let names = Names { shared: Rc::new(shared), environment: Rc::new(environment), ..Names::default() };
    let sections = ini::read(&path, &names, &mut report);
    let toml = convert(&sections, names, &report).filter(|_| !report.has_errors());
    (toml, report)
}

fn convert(sections: &[Section], mut names: Names, report: &Report) -> Option<String> {
    let dir = machine::working_directory().to_string_lossy().into_owned();
    let mut import = Import { dir, log_access: line("log.mode", "0644", ""), ..Import::default() };
    if let Some(section) = sections.iter().find(|section| section.name == "supervisord") {
        read_supervisord(&Reader { section, names: names.clone(), report }, &mut import)?;
        let own = import.env.iter().map(|(name, value)| (format!("ENV_{name}"), Expansion::Text(value.clone())));
        Rc::make_mut(&mut names.shared).extend(own);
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
                    "eventlistener" => "see essential, hooks.on_crash, resources.memory and the probes",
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
    let tables = in_order(programs, report)?;
    let Some(expanding) = variables::for_expand_env(&tables) else { return Some(format!("{PREAMBLE}{tables}")) };
    let needed = Vec::from_iter(BTreeSet::from_iter(variables::names_in(&tables))).join(", ");
    report.warning(
        None,
        format!("the daemon needs these variables in its environment: {needed}"),
        Some("under systemd, give them to it with `systemctl edit dacapo`, and restart it".to_owned()),
    );
    Some(format!("{PREAMBLE}{}{expanding}", line("expand_env", true, "for %(ENV_X)s")))
}

/// Reads what the programs inherit from supervisord itself.
fn read_supervisord(reader: &Reader<'_>, import: &mut Import) -> Option<()> {
    reader.warn_of_others(SUPERVISORD_OPTIONS);
    // supervisord takes its directory and its umask as it goes into the background.
    if reader.read("nodaemon", "false", values::boolean)? {
        for key in ["directory", "umask"].into_iter().filter(|key| reader.section.get(key).is_some()) {
            reader.warn(key, "supervisord ignores it with nodaemon, and so does the import");
        }
    } else {
        import.dir = reader.path("directory", &import.dir)?;
        import.umask = reader.read("umask", "", values::umask)?;
    }
    if let Some(mask) = import.umask {
        import.log_access = line("log.mode", format!("{:04o}", 0o666 & !mask), "");
    }
    import.user = Some(reader.text("user", "")?).filter(|user| !user.is_empty());
    import.log_access.extend(import.user.iter().filter(|user| *user != "root").map(|it| line("log.owner", &**it, "")));
    if reader.section.get("childlogdir").is_some() {
        import.child_log_dir = Some(reader.path("childlogdir", &import.dir)?);
    }
    let soft = u64::from(reader.read("minfds", "0", values::number::<u32>)?);
    if soft > USUAL_FILES {
        let hard = machine::most_open_files().min(UNIT_FILES).max(soft);
        import.rlimits = line("rlimits.nofile", format!("{soft}:{hard}"), "minfds");
    }
    import.env.extend(reader.read_with_variables("environment", "", values::environment)?);
    Some(())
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
        autostart: reader.setting("autostart", "true", values::boolean)? == true.into(),
        tags: group.map(Reader::name).into_iter().chain((tables.len() > 1).then(|| reader.name())).collect(),
        tables,
    })
}

/// Writes the programs so that each starts after those of the priority before it, and stops before them.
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
                let line = line(&format!("after.{other}"), "ordered", "priority");
                report.charge(4 * (budget::STRING + line.len()), None)?;
                toml += &line;
            }
        }
        // Programs that are not started do not pass the order on.
        if peers.iter().any(|program| program.autostart && !program.tables.is_empty()) {
            earlier.clear();
        }
        earlier.extend(peers.iter().flat_map(|program| &program.tables).map(|table| key(&table.name)));
    }
    Some(toml)
}
