//! Reading `DACAPO_RUN_ID` from orphans' environments.
//!
//! That read waits for the orphan's memory, which may be on a dead mount, so a short-lived child does it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, PipeReader, Read, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::fork::fork;
use super::protocol::RUN_ID_VARIABLE;
use crate::sys::Pid;
use crate::sys::process::{own, procfs, signal};

/// Each orphan gets this long, once in its life.
const PATIENCE: Duration = Duration::from_secs(1);

/// An orphan that could not be read in time is known to have `None`.
#[derive(Default)]
pub struct Tags(RefCell<BTreeMap<Pid, Option<String>>>);

impl Tags {
    pub fn get(&self, pid: Pid) -> Option<String> {
        self.0.borrow().get(&pid).cloned().flatten()
    }

    pub fn forget(&mut self, pid: Pid) {
        self.0.get_mut().remove(&pid);
    }

    /// Reads the tag of each orphan that is not known yet.
    pub fn learn(&self, pids: &[Pid]) {
        let mut known = self.0.borrow_mut();
        let unknown: Vec<Pid> = pids.iter().copied().filter(|pid| !known.contains_key(pid)).collect();
        let mut left = &unknown[..];
        while !left.is_empty() {
            // With no pid to spare, the risk of a hang is better than that of a second copy.
            let tags = read_in_child(left).unwrap_or_else(|_| left.iter().map(|pid| read(*pid)).collect());
            let (answered, rest) = left.split_at(tags.len().min(left.len()));
            known.extend(answered.iter().zip(tags).filter(|(_, tag)| tag.is_some()).map(|(pid, tag)| (*pid, tag)));
            known.extend(rest.first().map(|hung| (*hung, None)));
            left = rest.get(1..).unwrap_or_default();
        }
    }
}

fn read(pid: Pid) -> Option<String> {
    procfs::env_var(pid, RUN_ID_VARIABLE)
}

/// Returns the tags in order, as far as the first that hangs.
fn read_in_child(pids: &[Pid]) -> io::Result<Vec<Option<String>>> {
    let (reader, mut writer) = io::pipe()?;
    let Some(child) = fork()? else {
        for pid in pids {
            // A variable cannot hold a NUL.
            let _ = writer.write_all(format!("{}\0", read(*pid).unwrap_or_default()).as_bytes());
        }
        signal_hook::low_level::exit(0)
    };
    // The pipe ends only once our own copy of this end is closed too.
    drop(writer);
    let (bytes, has_ended) = read_until_silence(reader);
    if has_ended {
        own::await_exit(child);
    } else {
        signal::kill(child, libc::SIGKILL);
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.split_terminator('\0').map(|tag| (!tag.is_empty()).then(|| tag.to_owned())).collect())
}

/// Returns what was read, and whether the pipe came to its end.
fn read_until_silence(mut reader: PipeReader) -> (Vec<u8>, bool) {
    let (mut bytes, mut buffer, patience) = (Vec::new(), [0; 4096], Timespec::try_from(PATIENCE).ok());
    while poll(&mut [PollFd::new(&reader, PollFlags::IN)], patience.as_ref()) != Ok(0) {
        match reader.read(&mut buffer) {
            Ok(0) | Err(_) => return (bytes, true),
            Ok(length) => bytes.extend(&buffer[..length]),
        }
    }
    (bytes, false)
}
