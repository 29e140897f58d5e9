//! Checking that a config fits in the daemon's descriptors.

use crate::spec::{LogTo, ProcessSpec, Spec};
use crate::sys::descriptors;

/// The daemon needs about this many with no process at all.
const OWN: u64 = 32;

/// This is a warning and no error, since the processes may never all run at once.
pub fn descriptor_warning(spec: &Spec) -> Option<String> {
    let (limit, needed) = (descriptors::limit(), OWN + spec.processes.values().map(|it| needed_by(it)).sum::<u64>());
    (needed > limit.saturating_sub(descriptors::reserve(limit))).then(|| {
        format!(
            "this config needs about {} descriptors and the daemon may open only {limit} files, so some processes may \
             not start\nhelp: raise the hard limit, with LimitNOFILE= in the unit or `ulimit -n`",
            needed + descriptors::reserve(needed)
        )
    })
}

fn needed_by(process: &ProcessSpec) -> u64 {
    let for_output = match process.log.to {
        LogTo::Inherit | LogTo::None => 0,
        LogTo::Stdout => 2,
        LogTo::File | LogTo::Both => 3,
    };
    for_output + u64::from(process.speaks_sd_notify())
}
