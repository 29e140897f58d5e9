//! What the keeper has said of each live run that is needed to measure it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::driver::RunReport;
use crate::keeper::KeeperInfo;
use crate::keeper::protocol::{RUN_ID_VARIABLE, RunId};
use crate::policy::{Core, Process};
use crate::spec::Name;
use crate::sys::cgroup::meter::{Limits, Meter};
use crate::sys::usage::{Orphans, Tree};

#[derive(Default)]
pub struct Meters(BTreeMap<Name, LiveRun>);

struct LiveRun {
    run: u64,
    /// A run that an older release has started has none.
    meter: Option<Arc<Meter>>,
    reaped_micros: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    All,
    WithMaxMemory,
}

/// The trees to measure, and at the same places the names and numbers of their runs.
pub struct Survey {
    pub runs: Vec<(Name, u64)>,
    pub trees: Arc<[Tree]>,
    pub orphans: Arc<Orphans>,
}

impl Meters {
    pub fn hear(&mut self, RunReport { name, run, state }: &RunReport) {
        if state.has_ended() {
            self.0.remove(name);
        } else {
            let live =
                LiveRun { run: *run, meter: state.meter.clone().map(Arc::from), reaped_micros: state.used.cpu_micros };
            self.0.insert(name.clone(), live);
        }
    }

    pub fn hear_of_reaped(&mut self, id: &RunId, cpu_micros: u64) {
        if let Some(live) = id.slot.process().and_then(|name| self.0.get_mut(name)).filter(|it| it.run == id.run) {
            live.reaped_micros = cpu_micros;
        }
    }

    pub fn limits(&self, name: &str) -> Option<Limits> {
        Some(self.0.get(name)?.meter.as_ref()?.limits)
    }

    pub fn survey(&self, wanted: Wanted, core: &Core, keeper: &KeeperInfo) -> Survey {
        let token = keeper.identity.token();
        let tree = |process: &Process| {
            let harmless_bytes = if wanted == Wanted::All { 0 } else { process.watched_memory()? };
            let live = self.0.get(&process.name).filter(|live| live.run == process.record.runs)?;
            let meter = live.meter.clone().unwrap_or_default();
            let tree = Tree {
                main: process.run()?.main?.pid,
                tag: meter.tree.is_none().then(|| RunId::of_process(&process.name, live.run).tag(&token)),
                meter,
                reaped_micros: live.reaped_micros,
                harmless_bytes,
            };
            Some(((process.name.clone(), live.run), tree))
        };
        let (runs, trees): (Vec<_>, Vec<_>) = core.processes().filter_map(tree).unzip();
        let mains = core.processes().filter_map(|process| process.run()?.live_pid()).collect();
        let orphans = Orphans { keeper: keeper.identity.pid, mains, variable: RUN_ID_VARIABLE };
        Survey { runs, trees: trees.into(), orphans: orphans.into() }
    }
}
