//! Restarting a few at a time, and halting at the first crash.

use std::collections::{BTreeMap, VecDeque};

use super::watchers::{Goal, Verdicts};
use super::{Controller, Daemon};
use crate::policy::Event;
use crate::spec::Name;

impl Controller {
    /// The members of one pod go together.
    fn in_turns(&self, names: &[Name]) -> VecDeque<Vec<Name>> {
        let (mut turns, mut places) = (VecDeque::<Vec<Name>>::new(), BTreeMap::new());
        for name in names {
            let pod = self.core.process(name).and_then(|process| process.spec.pod.as_ref());
            let place = pod.map_or(turns.len(), |member| *places.entry(&member.pod).or_insert(turns.len()));
            turns.resize(turns.len().max(place + 1), Vec::new());
            turns[place].push(name.clone());
        }
        turns.make_contiguous().sort_by_key(|turn| turn.iter().map(|name| self.core.spec().order.depth(name)).max());
        turns
    }
}

impl Daemon {
    /// Returns what went wrong. `restart` makes the event for one turn.
    pub(super) async fn roll(
        &self,
        names: &[Name],
        at_a_time: usize,
        restart: impl Fn(Vec<Name>) -> Event,
    ) -> Vec<String> {
        let mut turns = self.with(|controller| controller.in_turns(names));
        let (mut under_way, mut failures) = (tokio::task::JoinSet::new(), Vec::new());
        loop {
            while under_way.len() < at_a_time
                && failures.is_empty()
                && let Some(turn) = turns.pop_front()
            {
                let verdicts: Verdicts = self.with(|controller| {
                    let runs = |it: &Controller, name: &Name| Some((name.clone(), it.core.process(name)?.record.runs));
                    let before: Vec<_> = turn.iter().filter_map(|name| runs(controller, name)).collect();
                    controller.apply(restart(turn));
                    let watch = |(name, runs): (Name, u64)| {
                        // One that was left alone has moved on by itself, and has only to be up.
                        let is_left = controller.core.process(&name)?.run().is_some_and(|run| run.ending.is_none());
                        let is_same = controller.core.process(&name)?.record.runs == runs;
                        controller.watch(&name, Goal::UpAfter(runs - u64::from(is_left && is_same)))
                    };
                    before.into_iter().filter_map(watch).collect()
                });
                let daemon = self.clone();
                under_way.spawn_local(async move { daemon.failures("restart", verdicts).await });
            }
            match under_way.join_next().await {
                Some(found) => failures.extend(found.unwrap_or_default()),
                None => break,
            }
        }
        let left: usize = turns.iter().map(Vec::len).sum();
        failures.extend((left > 0).then(|| format!("the rolling restart has halted, and left {left} as they were")));
        failures
    }
}
