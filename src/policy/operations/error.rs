//! Why a command or a rollout has not succeeded, in words for its client.

use std::fmt;

use crate::policy::model::{Command, Halt, Obstacle, RolloutId, RolloutRecord, RolloutStage, State, Superseded};
use crate::spec::Name;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum OperationError {
    ShuttingDown(Command),
    /// A scheduled job would run again at once if its stop were undone before it has ended.
    StillStopping(Name),
    Failed {
        command: Command,
        missed: Vec<(Name, Obstacle)>,
    },
    WillNotBecome {
        name: Name,
        state: Option<State>,
        obstacle: Obstacle,
    },
    /// The rollout has halted, or has been superseded or interrupted.
    Rollout(Box<RolloutRecord>),
    UnknownRollout(RolloutId),
}

impl OperationError {
    /// The process and the run whose output may say what went wrong.
    pub fn failed_run(&self) -> Option<(&Name, u64)> {
        match self {
            OperationError::Failed { missed, .. } => {
                missed.iter().find_map(|(name, obstacle)| Some((name, obstacle.crashed_run()?)))
            }
            OperationError::Rollout(rollout) => rollout.stage.halt().and_then(|halt| Some((&halt.process, halt.run?))),
            OperationError::ShuttingDown(_)
            | OperationError::StillStopping(_)
            | OperationError::WillNotBecome { .. }
            | OperationError::UnknownRollout(_) => None,
        }
    }
}

impl fmt::Display for OperationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            OperationError::ShuttingDown(command) => write!(f, "cannot {command}: the daemon is shutting down"),
            OperationError::StillStopping(name) => {
                write!(f, "cannot resume {name}: its job is still being stopped\nhelp: try again when it has ended")
            }
            OperationError::Failed { command, missed } => {
                let lines: Vec<String> =
                    missed.iter().map(|(name, obstacle)| cannot(*command, name, obstacle)).collect();
                f.write_str(&lines.join("\n"))
            }
            OperationError::WillNotBecome { name, state, obstacle } => {
                let goal = state.map_or_else(|| "ready".to_owned(), |state| state.to_string());
                write!(f, "{name} will not become {goal} by itself: {obstacle}")
            }
            OperationError::Rollout(rollout) => describe_rollout(rollout, f),
            OperationError::UnknownRollout(id) => {
                write!(f, "the daemon does not know how rollout {id} has ended\nhelp: see `dacapo status`")
            }
        }
    }
}

fn cannot(command: Command, name: &Name, obstacle: &Obstacle) -> String {
    format!("cannot {command} {name}: {obstacle}\nhelp: see `dacapo explain {name}`")
}

fn describe_rollout(rollout: &RolloutRecord, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if let Some(Halt { process, obstacle, run, .. }) = rollout.stage.halt() {
        let command = if *run == Some(1) { Command::Start } else { Command::Restart };
        writeln!(f, "{}", cannot(command, process, obstacle))?;
    }
    match (&rollout.stage, &rollout.superseded) {
        (RolloutStage::Halted(Halt { untouched, .. }), _) => {
            write!(f, "the rollout has halted, and left {untouched} as they were")
        }
        (RolloutStage::RollbackFailed { cause, .. }, _) => write!(f, "the rollback has failed too: {cause}"),
        (RolloutStage::Interrupted, _) => f.write_str("the rollout was cut short: the daemon has shut down or died"),
        (stage, Some(Superseded { process, by })) => {
            let rest = if stage.is_over() { "" } else { ", and goes on with the rest\nhelp: see `dacapo status`" };
            write!(f, "the rollout has been superseded for {process} by a later {by}{rest}")
        }
        (RolloutStage::RolledBack(_), None) => f.write_str(
            "the rollout has been rolled back: the last good config is in force, and the file on disk differs",
        ),
        (
            RolloutStage::UnderWay
            | RolloutStage::Finished
            | RolloutStage::AwaitsRollback(_)
            | RolloutStage::RollingBack(_),
            None,
        ) => Ok(()),
    }
}
