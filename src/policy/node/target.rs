//! What `after` names: a process, all its replicas, or the main processes of a pod.

use crate::spec::{Condition, Name, ProcessSpec, Role, Spec, base_name, instances, split_replica};

/// A target stands for all its processes at once, so that N which wait for N are not N times N pairs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Process(Name),
    Replicas(Name),
    /// The main processes of all the replicas of a pod, or of one if the name has its index.
    Mains(Name),
}

impl Target {
    /// The targets that a process is part of.
    pub fn containing(name: &Name, process: &ProcessSpec) -> impl Iterator<Item = Target> + use<> {
        let (base, replica) = split_replica(name);
        let as_main = process.pod.as_ref().filter(|member| member.role == Role::Main);
        let groups = [
            replica.map(|_| Target::Replicas(base.into())),
            as_main.map(|member| Target::Mains(base_name(&member.pod).into())),
        ];
        groups.into_iter().flatten().chain([Target::Process(name.clone())])
    }

    /// The targets that a process waits for. Replicas of one pod have nothing to do with each other.
    pub fn awaited_by<'a>(process: &'a ProcessSpec, spec: &'a Spec) -> impl Iterator<Item = (Target, Condition)> {
        let resolve = |target: &Name| {
            if spec.processes.contains_key(target) {
                return Target::Process(target.clone());
            }
            if instances(&spec.processes, target).next().is_none() {
                return Target::Mains(target.clone());
            }
            let fellow = process.pod.as_ref().and_then(|member| {
                let (_, replica) = split_replica(&member.pod);
                let (name, other) = spec.processes.get_key_value(&*format!("{target}:{}", replica?))?;
                (other.pod.as_ref()?.pod == member.pod).then(|| name.clone())
            });
            fellow.map_or_else(|| Target::Replicas(target.clone()), Target::Process)
        };
        process.after.iter().map(move |(target, condition)| (resolve(target), *condition))
    }
}
