//! What `/proc` says about processes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::sys::{Pid, clock};

/// A process, told apart from any other that has had or will have its pid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub boot: String,
    pub pid_namespace: u64,
    pub pid: Pid,
    /// The process had the pid at this reading of [`clock::ticks`]. Any later holder started after that.
    pub born: u64,
}

impl Identity {
    pub fn own() -> Self {
        Self {
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned(),
            pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
            pid: own_pid(),
            born: clock::ticks(),
        }
    }

    /// Whether a pid means the same process to both.
    pub fn shares_pids_with(&self, other: &Self) -> bool {
        self.boot == other.boot && self.pid_namespace == other.pid_namespace
    }

    /// A short form for use in names, unique within one boot.
    pub fn token(&self) -> String {
        format!("{}-{:x}-{:x}", self.pid, self.born, self.pid_namespace)
    }

    /// Whether some text has the form of a [`Self::token`].
    pub fn is_token(text: &str) -> bool {
        let is_number = |digits: &str, radix| !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix));
        matches!(
            text.split('-').collect::<Vec<_>>()[..],
            [pid, born, namespace] if is_number(pid, 10) && is_number(born, 16) && is_number(namespace, 16)
        )
    }
}

#[derive(Clone, Debug)]
pub struct Stat {
    pub pid: Pid,
    pub name: String,
    /// The process has exited, and so has every thread of it.
    pub dead: bool,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub started: u64,
    /// The process has used this much CPU time, with that of the children that it has reaped.
    pub ticks: u64,
    /// The process's environment cannot be read just now, because it is in the middle of an `exec` or an exit.
    pub in_flux: bool,
    /// A dead process has this status for its parent to collect.
    pub wait_status: Option<i32>,
}

/// Whether `/proc` is mounted, and for our own pid namespace. One mounted for another would name strangers.
pub fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == own_pid().to_string().as_str())
}

/// Reads a file that the kernel makes in one piece, and so has ended at the first short read. That takes three system
/// calls, which is half of what `fs::read` makes.
pub fn read_record(path: impl AsRef<Path>) -> Option<String> {
    let (mut file, mut buffer) = (fs::File::open(path).ok()?, [0; 4096]);
    let length = file.read(&mut buffer).ok()?;
    let mut bytes = buffer[..length].to_vec();
    if length == buffer.len() {
        file.read_to_end(&mut bytes).ok()?;
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number on the line that begins with this key.
pub fn number_after(record: &str, key: &str) -> Option<u64> {
    record.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// A process's anonymous and shared memory that is in RAM.
pub fn resident_bytes(pid: Pid) -> Option<u64> {
    bytes_in(pid, "status", ["RssAnon:", "RssShmem:"])
}

/// The same, with each page divided among the processes that have it. It walks the page tables, and may hang as
/// [`env_var`] may.
pub fn proportional_bytes(pid: Pid) -> Option<u64> {
    bytes_in(pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"])
}

/// Adds up two sizes in a file about a process's memory.
fn bytes_in(pid: Pid, file: &str, [anonymous, shared]: [&str; 2]) -> Option<u64> {
    let read = |path: String| {
        let record = read_record(path)?;
        Some((number_after(&record, anonymous)? + number_after(&record, shared)?) << 10)
    };
    // A process whose first thread has exited shows its memory only through the others.
    read(format!("/proc/{pid}/{file}")).or_else(|| {
        let thread = numbers_in(&format!("/proc/{pid}/task")).find(|thread| *thread != pid)?;
        read(format!("/proc/{pid}/task/{thread}/{file}"))
    })
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let text = read_record(format!("/proc/{pid}/stat"))?;
    // The name may hold anything, spaces and brackets too.
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<&str> = rest.split_whitespace().collect();
    // The fields are numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3).copied();
    Some(Stat {
        pid,
        name: name.to_owned(),
        dead: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
        parent: field(4)?.parse().ok()?,
        group: field(5)?.parse().ok()?,
        session: field(6)?.parse().ok()?,
        started: field(22)?.parse().ok()?,
        ticks: (14..=17).filter_map(|number| field(number)?.parse::<u64>().ok()).sum(),
        in_flux: field(26) == Some("0"),
        wait_status: field(52).and_then(|status| status.parse().ok()),
    })
}

/// The process that had `pid` at the moment `born`, if it still lives.
pub fn still_alive(pid: Pid, born: u64) -> Option<Stat> {
    stat(pid).filter(|stat| stat.started <= born && !stat.dead)
}

pub fn real_uid(pid: Pid) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().next()?.parse().ok()
}

/// The value that a process was given for an environment variable. Reading it waits for its memory, which may be on a dead mount.
pub fn env_var(pid: Pid, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value =
        environment.split(|byte| *byte == 0).find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    String::from_utf8(value.to_vec()).ok()
}

/// The pid that the kernel gave out last in our namespace.
pub fn latest_pid() -> Option<Pid> {
    fs::read_to_string("/proc/sys/kernel/ns_last_pid").ok()?.trim().parse().ok()
}

/// Whether there are the descriptors to search `/proc` with. Without them, every process seems to have gone.
pub fn can_be_searched() -> bool {
    let is_short =
        |error: &std::io::Error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM));
    ![fs::File::open("/proc"), fs::File::open("/proc")].iter().any(|opened| opened.as_ref().is_err_and(is_short))
}

/// Every process that we can see.
pub fn all() -> Vec<Stat> {
    if is_ours() { numbers_in("/proc").filter_map(stat).collect() } else { Vec::new() }
}

/// The children of our own main thread.
pub fn own_children() -> Vec<Pid> {
    let own = own_pid();
    match fs::read_to_string(format!("/proc/self/task/{own}/children")) {
        Ok(list) => list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect(),
        // The kernel was built without that file.
        Err(_) => all().into_iter().filter(|stat| stat.parent == own).map(|stat| stat.pid).collect(),
    }
}

/// Returns `roots` and all their descendants among `processes`.
pub fn with_descendants(processes: &[Stat], roots: impl IntoIterator<Item = Pid>) -> Vec<Pid> {
    ChildrenByParent::new(processes).with_descendants(roots)
}

pub struct ChildrenByParent(BTreeMap<Pid, Vec<Pid>>);

impl ChildrenByParent {
    pub fn new(processes: &[Stat]) -> Self {
        let mut children: BTreeMap<Pid, Vec<Pid>> = BTreeMap::new();
        for stat in processes {
            children.entry(stat.parent).or_default().push(stat.pid);
        }
        Self(children)
    }

    pub fn with_descendants(&self, roots: impl IntoIterator<Item = Pid>) -> Vec<Pid> {
        let (mut found, mut left) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(pid) = left.pop() {
            if found.insert(pid) {
                left.extend(self.0.get(&pid).into_iter().flatten());
            }
        }
        Vec::from_iter(found)
    }
}

fn own_pid() -> Pid {
    rustix::process::getpid().as_raw_pid()
}

pub(super) fn numbers_in(dir: &str) -> impl Iterator<Item = i32> {
    fs::read_dir(dir).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
