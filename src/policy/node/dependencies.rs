//! Which prerequisites are unmet, and which starts wait for them.

use std::collections::{BTreeMap, BTreeSet};

use super::target::Target;
use crate::policy::model::Gate;
use crate::policy::process::Process;
use crate::spec::{Condition, Name, Spec};

/// A waiter is woken when a whole target changes, and not for each process in it.
#[derive(Default)]
pub(super) struct Dependencies {
    needs: Vec<Need>,
    /// The needs that each process has.
    awaits: BTreeMap<Name, Vec<usize>>,
    /// The needs that each process helps to meet.
    serves: BTreeMap<Name, Vec<usize>>,
    /// The unmet needs of each process that waits for any.
    waiting: BTreeMap<Name, BTreeSet<(Prospect, usize)>>,
}

/// A target, and what it is to be.
struct Need {
    condition: Condition,
    unmet: BTreeSet<(Prospect, Name)>,
    waiters: BTreeSet<Name>,
    /// The processes of the target that a reload is going to restart, once their next runs can start.
    reloading: BTreeSet<Name>,
}

/// A need that is not met, with the process that is furthest from meeting it.
pub(super) struct UnmetNeed<'a> {
    pub other: &'a Name,
    pub condition: Condition,
    pub is_stuck: bool,
}

/// The worst comes last, and is the one to report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    /// The other process only has to have its turn, which no restart waits for.
    Turn,
    Coming,
    Stuck,
}

impl Need {
    fn prospect(&self) -> Option<Prospect> {
        self.unmet.last().map(|(prospect, _)| *prospect)
    }
}

impl Dependencies {
    /// Every need is met until its processes have been noted.
    pub fn new(spec: &Spec) -> Self {
        let mut new = Self::default();
        let mut numbers: BTreeMap<Target, BTreeMap<Condition, usize>> = BTreeMap::new();
        for (name, process) in &spec.processes {
            for (target, condition) in Target::awaited_by(process, spec) {
                let need = *numbers.entry(target).or_default().entry(condition).or_insert_with(|| {
                    new.needs.push(Need {
                        condition,
                        unmet: BTreeSet::new(),
                        waiters: BTreeSet::new(),
                        reloading: BTreeSet::new(),
                    });
                    new.needs.len() - 1
                });
                new.awaits.entry(name.clone()).or_default().push(need);
            }
        }
        for (name, process) in &spec.processes {
            let targets = Target::containing(name, process).filter_map(|target| numbers.get(&target));
            for need in targets.flat_map(BTreeMap::values) {
                new.serves.entry(name.clone()).or_default().push(*need);
            }
        }
        new
    }

    /// Takes in how a process is now, and wakes the waiters that this makes a difference to.
    pub fn note(&mut self, process: &Process, woken: &mut BTreeSet<Name>) {
        for &number in self.serves.get(&process.name).into_iter().flatten() {
            let need = &mut self.needs[number];
            let before = need.prospect();
            if process.awaits_restart_for_reload() {
                need.reloading.insert(process.name.clone());
            } else if need.reloading.remove(&process.name) && need.reloading.is_empty() {
                woken.extend(need.waiters.iter().cloned());
            }
            for prospect in [Prospect::Turn, Prospect::Coming, Prospect::Stuck] {
                need.unmet.remove(&(prospect, process.name.clone()));
            }
            if !process.meets(need.condition) {
                let prospect = match need.condition {
                    Condition::Ordered => Prospect::Turn,
                    _ if process.is_stuck() => Prospect::Stuck,
                    Condition::Started | Condition::Ready | Condition::Succeeded => Prospect::Coming,
                };
                need.unmet.insert((prospect, process.name.clone()));
            }
            if need.prospect() == before {
                continue;
            }
            for waiter in &need.waiters {
                let unmet = self.waiting.entry(waiter.clone()).or_default();
                if let Some(before) = before {
                    unmet.remove(&(before, number));
                }
                unmet.extend(need.prospect().map(|prospect| (prospect, number)));
                woken.insert(waiter.clone());
            }
        }
    }

    pub fn gate(&self, name: &Name, is_restart: bool) -> Option<Gate> {
        let (_, number) = match self.waiting.get(name) {
            Some(unmet) => *unmet.last()?,
            None => self.unmet_needs(name).max()?,
        };
        let Need { condition, unmet, .. } = &self.needs[number];
        let (prospect, other) = unmet.last()?.clone();
        // The gate is stored, and older releases do not know `ordered`.
        let condition = if prospect == Prospect::Turn { Condition::Started } else { *condition };
        let gate = Gate::Behind { other, condition, is_step: false, stuck: prospect == Prospect::Stuck };
        (prospect != Prospect::Turn || !is_restart).then_some(gate)
    }

    pub fn unmet<'a>(&'a self, name: &Name) -> impl Iterator<Item = UnmetNeed<'a>> + use<'a> {
        self.needs_of(name).filter_map(|Need { condition, unmet, .. }| {
            let (prospect, other) = unmet.last()?;
            Some(UnmetNeed { other, condition: *condition, is_stuck: *prospect == Prospect::Stuck })
        })
    }

    /// For each of a process's needs, a process that a reload is going to restart, if there is one.
    pub fn reloading<'a>(&'a self, name: &Name) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.needs_of(name).filter_map(|need| need.reloading.first())
    }

    /// The needs that hold a restart back too.
    fn needs_of<'a>(&'a self, name: &Name) -> impl Iterator<Item = &'a Need> + use<'a> {
        let all = self.awaits.get(name).into_iter().flatten().map(|&need| &self.needs[need]);
        all.filter(|need| need.condition != Condition::Ordered)
    }

    pub fn must_succeed(&self, name: &Name) -> bool {
        self.serves.get(name).into_iter().flatten().any(|&need| self.needs[need].condition == Condition::Succeeded)
    }

    pub fn begin_waiting(&mut self, name: &Name) {
        if self.waiting.contains_key(name) {
            return;
        }
        self.waiting.insert(name.clone(), self.unmet_needs(name).collect());
        for &need in self.awaits.get(name).into_iter().flatten() {
            self.needs[need].waiters.insert(name.clone());
        }
    }

    pub fn end_waiting(&mut self, name: &Name) {
        if self.waiting.remove(name).is_some() {
            for &need in self.awaits.get(name).into_iter().flatten() {
                self.needs[need].waiters.remove(name);
            }
        }
    }

    fn unmet_needs(&self, name: &Name) -> impl Iterator<Item = (Prospect, usize)> {
        self.awaits.get(name).into_iter().flatten().filter_map(|&need| Some((self.needs[need].prospect()?, need)))
    }
}
