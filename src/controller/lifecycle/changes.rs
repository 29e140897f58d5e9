//! Reloads and upgrades. Each is checked away from the event loop, and only one is under way at a time.

use std::path::PathBuf;
use std::rc::Rc;

use tokio::sync::Mutex;

use super::upgrade;
use crate::control::Failure;
use crate::controller::calls::{Call, Caller, Query};
use crate::controller::fallback;
use crate::controller::keeper::KeeperClient;
use crate::controller::launch::Helpers;
use crate::controller::sender::EventSender;
use crate::controller::thread::off_thread;
use crate::host_check::{self, CheckLevel, Checked};
use crate::keeper::protocol::Request;
use crate::policy::ReloadPlan;
use crate::sys::memory;

#[derive(Clone)]
pub struct Lifecycle {
    caller: Caller,
    keeper: KeeperClient,
    events: EventSender,
    helpers: Helpers,
    /// An upgrade executes this path.
    installed: PathBuf,
    one_at_a_time: Rc<Mutex<()>>,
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
        Self { caller, keeper, events, helpers, installed, one_at_a_time: Rc::default() }
    }

    /// Reads the config again, and takes it on only if all of it is good. Returns what that did, and any warnings.
    pub async fn reload(&self, mode: ReloadMode) -> Result<(ReloadPlan, String), Failure> {
        let _turn = self.one_at_a_time.lock().await;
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
                if let Err(error) = self.keep_config().await {
                    tracing::warn!("{error}");
                    *warnings += &format!("warning: {error}\n");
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
            (spec.map(Box::new), report.render(false), input)
        };
        let (spec, mut problems, input) = off_thread(read).await;
        let refuse = || Failure::usage(format!("cannot reload, so nothing has changed:\n\n{}", problems.trim_end()));
        let spec = spec.ok_or_else(refuse)?;
        if spec.daemon.cgroups != self.caller.query(Query::Spec).await.daemon.cgroups {
            problems += "warning: daemon.cgroups takes effect when the daemon next starts\n";
        }
        let plan = match mode {
            ReloadMode::DryRun => self.caller.query(|reply| Query::ReloadPlan(spec, reply)).await,
            ReloadMode::AtOnce | ReloadMode::Rolling => {
                let rolling = mode == ReloadMode::Rolling;
                self.caller.call(|reply| Call::Configure { spec, input, rolling, reply }).await?
            }
        };
        Ok((plan, problems))
    }

    async fn keep_config(&self) -> Result<(), fallback::NotKept> {
        let (setup, spec) = (self.caller.query(Query::Setup).await, self.caller.query(Query::Spec).await);
        off_thread(move || setup.state_dir.map_or(Ok(()), |dir| fallback::keep(&setup.input, &spec, &dir))).await
    }

    /// Has the controller exit for an upgrade, if the installed binary shows that it can take over.
    pub async fn upgrade(&self) -> Result<(), Failure> {
        let _turn = self.one_at_a_time.lock().await;
        let setup = self.caller.query(Query::Setup).await;
        upgrade::ask_binary(&self.helpers, &self.installed.to_string_lossy(), setup).await?;
        self.events.committed().await;
        self.caller.call(Call::Upgrade).await
    }
}
