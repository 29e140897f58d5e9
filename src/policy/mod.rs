//! The policy core: every decision, and nothing else.
//!
//! Events and the time go in; effects and the next deadline come out. It reads no clock, draws no random number and
//! iterates in a fixed order, so the controller, `simulate` and the tests all get the same answers from it.
//!
//! Each folder imports only those before it: `model`, `process`, `node`, and then `operations` and `views`.

mod model;
mod node;
mod operations;
mod process;
mod views;

pub use model::*;
pub use node::{Core, HookEvent, HookQueues, LostKeeper, Mode, Pod, ReloadPlan, Resume};
pub use operations::{Attribution, Attributions, Given, Operation, OperationError, OperationId, Operations, Until};
pub use process::{Check, HowItEnded, Idle, LeaseIntent, Process, PullStep, WantedSocket, WantedSockets};
pub use views::failover;
pub use views::{Explanation, Outdated, RolloutState, RolloutStatus, ScheduleStatus, Status, node_pods, simulate};
