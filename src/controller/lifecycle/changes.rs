//! Reloads and upgrades. Each is checked away from the event loop, and only one is under way at a time.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::upgrade;
use crate::config::{Input, Loaded, ReportStyle};
use crate::control::Failure;
use crate::controller::calls::{Call, Caller, Configured, NewConfig, Query};
use crate::controller::http_socket::bind_http;
use crate::controller::keeper::KeeperClient;
use crate::controller::launch::Helpers;
use crate::controller::sender::EventSender;
use crate::controller::sockets::{Reservation, Trial};
use crate::controller::state_dir::Published;
use crate::controller::thread::{JobQueue, NotDone};
use crate::host_check::{self, CheckLevel, Checked};
use crate::keeper::protocol::Request;
use crate::policy::{Event, ReloadMode, ReloadPlan};
use crate::spec::{Name, Spec};
use crate::sys::process::memory;

/// Reading the config may hang on a mount, a directory server or a name server.
const READ_PATIENCE: Duration = Duration::from_secs(20);
/// A reload goes ahead without the warnings about workloads' paths if they take longer than this.
const PATHS_PATIENCE: Duration = Duration::from_secs(5);
/// Files that take longer than this to write are left to be written in the background.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Lifecycle {
    caller: Caller,
    keeper: KeeperClient,
    events: EventSender,
    helpers: Helpers,
    /// An upgrade executes this path.
    installed: PathBuf,
    one_at_a_time: Rc<Mutex<()>>,
    reading: JobQueue,
    /// Looking at workloads' paths has a queue of its own, so that a dead mount there holds up no reload.
    checking_paths: JobQueue,
    publishing: JobQueue,
}

/// A config that has loaded, with what `check` would warn of.
struct Read {
    spec: Spec,
    input: Input,
    warnings: String,
}

impl Lifecycle {
    pub fn new(
        caller: Caller,
        keeper: KeeperClient,
        events: EventSender,
        helpers: Helpers,
        installed: PathBuf,
    ) -> Self {
        Self {
            caller,
            keeper,
            events,
            helpers,
            installed,
            one_at_a_time: Rc::default(),
            reading: JobQueue::default(),
            checking_paths: JobQueue::default(),
            publishing: JobQueue::default(),
        }
    }

    /// Returns what a reload would do, and any warnings.
    pub async fn dry_run(&self) -> Result<(ReloadPlan, String), Failure> {
        let _turn = self.one_at_a_time.lock().await;
        let read = self.read().await;
        memory::trim();
        let Read { spec, warnings, .. } = read?;
        self.reserve_sockets(&spec, Trial::DryRun).await?;
        Ok((self.caller.query(|reply| Query::ReloadPlan(Box::new(spec), reply)).await, warnings))
    }

    /// Reads the config again, and takes it on only if all of it is good. Returns what that did, and any warnings.
    pub async fn reload(&self, mode: ReloadMode, by: Option<Name>) -> Result<(Configured, String), Failure> {
        let _turn = self.one_at_a_time.lock().await;
        self.reload_in_turn(mode, by, self.read()).await
    }

    /// The keeper keeps the signal until now, so one that comes during an upgrade goes to the next controller.
    pub async fn reload_for_hangup(&self) {
        let _turn = self.one_at_a_time.lock().await;
        self.keeper.send(Request::SignalHandled(libc::SIGHUP));
        let read_unless_rolled_back = async {
            let (read, setup) = (self.read().await?, self.caller.query(Query::Setup).await);
            // logrotate sends this signal too, and must not bring back a config that has failed.
            if setup.reloads.rolled_back.is_some_and(|it| it.rejected.has_same_text(&read.input)) {
                return Err(Failure::new(
                    "cannot reload on SIGHUP: the config on disk is the one that was rolled back\n\
                     help: mend it, or put it in force with `dacapo reload`",
                ));
            }
            Ok(read)
        };
        // The reload logs its own result.
        if let Ok((_, warnings)) = self.reload_in_turn(ReloadMode::Hangup, None, read_unless_rolled_back).await
            && !warnings.is_empty()
        {
            tracing::warn!("{}", warnings.trim_end());
        }
    }

    /// Puts the last good config back in force, unless a later reload has come first.
    pub async fn roll_back(self) {
        let _turn = self.one_at_a_time.lock().await;
        if !self.caller.query(Query::AwaitsRollback).await {
            return;
        }
        if let Err(failure) = self.reload_in_turn(ReloadMode::Rollback, None, self.replay_last_good()).await {
            self.events.send(Event::RollbackFailed(failure.to_string()));
        }
    }

    async fn reload_in_turn(
        &self,
        mode: ReloadMode,
        by: Option<Name>,
        read: impl Future<Output = Result<Read, Failure>>,
    ) -> Result<(Configured, String), Failure> {
        self.keeper.send(Request::Reloading);
        let mut result = async { self.apply(read.await?, mode, by).await }.await;
        self.keeper.send(Request::Ready);
        match &mut result {
            Ok((Configured { plan: ReloadPlan { start, stop, restart, update, .. }, .. }, warnings)) => {
                let [start, stop, restart, update] = [start, stop, restart, update].map(|names| names.len());
                tracing::info!(start, stop, restart, update, "Reloaded");
                let network = self.caller.query(Query::Network).await;
                network.settle().await;
                warnings.extend(network.troubles().iter().map(|trouble| format!("warning: {trouble}\n")));
                for warning in self.publish(self.caller.query(Query::Published).await).await {
                    tracing::warn!("{warning}");
                    *warnings += &format!("warning: {warning}\n");
                }
            }
            Err(failure) => {
                tracing::error!("{failure}");
                self.caller.send(Call::ReloadRefused);
            }
        }
        self.events.committed().await;
        memory::trim();
        result
    }

    async fn read(&self) -> Result<Read, Failure> {
        let mut input = self.caller.query(Query::Setup).await.input;
        let read = move || {
            let Checked { spec, report, .. } = host_check::read(&mut input, CheckLevel::Reload);
            (spec, report.render(ReportStyle::Plain), input)
        };
        let (spec, problems, input) = self.reading.run(READ_PATIENCE, read).await.map_err(cannot("read the config"))?;
        let refuse = || Failure::usage(format!("cannot reload, so nothing has changed:\n\n{}", problems.trim_end()));
        let spec = spec.ok_or_else(refuse)?;
        let network = self.caller.query(Query::Network).await;
        network
            .check_reload(&spec)
            .map_err(|cause| Failure::new(format!("cannot reload, so nothing has changed: {cause}")))?;

        let for_check = input.clone();
        let check = move || host_check::report_for_reload(&for_check).render(ReportStyle::Plain);
        let mut warnings = self.checking_paths.run(PATHS_PATIENCE, check).await.unwrap_or_else(|cause| {
            format!("{problems}warning: cannot look at the paths that the config names: {cause}\n")
        });
        if let Some(warning) = host_check::descriptor_warning(&spec) {
            warnings += &format!("warning: {warning}\n");
        }
        if spec.daemon.cgroups != self.caller.query(Query::Spec).await.daemon.cgroups {
            warnings += "warning: daemon.cgroups takes effect when the daemon next starts\n";
        }
        Ok(Read { spec, input, warnings })
    }

    async fn replay_last_good(&self) -> Result<Read, Failure> {
        let input = self.caller.query(Query::Setup).await.reloads.last_good;
        let input = input.ok_or_else(|| Failure::new("the daemon has no earlier config"))?;
        let replay = move || {
            let Loaded { spec, report } = input.replay();
            let spec = spec.ok_or_else(|| Failure::new(report.render(ReportStyle::Plain)))?;
            Ok(Read { spec, input, warnings: String::new() })
        };
        // The other queue may be held up by the mount that the config is on, which this does not touch.
        JobQueue::default().run(READ_PATIENCE, replay).await.map_err(cannot("read the last good config"))?
    }

    async fn apply(
        &self,
        Read { spec, input, warnings }: Read,
        mode: ReloadMode,
        by: Option<Name>,
    ) -> Result<(Configured, String), Failure> {
        let _sockets = match mode {
            ReloadMode::AtOnce | ReloadMode::Hangup | ReloadMode::Wait => {
                Some(self.reserve_sockets(&spec, Trial::AtOnce).await?)
            }
            ReloadMode::Rolling { .. } => Some(self.reserve_sockets(&spec, Trial::Rolling).await?),
            // One address that has been taken meanwhile must not keep the rest of a broken config in force.
            ReloadMode::Rollback => self.reserve_sockets(&spec, Trial::AtOnce).await.ok(),
        };
        let before = self.caller.query(Query::Spec).await;
        let mut http_socket = None;
        if let Some(address) = spec.daemon.listen.clone().filter(|_| spec.daemon.listen != before.daemon.listen) {
            let bound = self.reading.run(READ_PATIENCE, move || bind_http(&address)).await;
            http_socket =
                Some(bound.map_err(cannot("look up daemon.listen"))?.map_err(|it| Failure::new(it.to_string()))?);
        }
        let config = Box::new(NewConfig { spec, input, mode, by, http_socket });
        Ok((self.caller.call(|reply| Call::Configure(config, reply)).await?, warnings))
    }

    async fn reserve_sockets(&self, spec: &Spec, trial: Trial) -> Result<Reservation, Failure> {
        let changes = self.caller.query(|reply| Query::SocketChanges(Box::new(spec.clone()), reply)).await;
        let refuse = |cause| Failure::new(format!("cannot reload, so nothing has changed: {cause}"));
        self.helpers.sockets().reserve(changes, trial).await.map_err(refuse)
    }

    /// Returns any warnings.
    pub async fn publish(&self, files: Option<Published>) -> Vec<String> {
        let Some(files) = files else { return Vec::new() };
        let written = self.publishing.run(PUBLISH_PATIENCE, move || files.write()).await;
        written
            .unwrap_or_else(|cause| vec![format!("cannot write to the state directory, or look up its group: {cause}")])
    }

    /// Has the controller exit for an upgrade, if the installed binary shows that it can take over.
    pub async fn upgrade(&self) -> Result<(), Failure> {
        let turn = self.one_at_a_time.lock().await;
        let spec = self.caller.query(Query::Spec).await;
        self.helpers.sockets().check_hand_over(&spec).map_err(|refusal| Failure::new(refusal.to_string()))?;
        let setup = self.caller.query(Query::Setup).await;
        upgrade::ask_binary(&self.helpers, &self.installed.to_string_lossy(), setup).await?;
        self.events.committed().await;
        self.caller.call(Call::Upgrade).await?;
        // Nothing else may begin in a controller that is exiting.
        std::mem::forget(turn);
        Ok(())
    }
}

fn cannot(what: &str) -> impl FnOnce(NotDone) -> Failure {
    move |cause| Failure::new(format!("cannot reload, so nothing has changed: cannot {what}: {cause}"))
}
