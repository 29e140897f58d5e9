//! What a service runs with: its directory, limits and output.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::directories::Directories;
use super::shell::quote;
use crate::config::import::systemd::table::Table;
use crate::config::import::systemd::unit::Unit;
use crate::config::import::systemd::unit::values;
use crate::spec::Rlimit;
use crate::spec::words::Word;

/// Writes `dir`. Returns a line for the scripts instead, if the folder may not be there when a start begins.
pub fn working_directory(unit: &Unit, directories: &Directories, table: &mut Table) -> Option<String> {
    let is_valid = |text: &str| values::optional(text).1.starts_with('/') || values::optional(text).1 == "~";
    let text = unit.get("WorkingDirectory", |text| is_valid(text).then(|| text.to_owned()));
    let (is_optional, path) = values::optional(text.as_deref().unwrap_or("/"));
    if !is_optional && path != "~" && !directories.contain(path) {
        table.set("dir", path);
        return None;
    }
    table.set("dir", "/");
    let path = if path == "~" { "\"${HOME:-/root}\"".to_owned() } else { quote(path) };
    Some(format!("cd {path} {}", if is_optional { "2>/dev/null" } else { "|| exit" }))
}

pub fn limits(unit: &Unit, table: &mut Table) {
    table.set("umask", format!("{:03o}", unit.get("UMask", values::mode).unwrap_or(0o022) & 0o777));
    table.set_some("nice", unit.get("Nice", |text| text.parse().ok().filter(|nice| (-20..=19).contains(nice))));
    for name in Rlimit::spellings() {
        let limit = unit.get(&format!("Limit{}", name.to_uppercase()), |text| {
            let (soft, hard) = text.split_once(':').unwrap_or((text, text));
            let (soft, hard) = (rlimit(name, soft)?, rlimit(name, hard)?);
            let show = |limit: i64| if limit == i64::MAX { "unlimited".into() } else { toml::Value::from(limit) };
            (soft <= hard).then(|| if soft == hard { show(soft) } else { vec![show(soft), show(hard)].into() })
        });
        table.set_some(&format!("rlimits.{name}"), limit);
    }
    let unless_infinite =
        |text: &str, limit: Option<i64>| if text == "infinity" { Some(None) } else { limit.map(Some) };
    let memory = |text: &str| unless_infinite(text, values::size(text).filter(|bytes| *bytes >= 4096));
    table.set_some("resources.memory", unit.get("MemoryMax MemoryLimit", memory).flatten());
    let tasks = |text: &str| unless_infinite(text, text.parse().ok().filter(|count| (1..=4_194_304).contains(count)));
    table.set_some("resources.pids", unit.get("TasksMax", tasks).flatten());
    let cores = |text: &str| Some(text.strip_suffix('%')?.parse::<f64>().ok()? / 100.0);
    table.set_some("resources.cpu", unit.get("CPUQuota", |it| cores(it).filter(|it| (0.001..=65_536.0).contains(it))));
}

/// No limit is the largest number.
fn rlimit(name: &str, text: &str) -> Option<i64> {
    let number = text.parse::<i64>().ok();
    match name {
        _ if text == "infinity" => Some(i64::MAX),
        "nice" if text.starts_with(['+', '-']) => number.filter(|nice| (-20..=19).contains(nice)).map(|nice| 20 - nice),
        "cpu" => Some(values::time_span(text)?.as_secs_f64().ceil() as i64),
        "rttime" if number.is_none() => values::time_span(text)?.as_micros().try_into().ok(),
        _ => values::size(text),
    }
}

#[derive(PartialEq)]
enum Output {
    Inherit,
    Null,
    Journal,
    File(String),
}

/// `log_files` has the files that other processes write.
pub fn output(unit: &Unit, log_files: &mut BTreeSet<PathBuf>, table: &mut Table) {
    let mut stream = |key, same: Option<&Output>| {
        let (setting, output) = unit.find(key, |text| match text.split_once(':') {
            Some(("file" | "append" | "truncate", path)) => values::absolute_path(path).map(Output::File),
            None if text == "inherit" => Some(Output::Inherit),
            None if text == "null" => Some(Output::Null),
            _ => values::one_of("journal syslog kmsg journal+console syslog+console kmsg+console")(text)
                .map(|_| Output::Journal),
        })?;
        if output == Output::Inherit || Some(&output) == same {
            return None;
        }
        if let Output::File(path) = &output {
            if !log_files.insert(path.into()) {
                unit.leave_out(setting, "another process writes that file");
                return None;
            } else if !setting.value.starts_with("append:") {
                unit.differs(setting, "the file is appended to");
            }
        } else if setting.value.ends_with("+console") {
            unit.differs(setting, "nothing goes to the console");
        }
        Some((setting, output))
    };
    let stdout = stream("StandardOutput", None).map(|(_, output)| output);
    let stderr = stream("StandardError", stdout.as_ref());
    let stderr_path = match stderr {
        Some((_, Output::File(ref path))) if stdout != Some(Output::Journal) && stdout != Some(Output::Null) => {
            Some(path)
        }
        Some((setting, _)) => {
            unit.differs(setting, "stdout and stderr are both kept, in the same log");
            None
        }
        None => None,
    };
    match (&stdout, &stderr) {
        (Some(Output::File(path)), _) => table.set("log.path", path.as_str()),
        (Some(Output::Null), None) => table.set("log.to", "none"),
        (Some(Output::Journal), _) => table.set("log.to", "journal"),
        (Some(Output::Null | Output::Inherit) | None, _) => {}
    }
    table.set_some("log.stderr_path", stderr_path.map(String::as_str));
    if let Some(Output::File(_)) = stdout {
        table.set("log.max_size", 0);
        let umask = unit.get("UMask", values::mode).unwrap_or(0o022);
        table.set("log.mode", format!("{:04o}", 0o666 & !umask));
    }
    if matches!(stdout, Some(Output::File(_))) || stderr_path.is_some() {
        table.set("log.format", "raw");
    }
    unit.get("StandardInput", values::one_of("null"));
    if let Some((setting, _)) = unit.find("SyslogIdentifier", |it| Some(it != unit.name.process())).filter(|it| it.1) {
        unit.leave_out(setting, "its output goes by the name of the process");
    }
}
