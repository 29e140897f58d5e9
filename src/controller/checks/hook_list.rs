//! Running the hooks of one key in order.
//!
//! Each has a slot of its own, in which the keeper remembers its end. So a new controller goes through the list again,
//! and runs only those that have not been run.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::handler::Attempt;
use crate::controller::launch::{Helpers, Purpose, RunInfo};
use crate::controller::sender::EventSender;
use crate::policy::Answer;
use crate::spec::duration::show;
use crate::spec::{Handler, Hook};

/// A `post_stop` is given up this long after its timeout, by when the keeper has killed one that was started at once.
const LAST_WAIT: Duration = Duration::from_secs(2);

pub struct HookRunner<'a> {
    pub run: &'a RunInfo,
    /// The kind of the hooks, such as `pre_start`.
    pub label: &'a str,
    pub purpose: Purpose,
    pub pod_address: Option<Ipv4Addr>,
    pub helpers: &'a Helpers,
    pub events: &'a EventSender,
}

impl HookRunner<'_> {
    /// Stops at the first failure that is not to be ignored.
    pub async fn run_all(&self, hooks: &[Hook]) -> Answer {
        for (hook, number) in hooks.iter().zip(1..) {
            let slot = if number == 1 { self.label.to_owned() } else { format!("{}.{number}", self.label) };
            let Err(mut cause) = self.run_one(hook, &slot).await else { continue };
            if hooks.len() > 1 {
                cause = format!("command {number} of {}: {cause}", hooks.len());
            }
            if !hook.ignore_failure {
                return Err(cause);
            }
            self.warn(format!("{} failed, which is ignored: {cause}", self.label));
        }
        Ok(String::new())
    }

    async fn run_one(&self, hook: &Hook, slot: &str) -> Answer {
        let attempt = Attempt {
            run: self.run,
            label: slot,
            handler: &hook.handler,
            purpose: self.purpose.clone(),
            timeout: hook.timeout,
            is_privileged: hook.privileged,
            pod_address: self.pod_address,
        };
        let put_off = |cause| self.warn(format!("cannot run {} yet: {cause}", self.label));
        let answer = match self.purpose {
            Purpose::LifecycleHook | Purpose::PreStart => attempt.make_hook_patiently(self.helpers, put_off).await,
            // A stop waits for this hook, so it cannot be put off for good.
            Purpose::PostStop(_) => {
                let made = attempt.make_hook_patiently(self.helpers, put_off);
                let answer = tokio::time::timeout(hook.timeout.saturating_add(LAST_WAIT), made).await;
                answer.unwrap_or_else(|_| Err(format!("it could not be run within {}", show(hook.timeout))))
            }
            Purpose::Reload | Purpose::Probe | Purpose::EventHook(_) => attempt.make_hook(self.helpers).await,
        };
        match answer {
            // Only a manifest has HTTP hooks, and the kubelet takes any answer to one for a success.
            Err(cause) if matches!(hook.handler, Handler::Http { .. }) && crate::probe::is_bad_status(&cause) => {
                self.warn(format!("{} got {cause}, which is no failure", self.label));
                Ok(cause)
            }
            answer => answer,
        }
    }

    fn warn(&self, warning: String) {
        self.events.warn(&self.run.name, warning);
    }
}
