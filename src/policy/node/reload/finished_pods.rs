//! Remembering how a pod had finished before a reload made it run again, so that a rollback can put that back.

use std::collections::{BTreeMap, BTreeSet};

use crate::policy::model::{Decider, Finished, Stage};
use crate::policy::node::core::Core;
use crate::policy::process::{Process, Reconfigured};
use crate::spec::Name;

impl Core {
    /// How each member of a pod that is over has finished.
    pub(super) fn finished_members(&self) -> BTreeMap<Name, Finished> {
        let resting =
            self.pods.values().filter(|pod| pod.record.stage == Stage::Resting && pod.spec.schedule.is_none());
        let members = resting.flat_map(|pod| self.members(&pod.spec));
        members.filter_map(|member| Some((member.name.clone(), member.record.phase.finished()?))).collect()
    }

    /// Ends the pods that were over before the reload that is being rolled back. Returns how their members had finished.
    pub(super) fn finish_pods_again(&mut self) -> BTreeMap<Name, Finished> {
        let mut restored = BTreeMap::new();
        for (name, pod) in self.spec.pods.clone() {
            let as_before = |member: &Process| Some((member.name.clone(), member.record.finished_before_reload?));
            let Some(members) = self.members(&pod).map(as_before).collect::<Option<Vec<_>>>() else { continue };
            for (member, _) in &members {
                self.update(member, |member, context| member.finish_as_before(context));
            }
            let succeeded = members.iter().all(|(_, finished)| finished.succeeded);
            self.update_pod(&name, |record| record.stage = Stage::Finishing { succeeded, by: Decider::Pod });
            restored.extend(members);
        }
        restored
    }

    /// One member that starts has the whole pod launched, so the others have to be remembered too.
    pub(super) fn remember_finished_pods(
        &mut self,
        members: &BTreeMap<Name, Finished>,
        touched: &BTreeMap<Name, Reconfigured>,
    ) {
        let pod_of = |name: &Name| self.process(name)?.pod_name();
        let starts = |name: &&Name| touched.get(*name) == Some(&Reconfigured::Starts);
        let launched: BTreeSet<&Name> = members.keys().filter(starts).filter_map(pod_of).collect();
        let rerun: Vec<_> =
            members.iter().filter(|(name, _)| pod_of(name).is_some_and(|pod| launched.contains(pod))).collect();
        for (name, finished) in rerun {
            self.update(name, |process, _| {
                process.record.finished_before_reload.get_or_insert(*finished);
            });
        }
    }
}
