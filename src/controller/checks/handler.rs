//! Trying a probe or a hook once. Each kind of handler is carried out from here.

use std::time::Duration;

use crate::controller::keeper::HelperOutput;
use crate::controller::launch::{Helpers, Purpose, RunInfo, StartError, explain_spawn_error};
use crate::keeper::protocol::RunEnd;
use crate::policy::Answer;
use crate::probe;
use crate::spec::duration::show;
use crate::spec::{Handler, Signal, Text};
use crate::sys::own::WaitStatus;

/// An answer keeps this much of a command's output.
const EXCERPT: usize = 500;

pub struct Attempt<'a> {
    pub run: &'a RunInfo,
    /// This is the kind of probe or hook, such as `liveness`.
    pub label: &'a str,
    pub handler: &'a Handler,
    pub purpose: Purpose,
    pub timeout: Duration,
}

impl Attempt<'_> {
    /// The error is for a fault of dacapo's own, which says nothing about the process.
    pub async fn make(self, helpers: &Helpers) -> Result<Answer, StartError> {
        let timeout = self.timeout;
        let work = async {
            match self.handler {
                Handler::Exec { exec } => self.execute(exec, helpers).await,
                Handler::Http { http, headers } => Ok(probe::http(http, headers).await),
                Handler::Tcp { tcp } => Ok(probe::tcp(tcp).await),
                Handler::Grpc { grpc, service } => Ok(probe::grpc(grpc, service).await),
                Handler::Sleep { sleep } => {
                    tokio::time::sleep(*sleep).await;
                    Ok(Ok(format!("slept for {}", show(*sleep))))
                }
            }
        };
        tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| Ok(Err(too_slow(timeout))))
    }

    /// A hook that could not be tried has failed, because it is not tried again.
    pub async fn make_hook(self, helpers: &Helpers) -> Answer {
        self.make(helpers).await.unwrap_or_else(|error| Err(error.to_string()))
    }

    async fn execute(self, command: &[Text], helpers: &Helpers) -> Result<Answer, StartError> {
        let exec = self.run.exec_for(command, &self.purpose);
        let HelperOutput { end, timed_out, text } =
            helpers.run_beside(self.run, self.label, &exec, self.purpose, self.timeout).await?;
        let how = match end {
            _ if timed_out => too_slow(self.timeout),
            RunEnd::Code(code) | RunEnd::OutOfMemory(WaitStatus::Code(code)) => format!("exit code {code}"),
            RunEnd::Signal(signal) | RunEnd::OutOfMemory(WaitStatus::Signal(signal)) => {
                format!("killed by {}", Signal(signal))
            }
            RunEnd::Fenced => "fenced".to_owned(),
            RunEnd::NotStarted(error) => explain_spawn_error(error, &exec),
        };
        let excerpt = text[..text.floor_char_boundary(EXCERPT)].lines().collect::<Vec<_>>().join(" / ");
        let said = if excerpt.is_empty() { how } else { format!("{how}: {excerpt}") };
        Ok(if end == RunEnd::Code(0) { Ok(said) } else { Err(said) })
    }
}

fn too_slow(timeout: Duration) -> String {
    format!("no answer within {}", show(timeout))
}
