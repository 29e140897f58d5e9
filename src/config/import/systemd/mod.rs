//! Turning systemd's units into TOML. What cannot be carried over is named in a warning, and in a comment.

mod calendar;
mod files;
mod order;
mod process;
mod selection;
mod service;
mod socket;
mod table;
mod timer;
mod unit;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::config::import::toml_text::{key, line};
use crate::config::syntax::report::Report;
use process::Process;
use selection::Service;
use table::Table;
use unit::syntax::Setting;
use unit::{Unit, comment};

const PREAMBLE: &str = "\
# Imported from systemd. Unlike there, each process starts with the daemon whether or not its unit was enabled,
# clean exits count toward no start limit, and output goes to `dacapo logs` unless the unit said where.
";

/// Converts the units, with their drop-ins, timers and sockets. Returns TOML unless the report has errors.
pub fn import(paths: &[PathBuf]) -> (Option<String>, Report) {
    let mut report = Report::default();
    let services = selection::select(paths, &mut report);
    if services.is_empty() && !report.has_errors() {
        report.error(None, "cannot import anything: there is no service to run", None);
    }
    let (mut names, mut addresses, mut log_files) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    let mut processes = Vec::new();
    for service @ Service { unit, triggers, .. } in &services {
        if let Some(other) = names.insert(unit.name.process(), &unit.name) {
            unit.fail::<()>(None, &format!("{other} would have the same name, {}; rename one", unit.name.process()));
        }
        if unit.file.parent().is_some_and(|folder| folder.ends_with("systemd/user")) {
            unit.warn(
                "it is a user's unit, and is read as the system's: check `user`, `dir` and what %h and %t became",
            );
        }
        let of_type = |suffix| Vec::from_iter(triggers.iter().filter(|trigger| trigger.name.suffix == suffix));
        let (mut table, mut activation) = (Table::default(), Table::default());
        let sockets = socket::write(&of_type("socket"), &mut addresses, &mut activation);
        let is_scheduled = timer::write(&of_type("timer"), &mut activation);
        let is_for_boot = |it: &&Setting| it.section == "Install" && matches!(&*it.key, "WantedBy" | "RequiredBy");
        if let Some(setting) = unit.settings.iter().find(is_for_boot).filter(|_| is_scheduled) {
            unit.differs(setting, "it runs only at the slots of its schedule, and not also at boot");
        }
        if let Some(kind) = service::write(unit, &sockets, &mut log_files, &mut table) {
            table.lines += &activation.lines;
            if table.is_held || activation.is_held {
                table.lines += &line("autostart", false, "see the comments above");
            }
            processes.push(Process { service, kind, is_scheduled, table });
        } else {
            unit.report(&report);
        }
    }
    order::write(&mut processes);

    let mut toml = PREAMBLE.to_owned();
    for Process { service: Service { unit, triggers, .. }, table, .. } in processes {
        let units = || [unit].into_iter().chain(triggers);
        let description = unit.get("Description", |text| Some(format!(": {text}"))).unwrap_or_default();
        let sources = Vec::from_iter(units().map(|unit| unit.name.to_string())).join(", ");
        units().for_each(Unit::name_the_rest);
        toml += &format!("\n{}[process.{}]\n", comment(&(sources + &description)), key(&unit.name.process()));
        toml.extend(units().map(|unit| unit.report(&report)));
        toml += &table.lines;
    }
    (Some(toml).filter(|_| !report.has_errors()), report)
}
