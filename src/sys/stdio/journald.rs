//! Giving lines their priorities, where stderr is systemd's journal.

use std::sync::LazyLock;

/// The numbers are syslog's.
#[derive(Clone, Copy)]
pub enum Priority {
    Error = 3,
    Warning = 4,
    Info = 6,
    Debug = 7,
}

/// The variable is inherited through redirections, so it counts only if it names the stream that we really have.
pub fn is_stderr() -> bool {
    static IS_STDERR: LazyLock<bool> = LazyLock::new(|| {
        let stream = rustix::fs::fstat(std::io::stderr()).map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
        stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
    });
    *IS_STDERR
}

/// Makes whole lines ready for stderr. The journal reads a priority from the beginning of each.
pub fn with_priority(priority: Priority, lines: &str) -> String {
    if !is_stderr() {
        return lines.to_owned();
    }
    lines.lines().map(|line| format!("<{}>{line}\n", priority as u8)).collect()
}
