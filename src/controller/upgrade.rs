//! Upgrading: the new binary must show that it can take over before anything is changed.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::errand::{Answer, Errand, new_id};
use super::program::{Lookups, explain_failure};
use super::setup::Setup;
use super::{Daemon, Departure};
use crate::config::{Loaded, Scrutiny};
use crate::control::Failure;
use crate::keeper::handover::{self, Handover};
use crate::keeper::protocol::Fate;
use crate::spec::Exec;
use crate::sys::describe;

/// The hidden command that the new binary is run with. It reads a [`Dossier`], and prints [`CONSENT`] if all is well.
pub const CHECK_COMMAND: &str = "check-upgrade";
const CONSENT: &str = "dacapo can take over";
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Dossier {
    handover: String,
    setup: Setup,
}

/// The new binary's side: can it read the record, the config and the state?
pub fn check(dossier: &[u8]) -> Result<&'static str, String> {
    let Dossier { handover, mut setup } =
        serde_json::from_slice(dossier).map_err(|error| format!("cannot read the daemon's setup: {error}"))?;
    Handover::parse(handover.as_bytes()).map_err(|error| format!("cannot read the hand-over record: {error}"))?;
    // It goes on with the accepted config, and will need the files as they are now at its next reload or start.
    for Loaded { spec, report, .. } in [setup.input.replay(), setup.input.read(Scrutiny::Text)] {
        spec.ok_or_else(|| format!("cannot load the config:\n\n{}", report.render(false)))?;
    }
    setup.state_dir.map(|dir| crate::store::load(&dir, false)).transpose()?;
    Ok(CONSENT)
}

impl Daemon {
    /// An upgrade executes the daemon's own arguments again, and a binary that refused them would end the daemon.
    ///
    /// Every release parses its arguments, and then reads the hand-over record before it does anything else. So with a
    /// record that cannot be read it exits at once: with 2 if it refuses the arguments, and otherwise with 1.
    async fn check_arguments(&self, exec: &Exec) -> Result<(), String> {
        let no_record = [(handover::VARIABLE, "none".to_owned())];
        let mut program = self.with(|it| it.heritage.program(exec, &Lookups::default(), &[], &no_record))?;
        program.argv = std::env::args_os().filter_map(|word| CString::new(word.into_vec()).ok()).collect();
        let errand =
            Errand { id: new_id("/upgrade"), program, stdin: Vec::new(), timeout: CHECK_TIMEOUT, pid_file: None };
        match self.run_errand(errand).await.map_err(|error| describe(&error))? {
            Answer { fate: Fate::Code(0 | 1), .. } => Ok(()),
            Answer { output, .. } => Err(format!(
                "{} does not take the arguments that the daemon was started with: {}\n\
                 help: start the daemon again without those that it lacks",
                exec.command[0],
                output.lines().next().unwrap_or("it gave no answer")
            )),
        }
    }

    pub(super) async fn upgrade(&self) -> Result<(), Failure> {
        let _one_at_a_time = self.changing.lock().await;
        let refuse = |cause: &str| Failure::new(format!("cannot upgrade, so nothing has changed: {cause}"));
        let (errand, exec) = self
            .with(|controller| {
                let command = vec![controller.facts.installed.to_string_lossy().into_owned(), CHECK_COMMAND.to_owned()];
                let exec = Exec { command, inherit_env: true, ..Exec::default() };
                let dossier = Dossier { handover: Handover::SPECIMEN.to_owned(), setup: controller.setup.clone() };
                let errand = Errand {
                    id: new_id("/upgrade"),
                    program: controller.heritage.program(&exec, &Lookups::default(), &[], &[])?,
                    stdin: serde_json::to_vec(&dossier).map_err(|error| error.to_string())?,
                    timeout: CHECK_TIMEOUT,
                    pid_file: None,
                };
                Ok((errand, exec))
            })
            .map_err(|cause: String| refuse(&cause))?;

        let binary = &exec.command[0];
        match self.run_errand(errand).await.map_err(|error| refuse(&describe(&error)))? {
            Answer { fate: Fate::Code(0), output, .. } if output.lines().any(|line| line == CONSENT) => {}
            Answer { fate: Fate::NotStarted(failure), .. } => return Err(refuse(&explain_failure(failure, &exec))),
            Answer { timed_out: true, .. } => return Err(refuse(&format!("{binary} did not answer"))),
            Answer { output, .. } if output.is_empty() => {
                return Err(refuse(&format!("{binary} is not a dacapo that can take over")));
            }
            Answer { output, .. } => return Err(refuse(&format!("{binary} says: {output}"))),
        }

        self.check_arguments(&exec).await.map_err(|cause| refuse(&cause))?;

        self.stored().await;
        self.with(|controller| {
            if let Some(trouble) = controller.store_trouble() {
                return Err(refuse(&format!("{trouble}, and counts that are only in memory would be lost")));
            }
            if controller.core.node().shutdown.is_some() {
                return Err(refuse("the daemon is shutting down"));
            }
            tracing::info!("Upgrading to {binary}");
            // From now on, clients wait in the socket's queue for the new controller.
            controller.control_task.take().inspect(|task| task.abort());
            controller.departure = Some(Departure::Upgrade);
            Ok(())
        })
    }
}
