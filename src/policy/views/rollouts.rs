//! The rollouts that `status` and `explain` show: those that are under way, and those that have halted.

use serde::{Deserialize, Serialize};

use crate::policy::model::{Halt, RolloutCause, RolloutId, RolloutStage, StepProgress};
use crate::policy::node::Core;
use crate::policy::process::Process;
use crate::spec::Name;
use crate::spec::duration::show;
use crate::spec::words::words;

/// A rollout names no more than this many of the processes that it is at.
const MOST_NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutStatus {
    pub id: RolloutId,
    pub cause: RolloutCause,
    pub state: RolloutState,
    /// The processes that it is at, or has halted at.
    pub processes: Vec<Name>,
    pub message: String,
}

words! {
    pub enum RolloutState { Running, RollingBack, Halted }
}

impl Core {
    pub fn rollout_statuses(&self) -> Vec<RolloutStatus> {
        self.node().rollouts.keys().filter_map(|id| self.rollout_status(*id)).collect()
    }

    fn rollout_status(&self, id: RolloutId) -> Option<RolloutStatus> {
        let (rollout, members) = (self.node().rollouts.get(&id)?, self.rollout_members(id)?);
        let begun = members.halted.iter().chain(members.under_way.values().flatten());
        let next = members.queued.values().take(1).flatten().filter(|_| members.under_way.is_empty());
        let processes: Vec<Name> = begun.chain(next).take(MOST_NAMED).cloned().collect();
        let progress = format!("{} of {} done, now at {}", members.done, members.all.len(), processes.join(", "));
        let halted = |Halt { process, obstacle, .. }: &Halt| format!("halted at {process}: {obstacle}");
        let (state, message) = match &rollout.stage {
            RolloutStage::UnderWay => (RolloutState::Running, progress),
            RolloutStage::AwaitsRollback(halt) => (RolloutState::RollingBack, halted(halt)),
            RolloutStage::RollingBack(_) => (RolloutState::RollingBack, format!("rolling back: {progress}")),
            RolloutStage::Halted(halt) => (RolloutState::Halted, halted(halt)),
            RolloutStage::RollbackFailed { cause, .. } => {
                (RolloutState::Halted, format!("its rollback has failed: {cause}"))
            }
            RolloutStage::Finished | RolloutStage::RolledBack(_) | RolloutStage::Interrupted => return None,
        };
        Some(RolloutStatus { id, cause: rollout.cause, state, processes, message })
    }

    /// A sentence on the process's part in a rollout, if it has one.
    pub(super) fn describe_rollout(&self, process: &Process) -> Option<String> {
        let part = process.record.rollout.as_ref()?;
        let RolloutStatus { id, cause, message, .. } = self.rollout_status(part.id)?;
        let own = match part.progress {
            StepProgress::Queued | StepProgress::Next { .. } => "It waits for its turn in".to_owned(),
            StepProgress::Begun { ready_since: Some(_), .. } => {
                format!("It must stay ready for {} in", show(process.spec.rollout.pause))
            }
            StepProgress::Begun { ready_since: None, .. } => "Its step is under way in".to_owned(),
            StepProgress::Done => "It has had its turn in".to_owned(),
            StepProgress::Halted(_) => "It has failed in".to_owned(),
        };
        Some(format!("{own} rollout {id} ({cause}): {message}"))
    }
}
