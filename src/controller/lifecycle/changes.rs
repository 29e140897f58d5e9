//! Reloads and upgrades. Each is checked away from the event loop, and only one is under way at a time.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::upgrade;
use crate::control::Failure;
use crate::controller::calls::{Call, Caller, Query};
use crate::controller::http_socket::bind_http;
use crate::controller::keeper::KeeperClient;
use crate::controller::launch::Helpers;
use crate::controller::sender::EventSender;
use crate::controller::sockets::Trial;
use crate::controller::state_dir::Published;
use crate::controller::thread::{JobQueue, NotDone};
use crate::host_check::{self, CheckLevel, Checked};
use crate::keeper::protocol::Request;
use crate::policy::ReloadPlan;
use crate::sys::process::memory;

/// Reading the config may hang on a mount, a directory server or a name server.
const READ_PATIENCE: Duration = Duration::from_secs(20);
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
    publishing: JobQueue,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReloadMode {
    DryRun,
    AtOnce,
    /// Runs that it outdates are left to a rollout.
    Rolling,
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
            publishing: JobQueue::default(),
        }
    }

    /// Reads the config again, and takes it on only if all of it is good. Returns what that did, and any warnings.
    pub async fn reload(&self, mode: ReloadMode) -> Result<(ReloadPlan, String), Failure> {
        let _turn = self.one_at_a_time.lock().await;
        self.reload_in_turn(mode).await
    }

    /// The keeper keeps the signal until now, so one that comes during an upgrade goes to the next controller.
    pub async fn reload_for_hangup(&self) {
        let _turn = self.one_at_a_time.lock().await;
        self.keeper.send(Request::SignalHandled(libc::SIGHUP));
        // The reload logs its own result.
        let _ = self.reload_in_turn(ReloadMode::AtOnce).await;
    }

    async fn reload_in_turn(&self, mode: ReloadMode) -> Result<(ReloadPlan, String), Failure> {
        if mode == ReloadMode::DryRun {
            let result = self.read_and_apply(mode).await;
            memory::trim();
            return result;
        }
        self.keeper.send(Request::Reloading);
        let mut result = self.read_and_apply(mode).await;
        self.keeper.send(Request::Ready);
        match &mut result {
            Ok((ReloadPlan { start, stop, restart, update }, warnings)) => {
                let [start, stop, restart, update] = [start, stop, restart, update].map(|names| names.len());
                tracing::info!(start, stop, restart, update, "Reloaded");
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

    async fn read_and_apply(&self, mode: ReloadMode) -> Result<(ReloadPlan, String), Failure> {
        let mut input = self.caller.query(Query::Setup).await.input;
        let read = move || {
            let Checked { spec, report, .. } = host_check::read(&mut input, CheckLevel::Reload);
            (spec.map(Box::new), report.render(crate::config::ReportStyle::Plain), input)
        };
        let (spec, mut problems, input) =
            self.reading.run(READ_PATIENCE, read).await.map_err(cannot("read the config"))?;
        let refuse = || Failure::usage(format!("cannot reload, so nothing has changed:\n\n{}", problems.trim_end()));
        let spec = spec.ok_or_else(refuse)?;
        if let Some(warning) = host_check::descriptor_warning(&spec) {
            problems += &format!("warning: {warning}\n");
        }
        let before = self.caller.query(Query::Spec).await;
        if spec.daemon.cgroups != before.daemon.cgroups {
            problems += "warning: daemon.cgroups takes effect when the daemon next starts\n";
        }
        let changes = self.caller.query(|reply| Query::SocketChanges(spec.clone(), reply)).await;
        let trial = match mode {
            ReloadMode::DryRun => Trial::DryRun,
            ReloadMode::AtOnce => Trial::AtOnce,
            ReloadMode::Rolling => Trial::Rolling,
        };
        let refuse = |cause| Failure::new(format!("cannot reload, so nothing has changed: {cause}"));
        let _sockets = self.helpers.sockets().reserve(changes, trial).await.map_err(refuse)?;
        let plan = match mode {
            ReloadMode::DryRun => self.caller.query(|reply| Query::ReloadPlan(spec, reply)).await,
            ReloadMode::AtOnce | ReloadMode::Rolling => {
                let rolling = mode == ReloadMode::Rolling;
                let mut http_socket = None;
                if let Some(address) = spec.daemon.listen.clone().filter(|_| spec.daemon.listen != before.daemon.listen)
                {
                    let bound = self.reading.run(READ_PATIENCE, move || bind_http(&address)).await;
                    http_socket = Some(
                        bound.map_err(cannot("look up daemon.listen"))?.map_err(|it| Failure::new(it.to_string()))?,
                    );
                }
                self.caller.call(|reply| Call::Configure { spec, input, rolling, http_socket, reply }).await?
            }
        };
        Ok((plan, problems))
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
