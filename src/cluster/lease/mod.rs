//! Leases: reading and writing them, telling when one has lapsed, and competing for a singleton's.

mod candidate;
mod object;
mod requests;
mod timer;
mod watch;

pub use candidate::{LeaseCandidate, LeaseStep};
pub use object::Lease;
pub use requests::LeaseApi;
pub(super) use requests::{read, write};
pub use watch::LeaseWatch;
