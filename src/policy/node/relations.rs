//! The look-ups that depend on how the spec ties processes together. They are made anew for each spec.

use std::collections::{BTreeMap, BTreeSet};

use super::census::{Census, Mark};
use super::dependencies::Dependencies;
use super::jobs::{Jobs, set_membership};
use super::pod::Pod;
use super::replica_order::waiting_behind;
use super::stop_order::{Replicas, StopOrder};
use crate::policy::model::{Gate, Phase};
use crate::policy::process::Process;
use crate::spec::{Name, Replication, Spec};

/// The default knows of no process, and so ignores all that it is told.
#[derive(Default)]
pub(super) struct Relations {
    pub dependencies: Dependencies,
    pub jobs: Jobs,
    /// The pods that have a slot to come, and something to run in it.
    pub scheduled: BTreeSet<Name>,
    /// Each member's pod, and its place among the members.
    seats: BTreeMap<Name, (Name, usize)>,
    stops: StopOrder,
    /// Processes that have left the config keep its order among themselves.
    retiring_stops: StopOrder,
}

impl Relations {
    /// Nothing waits yet, so the caller is to wake every start and stop that does.
    pub fn new(
        spec: &Spec,
        last_spec: &Spec,
        processes: &BTreeMap<Name, Box<Process>>,
        pods: &mut BTreeMap<Name, Pod>,
    ) -> Self {
        let mut new = Self {
            dependencies: Dependencies::new(spec),
            stops: StopOrder::new(spec, Replicas::Apart),
            ..Self::default()
        };
        if processes.values().any(|process| process.record.removed.is_some() && process.run().is_some()) {
            new.retiring_stops = StopOrder::new(last_spec, Replicas::Together);
        }
        for (name, pod) in pods.iter_mut() {
            pod.census = Census::default();
            let members = pod.spec.members().enumerate();
            new.seats.extend(members.map(|(place, member)| (member.clone(), (name.clone(), place))));
        }
        for process in processes.values() {
            new.note(process, pods, &mut BTreeSet::new());
        }
        new
    }

    /// Takes in how a process is now, and wakes those that it no longer holds up.
    pub fn note(&mut self, process: &Process, pods: &mut BTreeMap<Name, Pod>, woken: &mut BTreeSet<Name>) {
        let name = &process.name;
        if matches!(process.record.phase, Phase::Pending { gate: Gate::Behind { is_step: false, .. }, .. })
            || process.has_pending_restart()
        {
            self.dependencies.begin_waiting(name);
        } else {
            self.dependencies.end_waiting(name);
        }
        self.dependencies.note(process, woken);
        let is_ending = process.run().is_some_and(|run| run.ending.is_some() && !run.unkillable);
        self.stop_order_mut(process).note(name, is_ending, woken);
        if !cfg!(run_only)
            && let Some((pod_name, place)) = self.seats.get(name).cloned()
            && let Some(pod) = pods.get_mut(&pod_name)
        {
            let is_awaited = |pod: &Pod| pod.census.places(Mark::UnreadyMain).next() == Some(place);
            let (was_awaited, had_run) = (is_awaited(pod), pod.census.has(Mark::HasRun));
            pod.census.note(&pod.spec, place, process);
            self.note_pod(&pod_name, pod);
            // Once one member has run, the others no longer wait for the replica before.
            if pod.spec.replication == Replication::Ordered && !had_run && pod.census.has(Mark::HasRun) {
                woken.extend(pod.members_with(Mark::Pending));
            }
            if was_awaited || is_awaited(pod) {
                woken.extend(waiting_behind(&pod_name, pods));
            }
        }
    }

    pub fn note_pod(&mut self, name: &Name, pod: &Pod) {
        self.jobs.note(name, pod);
        set_membership(&mut self.scheduled, name, pod.next_slot.is_some() && pod.census.has(Mark::LaunchableMain));
    }

    pub fn place(&self, member: &Name) -> Option<usize> {
        self.seats.get(member).map(|(_, place)| *place)
    }

    pub fn stop_order(&self, process: &Process) -> &StopOrder {
        if process.record.removed.is_some() { &self.retiring_stops } else { &self.stops }
    }

    pub fn stop_order_mut(&mut self, process: &Process) -> &mut StopOrder {
        if process.record.removed.is_some() { &mut self.retiring_stops } else { &mut self.stops }
    }
}
