//! Running event hooks when their queues allow it.

use tokio::task::JoinSet;

use super::handler::Attempt;
use crate::controller::launch::{Helpers, Purpose, RunInfo};
use crate::controller::sender::EventSender;
use crate::escape;
use crate::policy::{Change, Core, HookEvent, HookQueues, Time};
use crate::spec::words::Word;
use crate::spec::{HookKind, Name};

pub struct EventHooks {
    helpers: Helpers,
    events: EventSender,
    queues: HookQueues,
    running: JoinSet<(Name, HookKind)>,
}

impl EventHooks {
    pub fn new(helpers: Helpers, events: EventSender) -> Self {
        Self { helpers, events, queues: HookQueues::default(), running: JoinSet::new() }
    }

    pub fn push(&mut self, hook: HookKind, change: Change, now: Time) {
        self.queues.push(hook, change, now);
    }

    /// Starts the hooks whose turn has come. Returns when the next one's will.
    pub fn start_due(&mut self, core: &Core, now: Time) -> Option<Time> {
        while let Some(event) = self.queues.take_due(now) {
            let run = core.process(&event.change.process).map(|process| RunInfo::new(process, core));
            let (helpers, events) = (self.helpers.clone(), self.events.clone());
            self.running.spawn_local(async move {
                if let Some(run) = run {
                    run_hook(&event, &run, &helpers, &events).await;
                }
                (event.change.process, event.hook)
            });
        }
        self.queues.deadline()
    }

    /// Waits for a hook to end. The caller passes the result to [`Self::finished`].
    pub async fn next_finished(&mut self) -> Option<(Name, HookKind)> {
        self.running.join_next().await?.ok()
    }

    pub fn finished(&mut self, name: Name, hook: HookKind, now: Time) {
        self.queues.finished(name, hook, now);
    }

    pub fn forget(&mut self, name: &Name) {
        self.queues.forget(name);
    }

    pub fn is_idle(&self) -> bool {
        self.queues.is_idle()
    }
}

async fn run_hook(event: &HookEvent, run: &RunInfo, helpers: &Helpers, events: &EventSender) {
    // A reload may have removed the hook while its event was queued.
    let Some(hook) = run.spec.hooks_of(event.hook).first() else { return };
    let line = escape::json(&serde_json::to_string(event).unwrap_or_default()) + "\n";
    let (label, purpose) = (event.hook.as_str(), Purpose::EventHook(line.into_bytes()));
    let attempt = Attempt {
        run,
        label,
        handler: &hook.handler,
        purpose,
        timeout: hook.timeout,
        is_privileged: false,
        pod_address: None,
    };
    if let Err(cause) = attempt.make_hook(helpers).await {
        events.warn(&run.name, format!("{label} failed: {cause}"));
    }
}
