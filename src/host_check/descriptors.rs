//! Checking that a config fits in the daemon's descriptors.

use std::collections::BTreeSet;
use std::io;

use crate::safe_path::FileId;
use crate::spec::{LogTo, ProcessSpec, Spec};
use crate::sys::descriptors;

/// The daemon needs about this many with no process at all.
const OWN: u64 = 32;
/// A stream that is relayed takes both ends of its pipe, and the relay's own copy of the read end.
const FOR_RELAYED_STREAM: u64 = 3;

/// A config that does not fit gets a warning and no error, since the processes may never all run at once.
pub fn descriptor_warning(spec: &Spec) -> Option<String> {
    let (limit, needed) = (descriptors::limit(), needed_for(spec));
    (needed > limit.saturating_sub(descriptors::reserve(limit))).then(|| {
        format!(
            "this config needs about {} descriptors and the daemon may open only {limit} files, so some processes may \
             not start\nhelp: raise the hard limit, with LimitNOFILE= in the unit or `ulimit -n`",
            needed + descriptors::reserve(needed)
        )
    })
}

/// The number of descriptors that are left, outside the reserve, while all of a config's processes run.
pub fn spare_descriptors(spec: &Spec) -> u64 {
    let limit = descriptors::limit();
    limit.saturating_sub(descriptors::reserve(limit) + needed_for(spec))
}

fn needed_for(spec: &Spec) -> u64 {
    // Replicas share their sockets.
    let sockets: BTreeSet<_> = spec.processes.values().flat_map(|it| &it.exec.sockets).map(|it| &it.address).collect();
    let for_processes: u64 = spec.processes.values().map(|it| needed_by(it)).sum();
    OWN + for_processes + sockets.len() as u64
}

fn needed_by(process: &ProcessSpec) -> u64 {
    let for_output = match process.log.to {
        // Users are not looked up here, so any is taken to be unable to open the daemon's streams.
        LogTo::Inherit if process.exec.user.is_some() || process.exec.group.is_some() => {
            FOR_RELAYED_STREAM * own_streams()
        }
        LogTo::Inherit | LogTo::None => 0,
        LogTo::Stdout => 2,
        LogTo::Journal => 3,
        LogTo::File | LogTo::Both => 3 + u64::from(process.log.stderr_path.is_some()),
    };
    for_output + u64::from(process.speaks_sd_notify())
}

/// Where stdout and stderr are one file, one pipe stands in for both.
fn own_streams() -> u64 {
    if FileId::of(io::stdout()) == FileId::of(io::stderr()) { 1 } else { 2 }
}
