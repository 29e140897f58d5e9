//! Converting a Procfile into TOML, with the variables that foreman gives its processes.

use std::collections::BTreeMap;
use std::path::Path;

use super::toml_text::{key, line};
use crate::config::builder::process::MAX_PROCESSES;
use crate::config::syntax::field::{Field, shortened};
use crate::config::syntax::node::{Node, Value};
use crate::config::syntax::report::{Place, Report, Source};
use crate::config::syntax::text::{self, ReadError};
use crate::config::{env_file, machine};

pub const NAME: &str = "Procfile";
const ENV_FILE: &str = ".env";
/// Heroku runs this process to its end before it starts the others.
const RELEASE: &str = "release";
const FIRST_PORT: u16 = 5000;
const PORT_STEP: usize = 100;

struct Process<'a> {
    name: &'a str,
    command: &'a str,
    at: Place,
}

/// Whether the file is called `Procfile`, or `Procfile.dev` or the like.
pub fn is_procfile(path: &Path) -> bool {
    let is_config = |extension: &str| ["toml", "yaml", "yml", "json"].contains(&extension.to_lowercase().as_str());
    let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(NAME));
    rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('.') && !rest.rsplit('.').take(1).any(is_config)))
}

/// Returns the TOML, unless the report has errors. For a Procfile in the working directory it has no absolute path, so
/// that it can be committed.
pub fn import(path: &Path) -> (Option<String>, Report) {
    let (mut report, path) = (Report::default(), crate::working_dir::absolute(path).unwrap_or(path.to_owned()));
    let is_elsewhere = |folder: &&Path| folder.canonicalize().ok() != Some(machine::working_directory());
    let toml = convert(&path, path.parent().filter(is_elsewhere), &mut report);
    (toml, report)
}

/// Makes the TOML the report's one source, so that a later controller needs neither the Procfile nor its `.env`.
pub(crate) fn read(path: &Path, report: &mut Report) -> Option<()> {
    let text = convert(path, None, report)?;
    report.sources = vec![Source { path: format!("{} (as TOML)", path.display()).into(), text }];
    Some(())
}

/// Without `dir`, the TOML is for the Procfile's own folder.
fn convert(path: &Path, dir: Option<&Path>, report: &mut Report) -> Option<String> {
    match path.to_str().ok_or(ReadError::PathNotUtf8).and_then(|_| text::read(path)) {
        Ok(text) => report.sources.push(Source { path: path.to_owned(), text }),
        Err(cause) => report.error(None, format!("cannot read {}: {cause}", path.display()), None),
    }
    let processes = parse(&report.sources.first()?.text, report);
    if processes.is_empty() && !report.has_errors() {
        let help = "each line is NAME: COMMAND, such as `web: ./server --port $PORT`".to_owned();
        report.error(None, format!("cannot load {}: it has no process", path.display()), Some(help));
    }
    let env_file = Some(path.with_file_name(ENV_FILE)).filter(|path| is_env_file(path));
    let first_port = first_port(env_file.as_deref(), report)?;
    let has_release = processes.iter().any(|process| process.name == RELEASE);

    let mut toml = String::from("# Imported from a Procfile.");
    toml += if dir.is_some() { "\n" } else { " Its commands run in the folder that this file is saved in.\n" };
    for (index, Process { name, command, at }) in processes.iter().enumerate() {
        let Ok(port) = u16::try_from(usize::from(first_port) + index * PORT_STEP) else {
            let help = format!("the ports begin at {first_port}, and each process takes {PORT_STEP}");
            report.error(Some(at), format!("cannot load process {name:?}: its PORT would be over 65535"), Some(help));
            break;
        };
        toml += &format!("\n[process.{}]\n", key(name));
        toml += &line("shell", *command, "");
        if let Some(dir) = dir {
            toml += &line("dir", &*dir.to_string_lossy(), "");
        }
        if env_file.is_some() {
            toml += &line("env_file", &*dir.unwrap_or(Path::new("")).join(ENV_FILE).to_string_lossy(), "");
        }
        toml += &line("env.PORT", port.to_string(), "");
        toml += &line("env.PS", format!("{name}.1"), "");
        toml += &line("tty", true, "");
        toml += &line("log.to", "both", "");
        if *name == RELEASE {
            toml += &line("restart", "Never", "");
            continue;
        }
        // Watchers such as esbuild's and Tailwind's exit at the end of their input.
        toml += &line("stdin", "open", "");
        if has_release {
            toml += &line(&format!("after.{RELEASE}"), "succeeded", "");
        }
    }
    (!report.has_errors()).then_some(toml)
}

/// A folder of that name is a Python environment. A link that leads nowhere counts, so that it is reported.
fn is_env_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok() && !path.is_dir()
}

/// foreman passes over a line that it cannot read, so that a typo there costs a process. Here it is an error.
fn parse<'a>(text: &'a str, report: &Report) -> Vec<Process<'a>> {
    let (mut processes, mut places, mut start) = (Vec::new(), BTreeMap::new(), 0);
    for whole in text.split_inclusive('\n').take_while(|_| !report.has_stopped()) {
        let at = Place { source: 0, span: start..start + whole.trim_end().len() };
        start += whole.len();
        if whole.trim().is_empty() || whole.trim_start().starts_with('#') {
            continue;
        }
        let node = Node { value: Value::Text(whole.to_owned()), at };
        let Some((name, command)) =
            split(whole, &Field { node: &node, report, subject: "the Procfile", key: "this line" })
        else {
            continue;
        };
        let at = node.at;
        if command.contains('\u{a0}') {
            // The place goes in the text, because `read` replaces the source that it is in.
            let message =
                format!("{}: the command has a no-break space, at which no shell splits words", report.locate(&at));
            report.warning(None, message, Some("type a plain space in its place".to_owned()));
        }
        if let Some(first) = places.insert(name, at.clone()) {
            let message = format!("cannot load process {name:?}: it is already defined at {}", report.locate(&first));
            report.error(Some(&at), message, None);
        } else if processes.len() == MAX_PROCESSES {
            report.error(Some(&at), "cannot load the Procfile: it has more than the limit of 10,000 processes", None);
            break;
        }
        processes.push(Process { name, command, at });
    }
    processes
}

fn split<'a>(line: &'a str, field: &Field<'_>) -> Option<(&'a str, &'a str)> {
    field.text()?;
    let parts = line.split_once(':').map(|(name, command)| (name.trim(), command.trim()));
    let Some((name, command)) = parts.filter(|(name, _)| !name.contains(char::is_whitespace)) else {
        let help = "write it as in `web: ./server --port $PORT`, or begin a comment with #".to_owned();
        return field.fail("it is not NAME: COMMAND", Some(help));
    };
    field.name(name)?;
    let backslashes = command.chars().rev().take_while(|c| *c == '\\').count();
    if command.is_empty() {
        field.fail(format_args!("{:?} has no command", shortened(name)), None)
    } else if backslashes % 2 == 1 {
        field.fail("a command cannot go on in the next line", Some("join the lines, or use a script".to_owned()))
    } else {
        Some((name, command))
    }
}

/// Returns `PORT` from the env file, or else from our environment, as foreman and honcho do.
fn first_port(env_file: Option<&Path>, report: &Report) -> Option<u16> {
    let in_file = env_file.map(env_file::read).transpose().map_err(|error| report.error(None, error.to_string(), None));
    let in_file = in_file.ok()?.into_iter().flatten().rev().map(|variable| (ENV_FILE, variable));
    let mut variables = in_file.chain(machine::variables().map(|variable| ("the environment", variable)));
    let Some((origin, (_, port))) = variables.find(|(_, (name, value))| name == "PORT" && !value.is_empty()) else {
        return Some(FIRST_PORT);
    };
    let port = port.trim().parse().ok();
    if port.is_none() {
        report.error(None, format!("cannot use PORT from {origin}: it is not a number from 0 to 65535"), None);
    }
    port
}
