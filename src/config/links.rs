//! Checking how processes and pods refer to each other.

use super::assemble::Assembly;
use super::pod::{PodDraft, SLOT_RETRIES};
use super::report::{Report, suggest};
use crate::spec::{Condition, Member, Name, Order, Restart, Role};

impl Assembly {
    /// Puts each process in its pod. One with a schedule gets a pod of its own.
    pub fn form_pods(&mut self, report: &Report) {
        for pod in self.pods.values() {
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
            for (name, role) in pod.members() {
                match self.drafts.get_mut(name) {
                    Some(draft) => pod.enrol(draft, role, report),
                    None => {
                        let key =
                            if role == Role::Sidecar { "sidecars" } else { crate::spec::words::Word::as_str(role) };
                        let help = suggest(name, self.drafts.keys().map(String::as_str));
                        pod.error(report, key, &format!("there is no process {name:?}"), help);
                    }
                }
            }
            if self.drafts.get(&pod.name).is_some_and(|draft| draft.spec.pod.is_none() && draft.schedule.cron.is_some())
            {
                pod.error(report, "", "a scheduled process has the same name", None);
            }
        }
        for draft in self.drafts.values_mut() {
            if draft.spec.pod.is_none() && draft.schedule.cron.is_some() {
                if !draft.given.contains_key("restart") {
                    draft.spec.restart = Restart::OnFailure;
                }
                draft.spec.backoff_limit.get_or_insert(SLOT_RETRIES);
                let (name, pod) = (draft.name.clone(), draft.name.as_str().into());
                draft.spec.pod = Some(Member {
                    pod,
                    role: Role::Main,
                    relaunch_after: None,
                    retries_whole: false,
                    is_scheduled: true,
                });
                let (main, schedule, replicas) = (vec![name.clone()], draft.schedule.clone(), draft.replicas);
                self.pods.entry(name.clone()).or_insert(PodDraft {
                    name,
                    main,
                    schedule,
                    replicas,
                    ..PodDraft::default()
                });
            }
            draft.check(report);
        }
    }

    pub fn order(&self, report: &Report) -> Order {
        let mut pairs: Vec<(Name, Name)> = Vec::new();
        for pod in self.pods.values() {
            let steps = || pod.steps.iter().map(|(name, _)| Name::from(name.as_str()));
            pairs.extend(steps().zip(steps().skip(1)));
            pairs.extend(pod.main.iter().filter_map(|main| Some((steps().next_back()?, main.as_str().into()))));
        }
        for draft in self.drafts.values() {
            for (target, condition) in &draft.spec.after {
                let names = match (self.drafts.get(&**target), self.pods.get(&**target)) {
                    (Some(process), _) => std::slice::from_ref(&process.name),
                    (None, Some(pod)) => &pod.main,
                    (None, None) => {
                        let help = suggest(target, self.drafts.keys().chain(self.pods.keys()).map(String::as_str));
                        draft.error(
                            report,
                            "after",
                            &format!("it is after {target:?}, and there is no such process or pod"),
                            help.as_deref(),
                        );
                        continue;
                    }
                };
                pairs.extend(names.iter().map(|name| (name.as_str().into(), draft.name.as_str().into())));
                let never_ends = |name: &&String| self.drafts.get(*name).is_some_and(|other| !other.spec.can_succeed());
                if let Some(name) = names.iter().find(never_ends).filter(|_| *condition == Condition::Succeeded) {
                    let cause =
                        format!("it waits for {name:?} to succeed, which never happens under restart = \"Always\"");
                    draft.warning(report, "after", &cause, Some(r#"give that one restart = "OnFailure""#));
                }
            }
        }
        Order::new(pairs).unwrap_or_else(|cycle| {
            let drafts = || cycle.iter().filter_map(|name| self.drafts.get(&**name));
            if let Some(draft) = drafts().find(|draft| !draft.spec.after.is_empty()).or(drafts().next()) {
                draft.error(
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
