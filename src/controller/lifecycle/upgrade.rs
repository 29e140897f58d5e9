//! The check before an upgrade, from both sides: the new binary must show that it can take over.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::refused_paths;
use crate::config::Loaded;
use crate::control::Failure;
use crate::controller::keeper::HelperOutput;
use crate::controller::launch::{Helpers, StartError, explain_spawn_error};
use crate::controller::setup::Setup;
use crate::keeper::handover::{self, Handover};
use crate::keeper::protocol::RunEnd;
use crate::spec::Exec;
use crate::store;

/// The new binary is run with this hidden command. It reads an [`UpgradeCheck`], and prints [`CONSENT`] if all is well.
pub const CHECK_COMMAND: &str = "check-upgrade";
const CONSENT: &str = "dacapo can take over";
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct UpgradeCheck {
    handover: String,
    setup: Setup,
}

/// Why this binary cannot take over.
#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error("cannot read the daemon's setup: {0}")]
    Setup(#[from] serde_json::Error),
    #[error("cannot read the hand-over record: {0}")]
    Handover(#[from] io::Error),
    /// The text is the report on the config.
    #[error("cannot load the config:\n\n{0}")]
    Config(String),
    /// Each line names a path, the cause and the cure.
    #[error("a process would fail at its next start, or lose its output:\n{}", .0.join("\n"))]
    Paths(Vec<String>),
    #[error("cannot start a thread to check the config's paths: {0}")]
    NoThread(io::Error),
    #[error(transparent)]
    State(#[from] store::LoadError),
}

/// Why the running daemon does not upgrade.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    NotAsked(#[from] StartError),
    #[error("{0}")]
    NotStarted(String),
    #[error("{0} did not answer")]
    Silent(String),
    #[error("{0} is not a dacapo that can take over")]
    NotDacapo(String),
    #[error("{binary} says: {objection}")]
    Objects { binary: String, objection: String },
    #[error(
        "{binary} does not take the arguments that the daemon was started with: {objection}\n\
         help: start the daemon again without those that it lacks"
    )]
    Arguments { binary: String, objection: String },
    #[error("{0}, and counts that are only in memory would be lost")]
    StoreTrouble(String),
    #[error("the daemon is shutting down")]
    ShuttingDown,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Failure::new(format!("cannot upgrade, so nothing has changed: {refusal}"))
    }
}

/// Checks, as the new binary, that the record, the config and the state can be read, and that none of the config's
/// paths would be refused. Returns what is to be printed.
pub fn check(request: &[u8]) -> Result<&'static str, CheckError> {
    let UpgradeCheck { handover, mut setup } = serde_json::from_slice(request)?;
    Handover::parse(handover.as_bytes())?;
    let mut specs = Vec::new();
    // The new binary goes on with the accepted config, and will need the files as they are at its next reload or start.
    for Loaded { spec, report, .. } in [setup.input.replay(), setup.input.read()] {
        specs.push(spec.ok_or_else(|| CheckError::Config(report.render(crate::config::ReportStyle::Plain)))?);
    }
    let refusals = refused_paths::find(&specs).map_err(CheckError::NoThread)?;
    if !refusals.is_empty() {
        return Err(CheckError::Paths(refusals));
    }
    if let Some(dir) = setup.state_dir {
        store::load(&dir, store::Verify::PagesRead)?;
    }
    Ok(CONSENT)
}

/// Has the running daemon ask the new binary whether it can take over.
pub(super) async fn ask_binary(helpers: &Helpers, binary: &str, setup: Setup) -> Result<(), Refusal> {
    let request = serde_json::to_vec(&UpgradeCheck { handover: Handover::SPECIMEN.to_owned(), setup });
    let request = request.map_err(|error| StartError::Io(error.into()))?;
    let argv = [binary, CHECK_COMMAND].into_iter().map(OsString::from);
    match helpers.run_installed(binary, argv, &Vec::new(), request, CHECK_TIMEOUT).await? {
        HelperOutput { end: RunEnd::Code(0), text, .. } if text.lines().any(|line| line == CONSENT) => {
            check_arguments(helpers, binary).await
        }
        HelperOutput { end: RunEnd::NotStarted(error), .. } => {
            let exec = Exec { command: vec![binary.into()], ..Exec::default() };
            Err(Refusal::NotStarted(explain_spawn_error(error, &exec)))
        }
        HelperOutput { timed_out: true, .. } => Err(Refusal::Silent(binary.to_owned())),
        HelperOutput { text, .. } if text.is_empty() => Err(Refusal::NotDacapo(binary.to_owned())),
        HelperOutput { text, .. } => Err(Refusal::Objects { binary: binary.to_owned(), objection: text }),
    }
}

/// An upgrade executes the daemon's own arguments again, and a binary that refused them would end the daemon.
///
/// Every release parses its arguments, and then reads the hand-over record before it does anything else. So with a
/// record that cannot be read it exits at once: with 2 if it refuses the arguments, and otherwise with 1.
async fn check_arguments(helpers: &Helpers, binary: &str) -> Result<(), Refusal> {
    let no_record = vec![(handover::VARIABLE, "none".to_owned())];
    match helpers.run_installed(binary, std::env::args_os(), &no_record, Vec::new(), CHECK_TIMEOUT).await? {
        HelperOutput { end: RunEnd::Code(0 | 1), .. } => Ok(()),
        HelperOutput { text, .. } => {
            let objection = text.lines().next().unwrap_or("it gave no answer").to_owned();
            Err(Refusal::Arguments { binary: binary.to_owned(), objection })
        }
    }
}
