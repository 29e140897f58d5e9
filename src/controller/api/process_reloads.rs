//! `dacapo reload NAME`: having processes read their own configs again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use tokio::sync::Mutex;

use crate::control::server::Replies;
use crate::control::{Failure, Targets};
use crate::controller::calls::{Call, Caller, Query};
use crate::controller::checks::HookRunner;
use crate::controller::keeper::KeeperClient;
use crate::controller::launch::{Helpers, Purpose};
use crate::controller::sender::EventSender;
use crate::keeper::protocol::{Request, RunId};
use crate::spec::{Name, ReloadAction};

#[derive(Clone)]
pub struct ProcessReloads {
    caller: Caller,
    keeper: KeeperClient,
    events: EventSender,
    helpers: Helpers,
    /// The reloads of one process take turns, since their commands share a slot.
    turns: Rc<RefCell<BTreeMap<Name, Weak<Mutex<()>>>>>,
}

impl ProcessReloads {
    pub fn new(caller: Caller, keeper: KeeperClient, events: EventSender, helpers: Helpers) -> Self {
        Self { caller, keeper, events, helpers, turns: Rc::default() }
    }

    /// Reloads one process after another. One that fails does not keep the others from theirs.
    pub(super) async fn answer(
        &self,
        targets: Targets,
        by: Option<Name>,
        replies: &mut Replies,
    ) -> Result<(), Failure> {
        let (mut failures, mut reloaded) = (Vec::new(), Vec::new());
        for name in self.caller.query(|reply| Query::Names(targets, reply)).await? {
            match self.reload(&name).await {
                Ok(()) => {
                    if let Some(by) = by.clone() {
                        self.caller.send(Call::ProcessReloaded { name: name.clone(), by });
                    }
                    reloaded.push(name);
                }
                Err(cause) => failures.push(format!("cannot reload {name}: {cause}")),
            }
        }
        // The client is told only now, so that its going away cannot leave some of them undone.
        for name in reloaded {
            replies.item(&name).await?;
        }
        if failures.is_empty() { Ok(()) } else { Err(Failure::new(failures.join("\n"))) }
    }

    async fn reload(&self, name: &Name) -> Result<(), String> {
        let turn = self.turn_of(name);
        let _held = turn.lock().await;
        let Some(run) = self.caller.query(|reply| Query::RunningRun(name.clone(), reply)).await else {
            return Err(format!("it is not running\nhelp: `dacapo explain {name}` says why"));
        };
        if run.pid.is_none() {
            return Err(format!("its main process has just ended\nhelp: `dacapo explain {name}` says what follows"));
        }
        match &run.spec.reload {
            None => Err(format!(
                "it has neither reload.signal nor reload.command\n\
                 help: add one, or run `dacapo restart {name}`; `dacapo reload` with no name reads dacapo's own config"
            )),
            Some(ReloadAction::Signal(signal)) => {
                self.keeper.send(Request::Signal { id: RunId::of_process(name, run.run), signal: signal.0 });
                // The keeper takes requests in order, so when it answers this one it has sent the signal.
                self.keeper.ping().await;
                Ok(())
            }
            Some(ReloadAction::Command(commands)) => {
                let (helpers, events, purpose) = (&self.helpers, &self.events, Purpose::Reload);
                let runner = HookRunner { run: &run, label: "reload", purpose, pod_address: None, helpers, events };
                // Boxing keeps this large future out of every other request.
                let Err(cause) = Box::pin(runner.run_all(&commands.0)).await else { return Ok(()) };
                let failure = format!("reload.command failed: {cause}");
                events.warn(name, failure.clone());
                Err(failure)
            }
        }
    }

    fn turn_of(&self, name: &Name) -> Rc<Mutex<()>> {
        let mut turns = self.turns.borrow_mut();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(name).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(name.clone(), Rc::downgrade(&turn));
        turn
    }
}
