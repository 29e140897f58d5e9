//! Reading why the shim or the runtime has failed. A runtime has one exit code for every failure, so its words decide.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(super) const LOG_FILE: &str = "runtime.log";

/// runc and crun use these words for a command that they cannot find or execute.
const COMMAND_FAULTS: [&str; 4] = [": exec: ", "executable file", "open executable", "exec container process"];
/// Both runtimes name this call when the container lacks its working directory.
const DIRECTORY_FAULT: &str = "chdir";
const SHORTAGES: [&str; 4] =
    ["too many open files", "resource temporarily unavailable", "cannot allocate memory", "no space left on device"];
const OTHER_CAUSES: [&str; 10] = [
    "not found in $path",
    "no such file or directory",
    "permission denied",
    "operation not permitted",
    "is a directory",
    "not a directory",
    "exec format error",
    "read-only file system",
    "invalid argument",
    "cannot find the container runtime",
];

/// What a runtime has said of its failure. The text may quote the command or a variable.
#[derive(Clone, Copy)]
pub struct RuntimeMessage<'a>(pub &'a str);

/// The last error in a bundle's log.
pub enum LoggedError {
    Shim(String),
    Runtime(String),
}

#[derive(Serialize, Deserialize)]
struct LogLine {
    level: String,
    msg: String,
    #[serde(default)]
    is_from_shim: bool,
}

impl RuntimeMessage<'_> {
    /// Whether the container lacks the command or its directory, or cannot execute it. The runtime itself then works.
    pub fn blames_container(self) -> bool {
        (self.find(&COMMAND_FAULTS).is_some() || self.find(&[DIRECTORY_FAULT]).is_some())
            && self.find(&SHORTAGES).is_none()
    }

    /// Gives the gist in fixed words, which quote nothing and so cannot show a Secret.
    pub fn summary(self) -> String {
        let what = if self.find(&COMMAND_FAULTS).is_some() {
            "cannot execute the command"
        } else if self.find(&[DIRECTORY_FAULT]).is_some() {
            "cannot enter the directory"
        } else {
            "the container runtime failed"
        };
        let cause = self.find(&SHORTAGES).or_else(|| self.find(&OTHER_CAUSES));
        let cause = cause.map(|cause| format!(": {}", cause.replace("$path", "PATH"))).unwrap_or_default();
        format!("{what}{cause} (the full message is hidden, since it may have a Secret)")
    }

    fn find(self, phrases: &[&'static str]) -> Option<&'static str> {
        let text = self.0.to_lowercase();
        phrases.iter().copied().find(|phrase| text.contains(phrase))
    }
}

/// Puts an error of the shim's where [`last_error`] finds it.
pub(super) fn log_error(bundle: &Path, message: &str) {
    let line = LogLine { level: "error".to_owned(), msg: message.to_owned(), is_from_shim: true };
    let _ = fs::write(bundle.join(LOG_FILE), serde_json::to_vec(&line).unwrap_or_default());
}

pub fn last_error(bundle: &Path) -> Option<LoggedError> {
    let log = fs::read_to_string(bundle.join(LOG_FILE)).ok()?;
    let mut lines = log.lines().rev().filter_map(|line| serde_json::from_str::<LogLine>(line).ok());
    let line = lines.find(|line| line.level == "error" || line.level == "fatal")?;
    Some(if line.is_from_shim { LoggedError::Shim(line.msg) } else { LoggedError::Runtime(line.msg) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_cannot_be_executed_is_the_containers_fault() {
        let cases = [
            (r#"unable to start container process: exec: \"/a\": stat /a: no such file or directory"#, true),
            ("executable file `a` not found in $PATH: No such file or directory", true),
            ("open executable: Permission denied", true),
            ("open executable: Too many open files", false),
            ("fork/exec /proc/self/exe: resource temporarily unavailable", false),
            ("error: cannot execute /usr/bin/runc: permission denied", false),
            ("error: cannot find the container runtime runc", false),
            ("", false),
        ];
        for (text, blames) in cases {
            assert_eq!(RuntimeMessage(text).blames_container(), blames, "{text}");
        }
    }
}
