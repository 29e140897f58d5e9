//! Trying a probe or a hook once.

use std::sync::Arc;
use std::time::Duration;

use super::errand::{self, Errand};
use super::program::{Lookups, explain_failure};
use super::thread::off_thread;
use super::{Controller, Daemon};
use crate::keeper::protocol::{Fate, RunId};
use crate::policy::Answer;
use crate::probe;
use crate::spec::duration::show;
use crate::spec::{Check, Exec, Name, ProcessSpec, Signal};
use crate::sys::describe;
use crate::sys::own::Status;
use crate::sys::spawn::Program;

/// How much of a command's output is kept in its answer.
const EXCERPT: usize = 500;

pub struct Attempt<'a> {
    pub name: &'a Name,
    pub spec: &'a Arc<ProcessSpec>,
    pub check: &'a Check,
    pub timeout: Duration,
    /// For a command.
    pub id: RunId,
    /// Set for an event hook, which stands outside any run.
    pub event: Option<Vec<u8>>,
}

impl Daemon {
    /// The error is for a fault of dacapo's own, which says nothing about the process.
    pub(super) async fn attempt(&self, attempt: Attempt<'_>) -> Result<Answer, String> {
        let limit = attempt.timeout;
        let too_slow = || Err(format!("no answer within {}", show(limit)));
        let work = async {
            match attempt.check {
                Check::Exec { exec } => self.execute(exec, &attempt).await,
                Check::Http { http, headers } => Ok(probe::http(http, headers).await),
                Check::Tcp { tcp } => Ok(probe::tcp(tcp).await),
                Check::Grpc { grpc, service } => Ok(probe::grpc(grpc, service).await),
                Check::Sleep { sleep } => {
                    tokio::time::sleep(*sleep).await;
                    Ok(Ok(format!("slept for {}", show(*sleep))))
                }
            }
        };
        tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Ok(too_slow()))
    }

    async fn execute(&self, command: &[String], attempt: &Attempt<'_>) -> Result<Answer, String> {
        let mut exec = Exec { command: command.to_vec(), ..attempt.spec.exec.clone() };
        if attempt.event.is_some() && exec.container.take().is_some() {
            // The container is gone by now, and its user and directory mean nothing on the host.
            (exec.user, exec.group, exec.dir, exec.inherit_env) = (None, None, None, true);
        }
        let (program, pid_file) = match exec.container {
            Some(_) => {
                self.with(|it| it.shim(attempt.name, &attempt.id, command)).map(|(shim, file)| (shim, Some(file)))?
            }
            None => {
                let for_thread = exec.clone();
                let lookups = match Lookups::are_needed(&exec) {
                    true => off_thread(move || Lookups::make(&for_thread)).await?,
                    false => Lookups::default(),
                };
                (self.with(|controller| controller.companion(&exec, &lookups, attempt))?, None)
            }
        };
        let stdin = attempt.event.clone().unwrap_or_default();
        let errand = Errand { program, pid_file, id: attempt.id.clone(), stdin, timeout: attempt.timeout };
        let errand::Answer { fate, timed_out, output } =
            self.run_errand(errand).await.map_err(|error| describe(&error))?;
        let how = match fate {
            _ if timed_out => format!("no answer within {}", show(attempt.timeout)),
            Fate::Code(code) | Fate::OutOfMemory(Status::Code(code)) => format!("exit code {code}"),
            Fate::Signal(signal) | Fate::OutOfMemory(Status::Signal(signal)) => format!("killed by {}", Signal(signal)),
            Fate::Fenced => "fenced".to_owned(),
            Fate::NotStarted(failure) => explain_failure(failure, &exec),
        };
        let excerpt = output[..output.floor_char_boundary(EXCERPT)].lines().collect::<Vec<_>>().join(" / ");
        let said = if excerpt.is_empty() { how } else { format!("{how}: {excerpt}") };
        Ok(if fate == Fate::Code(0) { Ok(said) } else { Err(said) })
    }
}

impl Controller {
    /// A command that runs beside a process, as its user, in its directory and with its variables.
    fn companion(&mut self, exec: &Exec, lookups: &Lookups, attempt: &Attempt<'_>) -> Result<Program, String> {
        let Attempt { name, spec, id, event, .. } = attempt;
        let process = self.core.process(name).ok_or("it has left the config")?;
        let mut fixed = self.identity(name, process.record.runs, process.last_outcome(), id);
        fixed.extend(process.run().and_then(|run| run.birth).map(|birth| ("DACAPO_PID", birth.pid.to_string())));
        let mut defaults = Vec::new();
        if event.is_none() {
            defaults.extend(self.scratch.as_ref().map(|scratch| ("TMPDIR", scratch.path(name))));
            fixed.extend(self.pod_dir(spec)?.map(|dir| ("DACAPO_POD_DIR", dir.to_string_lossy().into_owned())));
        }
        let program = self.heritage.program(exec, lookups, &defaults, &fixed)?;
        Ok(Program { cgroup: self.cgroup_of("e", &id.slot), ..program })
    }
}
