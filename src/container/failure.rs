//! Reading why the shim or the runtime has failed. A runtime has one exit code for every failure, so its words decide.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(super) const LOG_FILE: &str = "runtime.log";

/// runc and crun use these words for a command that they cannot find or execute.
const COMMAND_FAULTS: [&str; 4] = [": exec: ", "executable file", "open executable", "exec container process"];
/// Both runtimes name this call when the container lacks its working directory.
const DIRECTORY_FAULT: &str = "chdir";
/// These come of what a workload can do to its container.
const CONTAINER_FAULTS: [&str; 11] = [
    // Both runtimes read the container's own account files.
    "setup user",
    "/etc/passwd",
    "/etc/group",
    // The runtime's process in the container was killed, by the workload or at its memory limit.
    "signal: killed",
    "init-p: connection reset",
    "init-p: broken pipe",
    "read pipe failed",
    "sync socket closed",
    // A main process whose first thread has ended looks dead to a runtime.
    "stopped container",
    "container that has stopped",
    "is not running",
];
const PID_SHORTAGES: [&str; 3] =
    ["resource temporarily unavailable", "pthread_create failed", "failed to create new os thread"];
const MEMORY_SHORTAGES: [&str; 2] = ["cannot allocate memory", "out of memory"];
const OTHER_SHORTAGES: [&str; 2] = ["too many open files", "no space left on device"];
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

/// Which of its own limits a container ran into while the runtime was at work.
#[derive(Clone, Copy, Default)]
pub struct LimitsMet {
    pub pids: bool,
    pub memory: bool,
}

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
    /// Whether the cause lies in the container: its files, its processes or its own limits. The runtime then works.
    pub fn blames_container(self, met: LimitsMet) -> bool {
        let says = |phrases: &[&'static str]| self.find(phrases).is_some();
        if self.shortage().is_some() {
            (met.pids && says(&PID_SHORTAGES)) || (met.memory && says(&MEMORY_SHORTAGES))
        } else {
            says(&COMMAND_FAULTS) || says(&[DIRECTORY_FAULT]) || says(&CONTAINER_FAULTS)
        }
    }

    /// The status that a shell would give, if the trouble is that the command cannot be found or executed.
    pub fn shell_status(self) -> Option<u8> {
        self.find(&COMMAND_FAULTS).filter(|_| self.shortage().is_none())?;
        let is_missing = self.find(&["permission denied", "operation not permitted"]).is_none()
            && self.find(&["not found", "no such file or directory"]).is_some();
        Some(if is_missing { 127 } else { 126 })
    }

    fn shortage(self) -> Option<&'static str> {
        self.find(&[&PID_SHORTAGES[..], &MEMORY_SHORTAGES, &OTHER_SHORTAGES].concat())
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
        let cause = self.shortage().or_else(|| self.find(&OTHER_CAUSES));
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
    fn only_what_a_workload_can_cause_is_the_containers_fault() {
        let cases = [
            (r#"unable to start container process: exec: \"/a\": stat /a: no such file or directory"#, true),
            ("executable file `a` not found in $PATH: No such file or directory", true),
            ("open executable: Permission denied", true),
            ("unable to start container process: unable to setup user: read /etc/passwd: is a directory", true),
            ("unable to start container process: read init-p: connection reset by peer", true),
            ("exec failed: cannot exec in a stopped container", true),
            ("exec failed: container does not exist", false),
            ("open executable: Too many open files", false),
            ("fork/exec /proc/self/exe: resource temporarily unavailable", false),
            ("error: cannot execute /usr/bin/runc: permission denied", false),
            ("error: cannot find the container runtime runc", false),
            ("", false),
        ];
        for (text, blames) in cases {
            assert_eq!(RuntimeMessage(text).blames_container(LimitsMet::default()), blames, "{text}");
        }
    }

    #[test]
    fn a_shortage_is_the_containers_only_at_its_own_limit_of_that_kind() {
        let (pids, memory) = (LimitsMet { pids: true, memory: false }, LimitsMet { pids: false, memory: true });
        let no_thread =
            "pthread_create failed: Resource temporarily unavailable\nread init-p: connection reset by peer";
        let cases = [
            (no_thread, pids, true),
            (no_thread, memory, false),
            ("fork: Cannot allocate memory", memory, true),
            ("fork: Cannot allocate memory", pids, false),
            ("pipe2: too many open files", pids, false),
            ("error: cannot find the container runtime runc", pids, false),
        ];
        for (text, met, blames) in cases {
            assert_eq!(RuntimeMessage(text).blames_container(met), blames, "{text}");
        }
    }
}
