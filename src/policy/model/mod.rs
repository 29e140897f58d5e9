//! The stored records, and the types that the rest of the policy shares.

mod counters;
mod event;
mod exit;
mod missed;
mod record;
mod rollout;
mod state;
mod time;

pub use counters::{Counter, Counters, RUN_LENGTH_BUCKETS, Usage};
pub use event::*;
pub use exit::{Exit, Outcome, Reason, Termination};
pub use missed::MissedSlots;
pub use record::*;
pub use rollout::*;
pub use state::{State, StateReason};
pub use time::{Anchor, Now, Time};
