//! The command lines of `ExecStart=` and its like, with their prefixes and variables.

use std::path::Path;

use super::environment::{Environment, is_variable_name};
use crate::config::import::systemd::unit::Unit;
use crate::config::import::systemd::unit::syntax::Setting;
use crate::config::import::systemd::unit::words::{self, Escapes};

/// systemd sets these for a command, and dacapo does not.
const NOT_SET: &str = "SERVICE_RESULT EXIT_CODE EXIT_STATUS INVOCATION_ID CREDENTIALS_DIRECTORY";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Command<'a> {
    pub setting: &'a Setting,
    pub program: String,
    /// With the prefix `@`, the first of these is the program's name for itself.
    pub arguments: Vec<Argument>,
    pub has_own_name: bool,
    pub ignores_failure: bool,
    /// The codes besides 0 after which the next command still runs.
    pub success_codes: Vec<i64>,
    pub privilege: Privilege,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Privilege {
    None,
    /// The prefix `!`: it is root, inside the sandbox.
    Root,
    /// The prefix `+`: it is root, and not confined.
    Full,
}

#[derive(PartialEq)]
pub enum Argument {
    Word(Vec<Part>),
    /// `$NAME`, whose value is known only at each start, and is then split into words.
    Split(String),
}

#[derive(PartialEq)]
pub enum Part {
    Text(String),
    /// `${NAME}`, whose value is known only at each start.
    Variable(String),
}

impl Argument {
    fn text(text: String) -> Self {
        Self::Word(vec![Part::Text(text)])
    }

    /// Returns the word, unless it has a variable in it.
    pub fn literal(&self) -> Option<String> {
        let Self::Word(parts) = self else { return None };
        parts.iter().map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None }).collect()
    }

    pub fn is_main_pid(&self) -> bool {
        let Self::Word(parts) = self else { return false };
        *parts == [Part::Variable("MAINPID".to_owned())]
    }
}

pub fn read<'a>(unit: &'a Unit, key: &str, environment: &Environment) -> Vec<Command<'a>> {
    let mut commands = Vec::new();
    for setting in unit.list(key) {
        let words = words::split(&setting.value, Escapes::C).inspect_err(|cause| refuse(unit, setting, cause));
        for line in words.unwrap_or_default().split(|word| word.written == ";") {
            let words: Vec<_> = line.iter().map(|it| if it.written == "\\;" { ";" } else { &*it.text }).collect();
            if let [first, rest @ ..] = &words[..] {
                let command = parse(unit, setting, first, rest, environment);
                commands.extend(command.inspect_err(|cause| refuse(unit, setting, cause)));
            }
        }
        for name in NOT_SET.split(' ').filter(|name| setting.value.contains(name)) {
            unit.differs(setting, &format!("dacapo does not set ${name}"));
        }
    }
    commands
}

/// systemd refuses a unit with a malformed command, unless that command may fail.
fn refuse(unit: &Unit, setting: &Setting, cause: &str) {
    if setting.value.starts_with('-') {
        unit.leave_out(setting, cause);
    } else {
        unit.fail::<()>(Some(setting), cause);
    }
}

fn parse<'a>(
    unit: &Unit,
    setting: &'a Setting,
    first: &str,
    rest: &[&str],
    environment: &Environment,
) -> Result<Command<'a>, String> {
    let (prefixes, program) = first.split_at(first.find(|c| !"-@:+!".contains(c)).unwrap_or(first.len()));
    let program = unit.expand(setting, program)?;
    if program.is_empty() || program.ends_with('/') || (program.contains('/') && !program.starts_with('/')) {
        return Err("the program must be an absolute path, or a name with no slash".to_owned());
    } else if program.contains(|c: char| c.is_control() || "\"'\\".contains(c)) || program.starts_with(['$', '|']) {
        return Err("the program cannot be a variable, begin with `|`, or have a quote or a backslash in it".to_owned());
    } else if prefixes.contains('@') && rest.is_empty() {
        return Err("with `@`, the program's name for itself must follow it".to_owned());
    }
    let is_searched = !program.contains('/') && environment.sets("PATH");
    let program = if is_searched { in_system_folders(unit, setting, program) } else { program };
    let mut arguments = Vec::new();
    for word in rest {
        let word = unit.expand(setting, word)?;
        if prefixes.contains(':') {
            arguments.push(Argument::text(word));
        } else {
            arguments.extend(substitute(&word, environment, |value| unit.charge(setting, value))?);
        }
    }
    // `!!` acts only where the kernel has no ambient capabilities.
    let privilege = match (prefixes.contains('+'), prefixes.matches('!').count()) {
        (true, _) => Privilege::Full,
        (false, 1) => Privilege::Root,
        (false, _) => Privilege::None,
    };
    let (has_own_name, ignores_failure) = (prefixes.contains('@'), prefixes.contains('-'));
    Ok(Command { setting, program, arguments, has_own_name, ignores_failure, success_codes: Vec::new(), privilege })
}

/// systemd looks for a program in fixed folders, and dacapo would look in the `PATH` that the unit sets.
fn in_system_folders(unit: &Unit, setting: &Setting, name: String) -> String {
    let mut paths = SYSTEM_PATH.split(':').map(|folder| format!("{folder}/{name}"));
    paths.find(|path| Path::new(path).is_file()).unwrap_or_else(|| {
        unit.differs(setting, &format!("{name} is looked for in the unit's PATH, which systemd does not search"));
        name
    })
}

/// Puts in the variables that are known now. `$NAME` counts only as a whole word, and `${NAME}` anywhere.
fn substitute<'a>(
    word: &str,
    environment: &'a Environment,
    charge: impl Fn(&'a str) -> &'a str,
) -> Result<Vec<Argument>, &'static str> {
    let known = |name: &str| if is_variable_name(name) { environment.known(name).map(&charge) } else { Some("") };
    if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) {
        return Ok(match known(name) {
            Some(value) => {
                words::split(value, Escapes::Relaxed)?.into_iter().map(|it| Argument::text(it.text)).collect()
            }
            None if name == "MAINPID" => vec![Argument::Word(vec![Part::Variable(name.to_owned())])],
            None => vec![Argument::Split(name.to_owned())],
        });
    }
    let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), word);
    while let Some((before, after)) = rest.split_once('$') {
        text += before;
        let braced = after.strip_prefix('{').map(|it| it.split_at(it.find(['}', ':']).unwrap_or(it.len())));
        rest = match braced.map(|(name, end)| (name, end.strip_prefix('}'), end)) {
            Some((name, Some(after), _)) => {
                match known(name) {
                    Some(value) => text += value,
                    None => parts.extend([Part::Text(std::mem::take(&mut text)), Part::Variable(name.to_owned())]),
                }
                after
            }
            // systemd leaves `${NAME:-default}` as it is.
            Some((name, None, end)) => {
                text.extend(["${", name]);
                end
            }
            None => {
                text.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    parts.push(Part::Text(text + rest));
    parts.retain(|part| *part != Part::Text(String::new()));
    Ok(vec![Argument::Word(parts)])
}

impl Command<'_> {
    /// Returns the signal, if all that the command does is send one to the main process.
    pub fn signal_to_main(&self) -> Option<String> {
        let (target, options) = self.arguments.split_last()?;
        let options: Vec<_> = options.iter().map(Argument::literal).collect::<Option<_>>()?;
        let name = match &options[..] {
            [option] => option.strip_prefix('-')?,
            [option, name] if option == "-s" || option == "--signal" => name,
            _ => return None,
        };
        crate::config::import::systemd::unit::values::signal(name)
            .filter(|_| Path::new(&self.program).ends_with("kill") && target.is_main_pid())
    }
}
