//! Why and when a controller exits.

use std::time::Duration;

use crate::policy::Time;

/// A daemon that has nothing left to run waits this long for its event hooks, its Leases and the removal of its network.
const LAST_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitReason {
    /// The daemon ends with this status.
    Shutdown(i32),
    Upgrade,
    KeeperLost,
}

/// An exit that has been decided on.
#[derive(Clone, Copy)]
pub struct PendingExit {
    reason: ExitReason,
    deadline: Time,
}

impl PendingExit {
    pub fn new(reason: ExitReason, now: Time) -> Self {
        let deadline = match reason {
            ExitReason::Shutdown(_) => now + LAST_WAIT,
            ExitReason::Upgrade | ExitReason::KeeperLost => now,
        };
        Self { reason, deadline }
    }

    /// Whether hooks, Leases and the network have been waited for long enough.
    pub fn is_overdue(self, now: Time) -> bool {
        now >= self.deadline
    }

    pub fn reason(self) -> ExitReason {
        self.reason
    }

    pub fn deadline(self) -> Time {
        self.deadline
    }
}
