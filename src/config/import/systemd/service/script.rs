//! Writing commands as a list of words where that is exact, and otherwise as a script.

use toml::Value;

use super::command::{Argument, Command, Part};
use super::shell::quote;
use crate::config::import::systemd::table::inline;

/// This shell function splits a value as systemd does. It prints each character in quotes, so `eval` runs none of it.
const WORDS: &str = r#"words() (   # splits a variable as systemd does: quotes count, and nothing is expanded
  rest=$1 quote=
  while [ -n "$rest" ]; do
    c=${rest%"${rest#?}"} rest=${rest#?}
    case $quote$c in
      [[:space:]]) printf ' '; continue ;;
      \" | \') quote=$c c= ;;
      \"\" | \'\') quote= c= ;;
      *\\) c=${rest%"${rest#?}"} rest=${rest#?} ;;
    esac
    case $c in \') printf %s "\\'" ;; *) printf "'%s'" "$c" ;; esac
  done
)"#;

pub enum Runnable {
    Words(Vec<String>),
    Shell(String),
}

impl Runnable {
    /// Runs the commands in order until one fails, after the lines of `prelude`. A command that is alone takes the
    /// shell's place, so whether it may fail is left to the caller.
    pub fn new(commands: &[Command<'_>], prelude: &[String]) -> Self {
        let arguments = || commands.iter().flat_map(|command| &command.arguments);
        let mut lines = prelude.to_vec();
        // A shell that the command starts would find the variable in its environment.
        if commands.iter().any(|command| command.setting.value.contains("MAINPID")) {
            lines.push("export MAINPID=\"$DACAPO_PID\"".to_owned());
        }
        if let [only @ Command { has_own_name: false, .. }] = commands
            && let Some(words) = arguments().map(Argument::literal).collect::<Option<Vec<_>>>()
            && lines.is_empty()
        {
            return Self::Words([vec![only.program.clone()], words].concat());
        }
        if arguments().any(|argument| matches!(argument, Argument::Split(_))) {
            lines.push(WORDS.to_owned());
        }
        for (index, command) in commands.iter().enumerate() {
            let call = call(command, &mut lines);
            let successes = Vec::from_iter(command.success_codes.iter().map(i64::to_string)).join("|");
            lines.push(match (index + 1 == commands.len(), command.ignores_failure && commands.len() > 1) {
                (_, true) => format!("({call}) || true"),
                (true, false) => call,
                (false, false) if successes.is_empty() => format!("({call}) || exit"),
                (false, false) => format!("({call}) || case $? in {successes}) ;; *) exit ;; esac"),
            });
        }
        let script = lines.join("\n");
        // `exec -a` is not in POSIX.
        if commands.iter().any(|command| command.has_own_name) {
            return Self::Words(vec!["/bin/bash".to_owned(), "-c".to_owned(), script]);
        }
        Self::Shell(script)
    }

    /// Returns the same, with an exit code that is always 0.
    pub fn ignoring_failure(self) -> Self {
        Self::Shell(match self {
            Self::Words(words) => words.iter().map(|word| quote(word) + " ").collect::<String>() + "|| true",
            Self::Shell(script) => format!("({script}) || true"),
        })
    }

    pub fn into_pair(self) -> (&'static str, Value) {
        match self {
            Self::Words(words) => ("command", words.into()),
            Self::Shell(script) => ("shell", script.into()),
        }
    }

    pub fn into_hook(self) -> toml::Table {
        inline([self.into_pair()])
    }

    pub fn into_privileged_hook(self) -> toml::Table {
        inline([self.into_pair(), ("privileged", true.into())])
    }
}

/// Returns the `exec` that runs a command, and adds the lines that must come before it.
fn call(command: &Command<'_>, lines: &mut Vec<String>) -> String {
    let mut words = Vec::new();
    for argument in &command.arguments {
        match argument {
            Argument::Word(parts) if parts.is_empty() => words.push("''".to_owned()),
            Argument::Word(parts) => words.push(parts.iter().map(part).collect()),
            Argument::Split(name) => {
                if !words.is_empty() && words != ["\"$@\""] {
                    lines.push(format!("set -- {}", words.join(" ")));
                }
                let earlier = if words.is_empty() { "" } else { r#"\"\$@\" "# };
                lines.push(format!(r#"eval "set -- {earlier}$(words "${name}")""#));
                words = vec!["\"$@\"".to_owned()];
            }
        }
    }
    let program = quote(&command.program);
    if command.has_own_name {
        lines.push(format!("set -- {}", words.join(" ")));
        return format!(r#"exec -a "$1" {program} "${{@:2}}""#);
    }
    [vec!["exec".to_owned(), program], words].concat().join(" ")
}

fn part(part: &Part) -> String {
    match part {
        Part::Text(text) => quote(text),
        Part::Variable(name) => format!("\"${{{name}}}\""),
    }
}
