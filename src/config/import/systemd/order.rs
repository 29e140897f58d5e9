//! The dependencies among the imported services, which become `after`.

use std::collections::{BTreeMap, BTreeSet};

use super::process::Process;
use super::service::kind::Type;
use super::unit::name::UnitName;
use super::unit::words::Escapes;
use crate::config::import::toml_text::{key, line};

pub fn write(processes: &mut [Process<'_>]) {
    let mut indexes = BTreeMap::new();
    for (index, process) in processes.iter().enumerate() {
        indexes.extend(process.service.names.iter().map(|name| (name, index)));
    }
    // Each process has a set of those that it comes after.
    let mut earlier = vec![BTreeSet::new(); processes.len()];
    let mut required = Vec::new();
    for (own, Process { service, .. }) in processes.iter().enumerate() {
        let unit = &service.unit;
        for setting in unit.assignments("After Before Wants Requires Requisite BindsTo") {
            setting.is_handled.set(true);
            let mut outside = Vec::new();
            for word in unit.words_of(setting, Escapes::C) {
                let name = UnitName::parse(&word);
                match (name.as_ref().and_then(|name| indexes.get(name).copied()), &*setting.key) {
                    (None, _) if service.triggers.iter().any(|trigger| Some(&trigger.name) == name.as_ref()) => {}
                    (None, _) => outside.push(word),
                    (Some(other), "After" | "Before") => {
                        let (first, second) = if setting.key == "After" { (other, own) } else { (own, other) };
                        if comes_after(&earlier, first, second) {
                            unit.leave_out(setting, &format!("{word} would make a cycle"));
                        } else {
                            earlier[second].insert(first);
                        }
                    }
                    (Some(other), _) if processes[other].is_scheduled => {
                        unit.leave_out(setting, &format!("{word} runs only at the slots of its schedule"));
                    }
                    // Each imported service is started anyway.
                    (Some(_), "Wants") => {}
                    (Some(other), _) => {
                        unit.differs(setting, &format!("it is not stopped or restarted with {word}"));
                        required.push((own, other));
                    }
                }
            }
            if !outside.is_empty() {
                let cause = format!("this import does not have {}; add the line to dacapo.service", outside.join(", "));
                unit.leave_out(setting, &cause);
            }
        }
    }
    let mut awaited_jobs = BTreeSet::new();
    for (own, others) in earlier.into_iter().enumerate() {
        for other in others {
            let Process { service, kind, .. } = &processes[other];
            let condition = match (required.contains(&(own, other)), kind) {
                (false, _) => "ordered",
                (true, Type::Oneshot) => "succeeded",
                (true, Type::Simple | Type::Notify | Type::Forking | Type::Remaining) => "ready",
            };
            awaited_jobs.extend((condition == "ordered" && *kind == Type::Oneshot).then_some(other));
            let name = key(&service.unit.name.process());
            processes[own].table.set(&format!("after.{name}"), condition);
        }
    }
    // `ordered` waits until the other is `Running` or has ended, and systemd waits for the end of a oneshot.
    for job in awaited_jobs {
        processes[job].table.lines += &line("notify", true, "it is Starting until it ends, so that others wait for it");
    }
}

/// Whether `later` is `other`, or waits for it by any chain.
fn comes_after(earlier: &[BTreeSet<usize>], later: usize, other: usize) -> bool {
    let (mut seen, mut unseen) = (BTreeSet::from([later]), vec![later]);
    while let Some(next) = unseen.pop() {
        unseen.extend(earlier[next].iter().filter(|it| seen.insert(**it)));
    }
    seen.contains(&other)
}
