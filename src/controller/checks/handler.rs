//! Trying a probe or a hook once. Each kind of handler is carried out from here.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::stopwatch::Stopwatch;
use crate::container::{LimitsMet, RuntimeMessage};
use crate::controller::keeper::HelperOutput;
use crate::controller::launch::{Helpers, Purpose, RunInfo, StartError, explain_spawn_error, privileged};
use crate::keeper::protocol::RunEnd;
use crate::policy::Answer;
use crate::policy::ProbeResult::{self, Failed, Inconclusive, Passed};
use crate::probe::{self, Host};
use crate::spec::duration::show;
use crate::spec::{Exec, Handler, Signal, Text};
use crate::sys::cgroup::{self, limit_watch::LimitWatch};
use crate::sys::process::own::WaitStatus;
use crate::sys::spawn::{SpawnError, SpawnStep};

/// A server may give up on a client that stalls for this long, so a failure then proves nothing.
const LONGEST_STALL: Duration = Duration::from_secs(1);
const HELD_UP: &str = "dacapo was suspended or late while it waited for the answer";
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// An answer keeps this much of a command's output.
const EXCERPT: usize = 500;

pub struct Attempt<'a> {
    pub run: &'a RunInfo,
    /// The kind of probe or hook, such as `liveness`.
    pub label: &'a str,
    pub handler: &'a Handler,
    pub purpose: Purpose,
    pub timeout: Duration,
    pub is_privileged: bool,
    /// For a run on the private network, this stands in for loopback.
    pub pod_address: Option<Ipv4Addr>,
}

/// The limits of the container that a command is to run in. The runtime's own process there is held to them too.
struct ContainerLimits {
    pids: Option<LimitWatch>,
    memory: Option<LimitWatch>,
}

impl Attempt<'_> {
    pub async fn make(self, helpers: &Helpers) -> ProbeResult {
        match self.try_as(self.label, helpers).await {
            Ok(result) => result,
            Err(error @ StartError::UnknownHost(_)) => Failed(error.to_string()),
            Err(error) => Inconclusive(error.to_string()),
        }
    }

    /// Runs an event hook or `reload.command`. One that could not be tried has failed, and is not tried again.
    pub async fn make_hook(self, helpers: &Helpers) -> Answer {
        match self.make(helpers).await {
            Passed(said) => Ok(said),
            Failed(cause) | Inconclusive(cause) => Err(cause),
        }
    }

    /// Runs a lifecycle hook, which is put off for as long as dacapo is in trouble.
    pub async fn make_hook_patiently(self, helpers: &Helpers, warn: impl Fn(String)) -> Answer {
        let (mut label, mut refusals, mut pause) = (self.label.to_owned(), 0, FIRST_RETRY);
        loop {
            match self.try_as(&label, helpers).await {
                Ok(Passed(said)) => return Ok(said),
                Ok(Failed(cause)) => return Err(cause),
                Ok(Inconclusive(cause)) => {
                    // The keeper gives the same answer for the same slot and run, even if it started nothing.
                    refusals += 1;
                    label = format!("{}-{refusals}", self.label);
                    warn(cause);
                }
                Err(error @ (StartError::NoAnswer(..) | StartError::Io(_))) => warn(error.to_string()),
                Err(error) => return Err(error.to_string()),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }

    /// The error is from what has to be done beforehand, which the timeout does not cover.
    async fn try_as(&self, label: &str, helpers: &Helpers) -> Result<ProbeResult, StartError> {
        Ok(match self.handler {
            Handler::Exec { exec } => self.execute(label, exec, helpers).await?,
            #[cfg(not(run_only))]
            Handler::Http { http, headers } => {
                let http = &self.on_pod(http);
                self.in_time(probe::http(http, headers, &self.resolve(Host::of_url(http), helpers).await?)).await
            }
            Handler::Tcp { tcp } => {
                let tcp = &self.on_pod(tcp);
                self.in_time(probe::tcp(tcp, &self.resolve(Host::of_address(tcp), helpers).await?)).await
            }
            #[cfg(run_only)]
            Handler::Http { .. } | Handler::Grpc { .. } => Inconclusive("the run-only build has no client".to_owned()),
            #[cfg(not(run_only))]
            Handler::Grpc { grpc, service } => {
                let grpc = &self.on_pod(grpc);
                self.in_time(probe::grpc(grpc, service, &self.resolve(Host::of_address(grpc), helpers).await?)).await
            }
            Handler::Sleep { sleep } => {
                tokio::time::sleep(self.timeout.min(*sleep)).await;
                if *sleep > self.timeout {
                    Failed(too_slow(self.timeout))
                } else {
                    Passed(format!("slept for {}", show(*sleep)))
                }
            }
        })
    }

    /// The kubelet has the pod's address in the `Host` header too, and some servers allow no other.
    fn on_pod(&self, target: &str) -> String {
        let host_at = target.find("://").map_or(0, |at| at + "://".len());
        match self.pod_address.zip(target[host_at..].strip_prefix("127.0.0.1:")) {
            Some((address, rest)) => format!("{}{address}:{rest}", &target[..host_at]),
            None => target.to_owned(),
        }
    }

    async fn resolve(&self, host: Host, helpers: &Helpers) -> Result<Vec<SocketAddr>, StartError> {
        let addresses = match host {
            Host::Addresses(addresses) => addresses,
            Host::Name(name) => helpers.resolve(name).await?,
        };
        let is_own = addresses.iter().any(|address| address.ip().is_loopback() || address.ip().is_unspecified());
        Ok(self.pod_address.filter(|_| is_own).map_or(addresses, |address| vec![(address, 0).into()]))
    }

    async fn in_time(&self, request: impl Future<Output = ProbeResult>) -> ProbeResult {
        let mut stopwatch = Stopwatch::default();
        let result = stopwatch.timeout(self.timeout, request).await.unwrap_or_else(|| Failed(too_slow(self.timeout)));
        if matches!(result, Failed(_)) && stopwatch.lost > LONGEST_STALL {
            Inconclusive(HELD_UP.to_owned())
        } else {
            result
        }
    }

    async fn execute(&self, label: &str, command: &[Text], helpers: &Helpers) -> Result<ProbeResult, StartError> {
        let exec = self.run.exec_for(command, &self.purpose);
        let exec = if self.is_privileged { privileged(exec) } else { exec };
        let limits = ContainerLimits::watch(self.run, &exec);
        let HelperOutput { end, timed_out, is_late, text } =
            helpers.run_beside(self.run, label, &exec, self.purpose.clone(), self.timeout).await?;
        // A hook that has run is never run again, so its end stands.
        if is_late && matches!(self.purpose, Purpose::Probe) {
            return Ok(Inconclusive(HELD_UP.to_owned()));
        }
        let how = match end {
            RunEnd::Signal(_) if timed_out => too_slow(self.timeout),
            RunEnd::Code(code) | RunEnd::OutOfMemory(WaitStatus::Code(code)) => format!("exit code {code}"),
            RunEnd::Signal(signal) | RunEnd::OutOfMemory(WaitStatus::Signal(signal)) => {
                format!("killed by {}", Signal(signal))
            }
            RunEnd::Fenced => "fenced".to_owned(),
            RunEnd::NotStarted(error) => explain_spawn_error(error, &exec),
        };
        let said = if text.is_empty() {
            how
        } else if !self.run.has_secrets && !command.iter().any(Text::has_secret) {
            format!("{how}: {}", text[..text.floor_char_boundary(EXCERPT)].lines().collect::<Vec<_>>().join(" / "))
        } else if matches!(end, RunEnd::NotStarted(_)) {
            RuntimeMessage(&text).summary()
        } else {
            format!("{how} (the output is hidden, since it may have a Secret)")
        };
        Ok(match end {
            RunEnd::Code(0) => Passed(said),
            RunEnd::NotStarted(error) if self.is_own_trouble(error, &exec, &text, &limits) => Inconclusive(said),
            RunEnd::Code(_) | RunEnd::Signal(_) | RunEnd::OutOfMemory(_) | RunEnd::Fenced | RunEnd::NotStarted(_) => {
                Failed(said)
            }
        })
    }

    /// A missing program or directory is the workload's own affair, and so is a limit of its own. `output` has what a
    /// container runtime has said.
    fn is_own_trouble(&self, error: SpawnError, exec: &Exec, output: &str, limits: &ContainerLimits) -> bool {
        let SpawnError { step, errno } = error;
        let limits_processes = || exec.rlimits.keys().any(|resource| resource.to_string() == "nproc");
        match step {
            SpawnStep::Fork | SpawnStep::Cgroup | SpawnStep::Session | SpawnStep::Stdio => true,
            // `execve` gives this error only to a user who is over `RLIMIT_NPROC`.
            SpawnStep::Exec if errno == libc::EAGAIN && exec.container.is_none() && limits_processes() => false,
            // For a container, these steps start the shim and not the command.
            SpawnStep::Rlimit | SpawnStep::Nice | SpawnStep::Credentials | SpawnStep::Dir | SpawnStep::Exec => {
                exec.container.is_some() || probe::is_shortage(errno)
            }
            // A runtime that has ended without a word may have started the command, and a hook must not run twice.
            SpawnStep::Runtime if output.is_empty() => matches!(self.purpose, Purpose::Probe),
            SpawnStep::Runtime => !RuntimeMessage(output).blames_container(limits.met()),
        }
    }
}

impl ContainerLimits {
    fn watch(run: &RunInfo, exec: &Exec) -> Self {
        let cgroup = |controller| cgroup::of_process(run.pid.filter(|_| exec.container.is_some())?, controller);
        Self {
            pids: exec.resources.pids.and_then(|_| cgroup("pids")).map(LimitWatch::of_pids),
            memory: exec.resources.memory.and_then(|_| cgroup("memory")).map(LimitWatch::of_memory),
        }
    }

    fn met(&self) -> LimitsMet {
        LimitsMet {
            pids: self.pids.as_ref().is_some_and(|watch| watch.has_fired() && !watch.is_short_of_pids_above()),
            memory: self.memory.as_ref().is_some_and(LimitWatch::has_fired),
        }
    }
}

fn too_slow(timeout: Duration) -> String {
    format!("no answer within {}", show(timeout))
}
