//! Answering the calls that change nothing.

use std::net::SocketAddr;
use std::path::Path;

use super::events::RecentEvents;
use crate::control::{self, Failure, Overview, Targets, TopRow};
use crate::controller::calls::{EnvFileUser, LogsWithNotes, Query, reply};
use crate::controller::cluster::ClusterAgent;
use crate::controller::launch::RunInfo;
use crate::controller::meters::Meters;
use crate::controller::network::Network;
use crate::controller::setup::Setup;
use crate::controller::sockets::{SocketChanges, Sockets};
use crate::controller::state_dir::Published;
use crate::controller::storage::Storage;
use crate::escape;
use crate::keeper::KeeperInfo;
use crate::logs::Logs;
use crate::logs::reader::Location;
use crate::metrics::{Sample, Snapshot};
use crate::policy::{Core, Counter, Explanation, Now, Outcome, Process, RolloutState, State, Status};
use crate::spec::{LogTo, Name};

/// An error lists this many of the processes that a name matches.
const MOST_LISTED: usize = 20;

/// All that a query may look at.
pub struct View<'a> {
    pub core: &'a Core,
    pub now: Now,
    pub setup: &'a Setup,
    pub notices: &'a [String],
    pub http_address: Option<SocketAddr>,
    pub keeper: &'a KeeperInfo,
    pub storage: &'a Storage,
    pub store_trouble: Option<String>,
    pub logs: &'a Logs,
    pub meters: &'a Meters,
    pub sockets: &'a Sockets,
    pub network: &'a Network,
    pub cluster: &'a ClusterAgent,
    pub events: &'a mut RecentEvents,
}

impl View<'_> {
    pub fn answer(self, query: Query) {
        let core = self.core;
        match query {
            Query::Metrics(to) => reply(to, self.metrics()),
            Query::Survey(wanted, to) => reply(to, self.meters.survey(wanted, core, self.keeper)),
            Query::Unready(to) => {
                let unready = core.processes().find(|process| process.spec.essential && !process.is_ready());
                reply(to, unready.map(|process| process.name.clone()));
            }
            // The rest are for commands and reloads, and the run-only build has no control socket.
            _ if cfg!(run_only) => {}
            Query::Names(targets, to) => reply(to, targets.resolve(core)),
            Query::Overview(targets, to) => {
                let warnings = self
                    .notices
                    .iter()
                    .cloned()
                    .chain(self.setup.fallback_notice())
                    .chain(self.probe_notice())
                    .chain(self.log_notice())
                    .chain(self.sockets.warnings(core))
                    .chain(self.network.troubles())
                    .collect();
                reply(to, self.overview(&targets).map(|overview| (overview, warnings)));
            }
            Query::Statuses(names, to) => reply(to, self.statuses(&names)),
            Query::Explanations(targets, to) => {
                let explanations = targets.resolve(core).map(|names| core.explanations(&names, self.now));
                let with_log = |mut it: Explanation| {
                    it.status.log_error = self.logs.drops.error(&it.status.name);
                    let note = |error| ("Log".to_owned(), format!("Its output is being dropped: {error}"));
                    it.notes.extend(it.status.log_error.as_ref().map(note));
                    let log = self.log_location(&it.status.name);
                    (it, log)
                };
                reply(to, explanations.map(|all| all.into_iter().map(with_log).collect()));
            }
            Query::LogLocations(targets, to) => reply(to, self.log_locations(&targets)),
            Query::LogLocation(name, to) => reply(to, self.log_location(&name)),
            Query::EnvFileUsers(names, to) => {
                reply(to, names.into_iter().filter_map(|name| self.env_file_user(name)).collect())
            }
            Query::RunForExec(pattern, to) => reply(to, self.run_for_exec(pattern)),
            Query::LiveRun(name, to) => {
                reply(to, core.process(&name).filter(|it| it.run().is_some()).map(|it| it.record.runs))
            }
            Query::RunningRun(name, to) => {
                let running = core.process(&name).filter(|process| process.state() == State::Running);
                reply(to, running.map(|process| RunInfo::new(process, core)))
            }
            Query::AwaitsRollback(to) => reply(to, core.rollout_awaiting_rollback().is_some()),
            Query::TopRows(to) => {
                let statuses =
                    self.overview(&Targets::default()).map(|overview| overview.processes).unwrap_or_default();
                reply(to, statuses.into_iter().filter_map(|status| self.top_row(status)).collect());
            }
            Query::History(name, to) => reply(to, self.storage.history(name)),
            Query::FollowEvents(to) => reply(to, self.events.subscribe()),
            Query::StoredEvents(query, to) => reply(to, self.storage.events(query)),
            Query::EventNames(to) => reply(to, self.storage.event_names()),
            Query::Network(to) => reply(to, self.network.clone()),
            Query::Pods(to) => reply(to, self.cluster.summary()),
            Query::Spec(to) => reply(to, core.spec().clone()),
            Query::ImagesToKeep(to) => reply(to, self.setup.images_to_keep(core)),
            Query::ImagesInUse(to) => reply(to, self.setup.images_in_use(core)),
            Query::Setup(to) => reply(to, self.setup.clone()),
            Query::Published(to) => reply(to, Published::of(self.setup, core.spec(), self.http_address)),
            Query::ReloadPlan(spec, to) => reply(to, core.plan(&spec)),
            Query::SocketChanges(spec, to) => reply(to, SocketChanges::of(core, &spec, self.now)),
            Query::StoreTrouble(to) => reply(to, self.store_trouble),
            Query::SyncLogs(to) => reply(to, self.logs.sync()),
        }
    }

    fn each<T>(&self, targets: &Targets, make: impl FnMut(&Name) -> Option<T>) -> Result<Vec<T>, Failure> {
        Ok(targets.resolve(self.core)?.iter().filter_map(make).collect())
    }

    fn statuses(&self, names: &[Name]) -> Vec<Status> {
        let with_log_error = |status: Status| Status { log_error: self.logs.drops.error(&status.name), ..status };
        self.core.statuses(names, self.now).into_iter().map(with_log_error).collect()
    }

    fn overview(&self, targets: &Targets) -> Result<Overview, Failure> {
        let daemon = control::Daemon {
            version: crate::VERSION.to_owned(),
            keeper_pid: self.keeper.identity.pid,
            controller_pid: crate::sys::process::own::pid(),
            upgrade_error: self.keeper.upgrade_error.clone(),
            config_fallback: self.setup.is_fallback,
            config_rolled_back: self.setup.rollback_notice(),
        };
        let processes = self.statuses(&targets.resolve(self.core)?);
        Ok(Overview { daemon, processes, rollouts: self.core.rollout_statuses() })
    }

    fn run_for_exec(&self, pattern: String) -> Result<RunInfo, Failure> {
        let names = Targets { patterns: vec![pattern.clone()], state: None }.resolve(self.core)?;
        let cannot = |cause: String| format!("cannot run a command in {pattern}: {cause}");
        let Some(process) = names.first().filter(|_| names.len() == 1).and_then(|name| self.core.process(name)) else {
            let listed = names[..names.len().min(MOST_LISTED)].join(", ");
            let more = if names.len() > MOST_LISTED { ", ..." } else { "" };
            let count = names.len();
            return Err(Failure::usage(cannot(format!("it is {count} processes\nhelp: name one of {listed}{more}"))));
        };
        let (name, run) = (&process.name, RunInfo::new(process, self.core));
        if run.pid.is_none() {
            return Err(Failure::new(cannot(format!("it is not running\nhelp: `dacapo explain {name}` says why"))));
        }
        // A container's settings are in its bundle. Those of a run on the host are known only from the config.
        if process.has_outdated_run() && process.spec.exec.container.is_none() {
            let cause =
                format!("its run has settings that the config no longer has\nhelp: run `dacapo restart {name}`");
            return Err(Failure::new(cannot(cause)));
        }
        Ok(run)
    }

    fn env_file_user(&self, name: Name) -> Option<EnvFileUser> {
        // The config may name other files than those that an outdated run has read.
        let process = self.core.process(&name).filter(|it| it.record.removed.is_none() && !it.has_outdated_run())?;
        Some(EnvFileUser { name, paths: process.spec.exec.env_file.clone(), digest: process.run()?.env_files? })
    }

    fn probe_notice(&self) -> Option<String> {
        let mut unprobed = self.core.processes().filter_map(|it| Some((&it.name, it.inconclusive_probes().next()?)));
        let (name, (kind, cause)) = unprobed.next()?;
        let others = match unprobed.count() {
            0 => String::new(),
            count => format!(", as are probes of {count} more"),
        };
        Some(format!("the {kind} probe of {name} is inconclusive{others}: {}", escape::line(cause)))
    }

    fn log_notice(&self) -> Option<String> {
        let mut unwritable = self.core.processes().filter_map(|it| Some((&it.name, self.logs.drops.error(&it.name)?)));
        let (name, error) = unwritable.next()?;
        let others = match unwritable.count() {
            0 => String::new(),
            count => format!(", as are the logs of {count} more"),
        };
        Some(format!("the log of {name} is unwritable{others}: {}", escape::line(&error)))
    }

    fn top_row(&self, status: Status) -> Option<TopRow> {
        let record = &self.core.process(&status.name)?.record;
        let [clean, crash] =
            [Outcome::Clean, Outcome::Crash].map(|outcome| record.counters.get(Counter::Restarts(outcome)));
        let restarts = [clean, crash, status.restarts.saturating_sub(clean + crash)];
        Some(TopRow { restarts, recent: record.recent.clone(), status })
    }

    fn log_locations(&self, targets: &Targets) -> Result<LogsWithNotes, Failure> {
        let locations = self.each(targets, |name| self.log_location(name))?;
        let is_in_journal = |name: &Name| self.core.process(name).is_some_and(|it| it.spec.log.to == LogTo::Journal);
        let filters = self.each(targets, |name| is_in_journal(name).then(|| format!(" -t {name}")))?;
        if locations.is_empty() && !filters.is_empty() {
            return Err(Failure::new(format!(
                "cannot show the logs of {}: its output goes to the journal\nhelp: journalctl{}",
                targets.patterns.join(" "),
                filters.concat()
            )));
        }
        let mut notes = Vec::new();
        if !filters.is_empty() {
            notes.push(format!(
                "note: output that goes to the journal is not shown; see journalctl{}",
                filters.concat()
            ));
        }
        let has_no_file = |name: &Name| !is_in_journal(name) && self.log_location(name).is_none();
        let others = self.each(targets, |name| has_no_file(name).then(|| name.clone()))?;
        if !others.is_empty() {
            notes.push(format!("note: output that does not go to a file is not shown: {}", others.join(", ")));
        }
        Ok((locations, notes))
    }

    fn log_location(&self, name: &Name) -> Option<Location> {
        let process = self.core.process(name)?;
        // The client may know the state directory by another path, so this one is relative to it.
        let path = crate::logs::path(&process.spec.log, Some(Path::new("")), name)?;
        let last_run = process.record.last_exit.as_ref().map(|exit| exit.run);
        let runs = Some(process.record.runs);
        let stderr_path = process.spec.log.stderr_path.clone();
        Some(Location { name: name.clone(), path, stderr_path, format: process.spec.log.format, last_run, runs })
    }

    fn metrics(&self) -> Snapshot {
        let sample = |process: &Process| {
            let mut sample = Sample::from(process);
            if !cfg!(run_only) {
                sample.schedule = self.core.schedule_status(process, self.now).map(Box::new);
            }
            sample.limits = self.meters.limits(&process.name).unwrap_or(sample.limits);
            sample.log_writable = self.logs.drops.error(&process.name).is_none();
            sample
        };
        Snapshot {
            processes: self.core.processes().map(sample).collect(),
            rollout_halted: self.core.rollout_statuses().iter().any(|rollout| rollout.state == RolloutState::Halted),
            store_healthy: self.store_trouble.is_none(),
            failover: self.cluster.failover_summary(),
            network_healthy: self.core.spec().has_private_network().then(|| self.network.troubles().is_empty()),
            controller_restarts: self.keeper.controller_restarts,
            last_reload_ok: self.setup.last_reload_ok,
            cluster: self.cluster.summary(),
            compact_metrics: self.core.spec().kubernetes.as_ref().is_some_and(|cluster| cluster.compact_metrics),
        }
    }
}
