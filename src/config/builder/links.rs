//! Checking how processes and pods refer to each other.

use std::collections::BTreeMap;

use super::config::ConfigBuilder;
use super::pod::PodBuilder;
use super::schedule::SLOT_RETRIES;
use crate::config::syntax::budget::STRING;
use crate::config::syntax::report::Report;
use crate::spec::{Condition, Member, Name, Order, Restart, Role};

/// The price of one pair in the order, which keeps it in a list and in two sets.
const PAIR: usize = 3 * STRING;

impl ConfigBuilder {
    /// Puts each process in its pod, and then validates it.
    pub fn form_pods(&mut self, report: &Report) {
        for pod in self.pods.values().take_while(|_| !report.has_stopped()) {
            if pod.main.is_empty() {
                pod.error(report, "main", "it has no main process", Some(r#"add main = ["NAME"]"#.to_owned()));
            }
            if let Some(key) = pod
                .given
                .keys()
                .find(|key| key.starts_with("schedule."))
                .filter(|_| !pod.given.contains_key("schedule.cron"))
            {
                pod.error(report, key, &format!("it has {key}, but no schedule.cron"), None);
            }
            for (name, role) in pod.members().take_while(|_| !report.has_stopped()) {
                match self.processes.get_mut(name) {
                    Some(process) => pod.add_member(process, role, report),
                    None => {
                        let key = match role {
                            Role::Init => "init",
                            Role::Sidecar => "sidecars",
                            Role::Main => "main",
                        };
                        let help = report.suggest(name, self.processes.keys().map(String::as_str));
                        pod.error(report, key, &format!("there is no process {name:?}"), help);
                    }
                }
            }
            if self
                .processes
                .get(&pod.name)
                .is_some_and(|process| process.spec.pod.is_none() && process.schedule.cron.is_some())
            {
                pod.error(report, "", "a scheduled process has the same name", None);
            }
        }
        self.form_scheduled_pods();
        for process in self.processes.values().take_while(|_| !report.has_stopped()) {
            process.validate(report);
        }
    }

    /// Gives a pod of its own to each scheduled process that is in none.
    fn form_scheduled_pods(&mut self) {
        for process in self.processes.values_mut() {
            if process.spec.pod.is_none() && process.schedule.cron.is_some() {
                if !process.given.contains_key("restart") {
                    process.spec.restart = Restart::OnFailure;
                }
                process.spec.backoff_limit.get_or_insert(SLOT_RETRIES);
                let (name, pod) = (process.name.clone(), process.name.as_str().into());
                process.spec.pod = Some(Member {
                    pod,
                    role: Role::Main,
                    relaunch_after: None,
                    retries_whole: false,
                    is_scheduled: true,
                });
                let (main, schedule, replicas) = (vec![name.clone()], process.schedule.clone(), process.replicas);
                self.pods.entry(name.clone()).or_insert(PodBuilder {
                    name,
                    main,
                    schedule,
                    replicas,
                    ..PodBuilder::default()
                });
            }
        }
    }

    /// Works out which processes come before which, by their places in pods and by `after`.
    pub fn order(&self, report: &Report) -> Order {
        let mut pairs: Vec<(Name, Name)> = Vec::new();
        let never_ends = |name: &&String| self.processes.get(*name).is_some_and(|other| !other.spec.can_succeed());
        // Each pod has its name in the order, and the first of its main processes that never ends.
        let mut groups = BTreeMap::new();
        for pod in self.pods.values() {
            if report.charge(pod.members().count() * PAIR, pod.at.as_ref()).is_none() {
                return Order::default();
            }
            let group = Order::group(&pod.name);
            pairs.extend(pod.main.iter().map(|main| (main.as_str().into(), group.clone())));
            groups.insert(&*pod.name, (group, pod.main.iter().find(never_ends)));
            let steps = || pod.steps.iter().map(|step| Name::from(step.name.as_str()));
            pairs.extend(steps().zip(steps().skip(1)));
            pairs.extend(pod.main.iter().filter_map(|main| Some((steps().next_back()?, main.as_str().into()))));
        }
        for process in self.processes.values() {
            let later = Name::from(process.name.as_str());
            for (target, condition) in &process.spec.after {
                if report.charge(PAIR, process.place("after")).is_none() {
                    return Order::default();
                }
                let (earlier, endless) = match (self.processes.get(&**target), groups.get(&**target)) {
                    (Some(other), _) => (target.clone(), Some(&other.name).filter(|_| !other.spec.can_succeed())),
                    (None, Some(group)) => group.clone(),
                    (None, None) => {
                        let help =
                            report.suggest(target, self.processes.keys().chain(self.pods.keys()).map(String::as_str));
                        process.error(
                            report,
                            "after",
                            &format!("it is after {target:?}, and there is no such process or pod"),
                            help.as_deref(),
                        );
                        continue;
                    }
                };
                pairs.push((earlier, later.clone()));
                if let Some(name) = endless.filter(|_| *condition == Condition::Succeeded) {
                    let cause =
                        format!("it waits for {name:?} to succeed, which never happens under restart = \"Always\"");
                    process.warning(report, "after", &cause, Some(r#"give that one restart = "OnFailure""#));
                }
            }
        }
        Order::new(pairs).unwrap_or_else(|cycle| {
            let processes = || cycle.iter().filter_map(|name| self.processes.get(&**name));
            if let Some(process) = processes().find(|process| !process.spec.after.is_empty()).or(processes().next()) {
                process.error(
                    report,
                    "after",
                    &format!("there is a cycle, in which each waits for the next: {}", cycle.join(" -> ")),
                    None,
                );
            }
            Order::default()
        })
    }
}
