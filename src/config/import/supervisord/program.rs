//! One `[program:x]`, as the lines of a `[process.NAME]`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::Value;

use super::reader::Reader;
use super::toml_text::{key, line};
use super::values::{self, Expansion, ValueError};
use crate::config::builder::process::MAX_PROCESSES;
use crate::config::syntax::replica::expand_replica;
use crate::spec::Signal;

pub const KEYS: &str = "command process_name numprocs numprocs_start priority autostart autorestart startsecs \
    startretries exitcodes stopsignal stopwaitsecs stopasgroup killasgroup user directory umask environment \
    redirect_stderr stdout_logfile stdout_logfile_maxbytes stdout_logfile_backups stderr_logfile \
    stderr_logfile_maxbytes stderr_logfile_backups";
const OWN_STREAMS: [&str; 8] = [
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd/1",
    "/dev/fd/2",
    "/proc/self/fd/1",
    "/proc/self/fd/2",
    "/proc/1/fd/1",
    "/proc/1/fd/2",
];

/// One `[process.NAME]` table.
pub struct Table {
    pub name: String,
    pub lines: String,
}

/// What may differ between the processes of one program.
#[derive(Clone, PartialEq)]
struct Instance {
    command: Vec<String>,
    env: BTreeMap<String, String>,
    dir: String,
    stdout: Output,
    stderr: Output,
}

#[derive(Clone, PartialEq)]
enum Output {
    Auto,
    Nowhere,
    Own,
    File(String),
}

/// What the programs share.
pub struct Import {
    /// The working directory of supervisord itself.
    pub dir: PathBuf,
    pub log_files: BTreeSet<String>,
}

pub fn umask(reader: &Reader<'_>) -> Option<String> {
    let octal = |text: &str| {
        u32::from_str_radix(text.trim_start_matches("0o"), 8).map_err(|_| ValueError::expected("an octal mask", text))
    };
    let mask = reader.read("umask", "0", octal)?;
    Some(reader.section.get("umask").map_or_else(String::new, |_| line("umask", format!("{mask:03o}"), "")))
}

/// Returns one table with replicas if `{replica}` can say how the processes differ, and otherwise a table for each.
pub fn tables(reader: &Reader<'_>, name: &str, group: &str, import: &mut Import) -> Option<Vec<Table>> {
    let (count, first): (u32, u32) =
        (reader.read("numprocs", "1", values::number)?, reader.read("numprocs_start", "0", values::number)?);
    if count as usize > MAX_PROCESSES {
        return reader.fail("numprocs", "it is more than the limit of 10,000");
    }
    let numbered = |number| {
        let mut reader = reader.clone();
        reader
            .names
            .own
            .extend([("process_num".to_owned(), number), ("numprocs".to_owned(), Expansion::Number(count))]);
        reader
    };
    let each = (0..count)
        .map(|index| instance(numbered(Expansion::Number(first.saturating_add(index))), group, import))
        .collect::<Option<Vec<_>>>()?;
    let common = policy(&numbered(Expansion::Number(first)))?;
    let pattern = if count > 1 { instance(numbered(Expansion::Replica(first)), group, import) } else { None };

    let mut table = |name: String, instance: &Instance, replicas| {
        let lines = instance.lines(&name, replicas, reader, import)?;
        reader.charge(3 * (lines.len() + common.len()))?;
        Some(Table { name, lines: lines + &common })
    };
    match pattern.filter(|pattern| (0..).zip(&each).all(|(index, instance)| pattern.replica(index) == *instance)) {
        Some(pattern) => Some(vec![table(name.to_owned(), &pattern, Some(count))?]),
        None if let [only] = &each[..] => Some(vec![table(name.to_owned(), only, None)?]),
        None => (u64::from(first)..)
            .zip(&each)
            .map(|(number, instance)| table(format!("{name}_{number}"), instance, None))
            .collect(),
    }
}

fn instance(mut reader: Reader<'_>, group: &str, import: &Import) -> Option<Instance> {
    // An instance has copies of the names, and three paths in the directory.
    reader.charge(
        size_of::<Instance>() + 2 * (reader.section.name.len() + group.len()) + 3 * import.dir.as_os_str().len(),
    )?;
    let own = reader.read("environment", "", values::environment)?;
    reader.names.own.extend(own.iter().map(|(name, value)| (format!("ENV_{name}"), Expansion::Text(value.clone()))));
    let text = |key, default| reader.read(key, default, |text| Ok(text.to_owned()));
    let identity = [
        ("SUPERVISOR_GROUP_NAME", group.to_owned()),
        ("SUPERVISOR_PROCESS_NAME", text("process_name", "%(program_name)s")?),
    ];
    let absolute = |path: &str| import.dir.join(path).components().collect::<PathBuf>().to_string_lossy().into_owned();
    let output = |key| {
        let path = text(key, "auto")?;
        Some(match &*path.to_lowercase() {
            "auto" => Output::Auto,
            "none" | "off" => Output::Nowhere,
            "syslog" => {
                reader.warn(key, "dacapo does not write to syslog; the output goes to its own files");
                Output::Auto
            }
            _ if OWN_STREAMS.contains(&&*path) => Output::Own,
            _ if Path::new(&path) == Path::new("/dev/null") => Output::Nowhere,
            _ => Output::File(absolute(&path)),
        })
    };
    if reader.section.get("command").is_none() {
        return reader.fail("command", "it is missing");
    }
    let stdout = output("stdout_logfile")?;
    let stderr = if reader.read("redirect_stderr", "false", values::boolean)? {
        stdout.clone()
    } else {
        output("stderr_logfile")?
    };
    Some(Instance {
        command: reader.read("command", "", values::words)?,
        env: identity.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(own).collect(),
        dir: absolute(&text("directory", "")?),
        stdout,
        stderr,
    })
}

impl Instance {
    fn replica(&self, index: u32) -> Self {
        let mut replica = self.clone();
        let paths = [&mut replica.stdout, &mut replica.stderr]
            .into_iter()
            .filter_map(|output| if let Output::File(path) = output { Some(path) } else { None });
        for text in replica.command.iter_mut().chain(replica.env.values_mut()).chain(paths) {
            *text = expand_replica(text, index);
        }
        replica
    }

    fn lines(&self, name: &str, replicas: Option<u32>, reader: &Reader<'_>, import: &mut Import) -> Option<String> {
        let mut lines = line("command", self.command.clone(), "");
        lines.extend(replicas.map(|count| line("replicas", count, "numprocs")));
        lines +=
            &line("dir", &*self.dir, if reader.section.get("directory").is_some() { "" } else { "supervisord's own" });
        lines.extend(self.env.iter().map(|(name, value)| line(&format!("env.{}", key(name)), &**value, "")));

        // One log has both streams, so it goes where the more particular of the two does.
        let rank = |output: &Output| match output {
            Output::Nowhere => 0,
            Output::Auto => 1,
            Output::Own => 2,
            Output::File(_) => 3,
        };
        let Self { stdout, stderr, .. } = self;
        let (stream, output) = if rank(stderr) > rank(stdout) { ("stderr", stderr) } else { ("stdout", stdout) };
        if stdout != stderr {
            let key = if stream == "stdout" { "stderr_logfile" } else { "stdout_logfile" };
            reader.warn(key, &format!("dacapo keeps both streams in one log, so this one goes where {stream} does"));
        }
        match output {
            Output::Nowhere => return Some(lines + &line("log.to", "none", "")),
            Output::Own => return Some(lines + &line("log.to", "inherit", "the daemon's own stdout and stderr")),
            Output::Auto => {}
            Output::File(path) => {
                let mut own = path.clone();
                if replicas.is_some() && !own.contains("{replica") {
                    own += "-{replica}";
                }
                if !import.log_files.insert(own.clone()) {
                    own += &format!("-{name}");
                }
                if own != *path {
                    reader.warn(
                        &format!("{stream}_logfile"),
                        &format!("each process rotates a file of its own, so this becomes {own}"),
                    );
                }
                lines += &(line("log.path", own, "") + &line("log.format", "raw", ""));
            }
        }
        let size = reader.read(&format!("{stream}_logfile_maxbytes"), "50MB", values::size)?;
        let backups: u32 = reader.read(&format!("{stream}_logfile_backups"), "10", values::number)?;
        lines += &match size {
            0 => line("log.max_size", "1PiB", "never rotated"),
            _ if size % (1 << 20) == 0 => line("log.max_size", format!("{}MiB", size >> 20), ""),
            _ => line("log.max_size", size as i64, ""),
        };
        Some(lines + &line("log.max_files", backups.min(999) + 1, ""))
    }
}

fn policy(reader: &Reader<'_>) -> Option<String> {
    let is_given = |key| reader.section.get(key).is_some();
    let mut lines = String::new();
    if is_given("user") {
        lines += &line(
            "user",
            reader.read("user", "", |name| Ok(name.to_owned()))?,
            "also sets HOME, USER and LOGNAME, which supervisord does not",
        );
    }
    lines += &umask(reader)?;
    if !reader.read("autostart", "true", values::boolean)? {
        lines += &line("autostart", false, "");
    }

    let restart = reader.read("autorestart", "unexpected", |text| {
        if text.eq_ignore_ascii_case("unexpected") {
            Ok("OnFailure")
        } else {
            values::boolean(text)
                .map(|always| if always { "Always" } else { "Never" })
                .map_err(|_| ValueError::expected("true, false or unexpected", text))
        }
    })?;
    let codes: Vec<u8> = reader.read("exitcodes", "0", |text| text.split(',').map(values::number).collect())?;
    let (startsecs, retries): (u32, u32) =
        (reader.read("startsecs", "1", values::number)?, reader.read("startretries", "3", values::number)?);
    lines += &line("restart", restart, "autorestart");
    if codes != [0] {
        lines += &line("success_codes", codes.clone(), "exitcodes");
    }
    lines += &line("ready_after", startsecs, "startsecs");
    if startsecs > 0 {
        let codes = Value::from(codes);
        lines += "rules = [\n    # Any exit within startsecs is a failed start, and only those count against startretries.\n";
        if restart == "Never" {
            lines += &format!("    {{ shorter_than = {startsecs}, not_codes = {codes}, action = \"restart\" }},\n");
        }
        lines += &format!("    {{ shorter_than = {startsecs}, action = \"crash\" }},\n");
        if restart != "Never" {
            lines += &format!("    {{ not_codes = {codes}, action = \"restart-uncounted\" }},\n");
        }
        lines += "]\n";
        lines += &line(
            "backoff_limit",
            retries,
            if restart == "Always" { "startretries" } else { "startretries; a long run does not clear the count" },
        );
        lines += &line("backoff.reset_after", startsecs, "");
    } else if is_given("startretries") {
        reader.warn("startretries", "with startsecs = 0 no start counts as failed, so there is no limit");
    }

    let signal = reader.read("stopsignal", "TERM", |text| Ok(Signal::parse(text)?))?;
    if signal != Signal::TERM {
        lines += &line("stop.signal", signal.to_string(), "");
    }
    lines += &line("stop.grace", reader.read("stopwaitsecs", "10", values::number::<u32>)?, "stopwaitsecs");
    if reader.read("stopasgroup", "false", values::boolean)? {
        lines += &line("stop.target", "group", "stopasgroup");
    }
    if !reader.read("killasgroup", "true", values::boolean)? {
        reader.warn("killasgroup", "dacapo always kills what is left of a run, so no child outlives it");
    }
    Some(lines)
}
