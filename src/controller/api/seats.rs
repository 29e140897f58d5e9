//! How many clients of the control socket may stay for as long as they like.

use std::os::fd::AsFd;
use std::rc::Rc;

use crate::control::Failure;
use crate::sys::descriptors;

/// Each kind of client gets one descriptor in this many.
const WATCHERS_SHARE: u64 = 4;
const COMMANDS_SHARE: u64 = 16;
/// A `stop` has to be able to wait for its result when only the reserve is left.
const COMMANDS_IN_RESERVE: u64 = 3;

#[derive(Default)]
pub struct Seats {
    watchers: Rc<()>,
    commands: Rc<()>,
}

/// A seat is freed when it is dropped.
pub struct Seat {
    _counted: Rc<()>,
}

impl Seats {
    pub fn for_watcher(&self, connection: impl AsFd) -> Option<Seat> {
        descriptors::check_outside_reserve(connection).ok()?;
        take(&self.watchers, descriptors::limit() / WATCHERS_SHARE)
    }

    /// An earlier controller's client is connected already, so it is counted even if there is no room.
    pub fn for_inherited_watcher(&self) -> Seat {
        Seat { _counted: self.watchers.clone() }
    }

    pub fn for_command(&self, connection: impl AsFd) -> Option<Seat> {
        let has_room = descriptors::check_outside_reserve(connection).is_ok();
        take(&self.commands, if has_room { descriptors::limit() / COMMANDS_SHARE } else { COMMANDS_IN_RESERVE })
    }
}

fn take(seats: &Rc<()>, most: u64) -> Option<Seat> {
    (Rc::strong_count(seats) as u64 <= most).then(|| Seat { _counted: seats.clone() })
}

/// `consequence` says what has become of the client's request.
pub fn no_room(consequence: &str) -> Failure {
    Failure::new(format!(
        "the daemon has too many clients for its limit of {} descriptors, so {consequence}\n\
         help: end some that wait, such as `dacapo events -f`, or raise the daemon's limit (LimitNOFILE)",
        descriptors::limit()
    ))
}
