//! Which event hooks a change calls for.

use super::machine::Process;
use crate::policy::model::{Change, ChangeKind, Outcome, State};
use crate::spec::HookKind;

impl Process {
    pub(crate) fn due_hooks(&mut self, before: State, change: &Change) -> impl Iterator<Item = HookKind> {
        let outcome = self.last_outcome().filter(|_| change.event == ChangeKind::Exited);
        let has_crashed = outcome == Some(Outcome::Crash);
        let has_recovered = self.record.troubled && (change.ready || outcome == Some(Outcome::Clean));
        self.record.troubled = has_crashed || (self.record.troubled && !has_recovered);
        let has_become = |state| change.state == state && before != state;
        let hooks = [
            (HookKind::OnCrash, has_crashed),
            (HookKind::OnFlap, has_become(State::Flapping)),
            (HookKind::OnFail, has_become(State::Failed)),
            (HookKind::OnRecover, has_recovered),
        ];
        hooks.into_iter().filter(|(hook, is_due)| *is_due && self.spec.hooks.contains_key(hook)).map(|(hook, _)| hook)
    }
}
