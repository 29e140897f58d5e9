//! What to type in place of a command of supervisorctl's.

use clap::error::{ContextKind, ErrorKind};

/// Returns the message for an unknown command, if supervisorctl has one of that name.
pub fn explain_unknown(error: &clap::Error) -> Option<String> {
    let word = error.get(ContextKind::InvalidSubcommand).filter(|_| error.kind() == ErrorKind::InvalidSubcommand)?;
    let help = match word.to_string().as_str() {
        "update" | "add" | "remove" => "`dacapo reload` puts the config's changes into effect",
        "reread" => "`dacapo reload --dry-run` shows what has changed in the config",
        "tail" => "`dacapo logs NAME` shows its output, and -f follows it",
        "fg" => "`dacapo logs -f NAME` follows its output, and `dacapo exec NAME -- COMMAND` runs a command beside it",
        "pid" => "`dacapo status NAME` shows its pid, and --json has the daemon's too",
        "avail" => "`dacapo status` lists every process in the config",
        "maintail" => "`dacapo events` lists the latest changes, and the daemon's own log is on its stderr",
        "clear" => "logs rotate by themselves, at `log.max_size`; `dacapo reset NAME` clears back-off and limits",
        "version" => "`dacapo --version` shows this binary's version, and `dacapo status --json` has the daemon's",
        _ => return None,
    };
    Some(format!("cannot run `{word}`: that is a command of supervisorctl's\nhelp: {help}"))
}
