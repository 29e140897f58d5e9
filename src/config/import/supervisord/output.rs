//! Where a program's two streams go, as the `log` keys of a process.

use std::path::Path;

use super::reader::Reader;
use super::shared::Import;
use super::values;
use super::variables::MARKS;
use crate::config::import::toml_text::line;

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

#[derive(Clone, PartialEq)]
pub struct Streams {
    stdout: Output,
    stderr: Output,
}

#[derive(Clone, PartialEq)]
enum Output {
    Auto,
    Nowhere,
    Syslog,
    /// One of supervisord's own streams.
    Own(String),
    File(String),
}

impl Output {
    fn read(reader: &Reader<'_>, stream: &str, import: &Import) -> Option<Self> {
        let (key, syslog_key) = (format!("{stream}_logfile"), format!("{stream}_syslog"));
        let path = reader.value_now(&key, "auto")?;
        let output = match &*path.to_lowercase() {
            "auto" => Output::Auto,
            "none" | "off" | "/dev/null" => Output::Nowhere,
            "syslog" => Output::Syslog,
            _ if OWN_STREAMS.contains(&&*path) => Output::Own(path),
            _ => Output::File(reader.path(&key, &import.dir)?),
        };
        if !matches!(output, Output::File(_)) {
            reader.warn_of_values(&key);
        }
        if !reader.read(&syslog_key, "false", values::boolean)? {
            return Some(output);
        }
        if matches!(output, Output::File(_) | Output::Own(_)) {
            reader.warn(&syslog_key, &format!("output goes to one place, so it goes to {key} alone"));
            return Some(output);
        }
        Some(Output::Syslog)
    }
}

impl Streams {
    pub fn read(reader: &Reader<'_>, import: &Import) -> Option<Self> {
        let stdout = Output::read(reader, "stdout", import)?;
        let is_redirected = reader.read("redirect_stderr", "false", values::boolean)?;
        let stderr = if is_redirected { stdout.clone() } else { Output::read(reader, "stderr", import)? };
        Some(Self { stdout, stderr })
    }

    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let both = [&mut self.stdout, &mut self.stderr].into_iter();
        both.filter_map(|output| if let Output::File(path) = output { Some(path) } else { None })
    }

    pub fn lines(&self, name: &str, has_replicas: bool, reader: &Reader<'_>, import: &mut Import) -> Option<String> {
        use Output::{Auto, File, Nowhere, Own, Syslog};
        let Self { stdout, stderr } = self;
        let shared = |to: &str, comment| {
            if std::mem::discriminant(stdout) != std::mem::discriminant(stderr) {
                reader.warn("stderr_logfile", &format!("both streams go to one place, with log.to = \"{to}\""));
            }
            Some(line("log.to", to, comment))
        };
        match (stdout, stderr) {
            (Nowhere, Nowhere) => return shared("none", ""),
            (Own(_), Own(_) | Auto | Syslog) | (Auto | Syslog, Own(_)) => {
                return shared("inherit", "the daemon's own stdout and stderr");
            }
            (Syslog, Syslog | Auto | Nowhere) | (Auto | Nowhere, Syslog) => return shared("journal", "syslog"),
            (Syslog, File(_)) => reader.warn("stdout_logfile", "it goes to a file, since stderr does"),
            (File(_), Syslog) => reader.warn("stderr_logfile", "it goes to a file, since stdout does"),
            (Auto | Nowhere | Own(_) | File(_), Auto | Nowhere | Own(_) | File(_)) => {}
        }

        // What supervisord keeps apart stays apart: stdout may be JSON lines that a shipper reads.
        let stderr = match (stdout, stderr, &import.child_log_dir) {
            (File(path), Auto | Syslog, None) => &File(before_extension(path, "-stderr")),
            (File(_), Auto | Syslog, Some(folder)) => {
                &File(format!("{folder}/{name}{}-stderr.log", if has_replicas { "-{replica}" } else { "" }))
            }
            (Nowhere, Auto, _) => {
                reader.warn("stdout_logfile", "it is kept with stderr, in dacapo's own log of the process");
                return sizes(reader, &["stderr"]);
            }
            _ => stderr,
        };
        let mut lines = String::new();
        let mut streams = Vec::new();
        let both = [("stdout", "log.path", stdout), ("stderr", "log.stderr_path", stderr)];
        for (stream, key, output) in both.into_iter().take(if stdout == stderr { 1 } else { 2 }) {
            match output {
                Auto | Syslog => streams.push(stream),
                Nowhere => lines += &line(key, "/dev/null", ""),
                Own(path) => lines += &line(key, &**path, ""),
                File(path) => {
                    let own = import.claim_log(path, name, has_replicas);
                    if own != *path {
                        let cause = format!("each process rotates a file of its own, so this becomes {own}");
                        reader.warn(&format!("{stream}_logfile"), &cause);
                    }
                    lines += &line(key, own, "");
                    streams.push(stream);
                }
            }
        }
        if [stdout, stderr].iter().any(|output| matches!(output, File(_) | Own(_))) {
            lines += &line("log.format", "raw", "");
        }
        if [stdout, stderr].iter().any(|output| matches!(output, File(_))) {
            lines += &import.log_access;
        }
        Some(lines + &sizes(reader, &streams)?)
    }
}

impl Import {
    /// Returns a path that no other process has, and that a pattern such as `*.log` still matches.
    fn claim_log(&mut self, path: &str, name: &str, has_replicas: bool) -> String {
        let needs_index = has_replicas && !path.contains("{replica");
        let mut own = if needs_index { before_extension(path, "-{replica}") } else { path.to_owned() };
        while !self.log_files.insert(own.clone()) {
            own = before_extension(&own, &format!("-{name}"));
        }
        own
    }
}

fn before_extension(path: &str, addition: &str) -> String {
    let extension = Path::new(path).extension().and_then(|it| it.to_str()).filter(|it| !it.contains(MARKS));
    match extension.and_then(|extension| Some((path.strip_suffix(extension)?.strip_suffix('.')?, extension))) {
        Some((stem, extension)) => format!("{stem}{addition}.{extension}"),
        None => format!("{path}{addition}"),
    }
}

/// Both files of a process are rotated alike, so they get the settings that keep the most.
fn sizes(reader: &Reader<'_>, streams: &[&str]) -> Option<String> {
    let (mut sizes, mut backups) = (Vec::new(), Vec::new());
    // A stream that names neither a file nor its rotation follows one that does.
    let given = |option: &str| {
        let keys = streams.iter().map(|stream| (format!("{stream}_logfile"), format!("{stream}_logfile_{option}")));
        let has = |key: &str| reader.section.get(key).is_some();
        Vec::from_iter(keys.filter(|(file, key)| has(file) || has(key)).map(|(_, key)| key))
    };
    for key in given("maxbytes") {
        sizes.push(reader.read(&key, "50MB", values::size)?);
    }
    for key in given("backups") {
        backups.push(reader.read(&key, "10", values::number::<u32>)?);
    }
    if sizes.first() != sizes.last() || backups.first() != backups.last() {
        reader.warn("stderr_logfile", "both streams are rotated alike, by the settings that keep more");
    }
    let size = if sizes.contains(&0) { 0 } else { sizes.into_iter().max().unwrap_or(50 << 20) };
    let files = line("log.max_files", backups.into_iter().max().unwrap_or(10).min(999) + 1, "");
    Some(match size {
        _ if streams.is_empty() => String::new(),
        0 => line("log.max_size", 0, "never rotated"),
        _ if size % (1 << 20) == 0 => line("log.max_size", format!("{}MiB", size >> 20), "") + &files,
        _ => line("log.max_size", size as i64, "") + &files,
    })
}
