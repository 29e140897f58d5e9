//! Working out which services the named files stand for, each with its timers and sockets.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::files::{self, SearchPath};
use super::unit::Unit;
use super::unit::name::UnitName;
use crate::config::builder::process::MAX_PROCESSES;
use crate::config::syntax::report::Report;

const OTHER_TYPES: &str = "target mount automount swap path slice scope device";

pub struct Service {
    pub unit: Unit,
    /// The names by which other units know it.
    pub names: BTreeSet<UnitName>,
    /// Its timers and sockets.
    pub triggers: Vec<Unit>,
    search: SearchPath,
}

struct Selection<'a> {
    services: Vec<Service>,
    report: &'a mut Report,
}

pub fn select(paths: &[PathBuf], report: &mut Report) -> Vec<Service> {
    let paths = paths.iter().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
    let (drop_ins, units): (Vec<_>, Vec<_>) = paths.partition(|path| drop_in_folder(path).is_some());
    let extra: Vec<_> = drop_ins.iter().filter_map(|it| Some(drop_in_folder(it)?.parent()?.to_owned())).collect();
    let mut named: Vec<_> = units.iter().filter_map(|path| Some((name_of(path, report)?, path))).collect();
    // Services come first, so that a timer finds the file that the user named, and aliases after the real names.
    named.sort_by_key(|(name, path)| (name.suffix != "service", files::real_name(name, path) != *name));

    let mut selection = Selection { services: Vec::new(), report };
    for (name, path) in &named {
        let search = SearchPath::around(path, &extra);
        if !name.is_template() {
            selection.add(name, path, &search);
        } else if !named.iter().any(|(other, _)| other.prefix == name.prefix && other.template().is_some()) {
            selection.add_instances(name, path, &search);
        }
    }
    (0..selection.services.len()).for_each(|index| selection.add_triggers_beside(index));
    let Selection { services, report } = selection;
    for path in drop_ins.iter().filter(|path| path.is_file() || !path.exists()) {
        if !files::is_masked(path) && !report.sources.iter().any(|source| source.path == *path) {
            let help = "name its unit too; a drop-in is read from UNIT.d/*.conf".to_owned();
            report.error(
                None,
                format!("cannot import {}: no imported unit has this drop-in", path.display()),
                Some(help),
            );
        }
    }
    services
}

/// Returns the folder of drop-ins that a path is, or is in.
fn drop_in_folder(path: &Path) -> Option<&Path> {
    let folder = if path.extension()? == "conf" { path.parent()? } else { path };
    folder.extension().is_some_and(|extension| extension == "d").then_some(folder)
}

fn name_of(path: &Path, report: &Report) -> Option<UnitName> {
    match path.file_name().and_then(|name| UnitName::parse(name.to_str()?)) {
        Some(name) if matches!(&*name.suffix, "service" | "timer" | "socket") => return Some(name),
        Some(name) if OTHER_TYPES.split(' ').chain(["wants", "requires"]).any(|it| it == name.suffix) => {
            report.warning(
                None,
                format!("{} is not carried over: it is no service, timer or socket", path.display()),
                None,
            );
        }
        _ => {
            let help = "name files such as web.service, web@1.service, web.timer or web.socket".to_owned();
            report.error(None, format!("cannot import {}: its name is not that of a unit", path.display()), Some(help));
        }
    }
    None
}

impl Selection<'_> {
    fn add_instances(&mut self, template: &UnitName, path: &Path, search: &SearchPath) {
        let mut instances = search.instances(template);
        if instances.is_empty() {
            let Some(unit) = search.load(template, path, self.report) else { return };
            instances
                .extend(unit.get("DefaultInstance", |it| UnitName::parse(&template.with_instance(it).to_string())));
        }
        if instances.is_empty() {
            let example = path.with_file_name(template.with_instance("INSTANCE").to_string());
            let cause = format!("{template} is not carried over: it is a template, and has no instance");
            self.report.warning(
                None,
                cause,
                Some(format!("name one, as {}; that file need not exist", example.display())),
            );
        }
        for name in instances {
            self.add(&name, &path.with_file_name(name.to_string()), search);
        }
    }

    fn add(&mut self, name: &UnitName, path: &Path, search: &SearchPath) -> Option<()> {
        let in_force = search.find(name);
        let file = in_force.clone().filter(|_| name.instance.is_some() && !path.exists()).unwrap_or(path.to_owned());
        if let Some(other) =
            in_force.filter(|it| file.exists() && fs::canonicalize(it).ok() != fs::canonicalize(&file).ok())
        {
            let cause = format!("{name}: systemd uses {} in place of {}", other.display(), file.display());
            self.report.warning(None, cause, Some("import that file, to get what runs now".to_owned()));
        }
        if name.suffix == "service" {
            return self.add_service(name, &file, search).map(drop);
        }
        let trigger = self.load(name, &file, search)?;
        let service = activated_by(&trigger).and_then(|target| {
            let known = self.services.iter().position(|service| service.names.contains(&target));
            known.or_else(|| match search.find(&target) {
                Some(file) => self.add_service(&target, &file, search),
                None => trigger.fail(None, &format!("its service, {target}, is not beside it; name that file too")),
            })
        });
        match service.map(|index| &mut self.services[index].triggers) {
            Some(triggers) if triggers.iter().all(|other| other.name != *name) => triggers.push(trigger),
            _ => drop(trigger.report(self.report)),
        }
        Some(())
    }

    fn load(&mut self, name: &UnitName, file: &Path, search: &SearchPath) -> Option<Unit> {
        if files::is_masked(file) {
            let cause = format!("{name} is not carried over: {} is empty, which masks it", file.display());
            self.report.warning(None, cause, None);
            return None;
        }
        search.load(name, file, self.report)
    }

    /// Returns the service's index. One that is named twice, as by an alias, is there once.
    fn add_service(&mut self, name: &UnitName, file: &Path, search: &SearchPath) -> Option<usize> {
        let real_name = files::real_name(name, file);
        if let Some(index) = self.services.iter().position(|service| service.names.contains(&real_name)) {
            let service = &mut self.services[index];
            if fs::canonicalize(&service.unit.file).ok() != fs::canonicalize(file).ok() {
                service.unit.fail::<()>(None, &format!("{} has the same name; import one of the two", file.display()));
            }
            service.names.insert(name.clone());
            return Some(index);
        }
        if self.services.len() >= MAX_PROCESSES {
            self.report.error(None, format!("cannot import more than {MAX_PROCESSES} services"), None);
            return None;
        }
        let unit = self.load(name, file, search)?;
        let aliases = unit.settings.iter().filter(|setting| setting.section == "Install" && setting.key == "Alias");
        let aliases = aliases.flat_map(|setting| setting.value.split_whitespace()).filter_map(UnitName::parse);
        let names = aliases.filter(|it| search.find(it).is_none_or(|file| files::real_name(it, &file) == real_name));
        let names = names.chain([name.clone(), real_name.clone()]).collect();
        self.services.push(Service { unit, names, triggers: Vec::new(), search: search.clone() });
        Some(self.services.len() - 1)
    }

    /// Adds the timer and the socket that have the service's name, and the sockets that it asks for.
    fn add_triggers_beside(&mut self, index: usize) {
        let Service { unit, names, triggers, search } = &mut self.services[index];
        let mut listed = Vec::new();
        for (setting, word) in unit.words("Sockets") {
            match UnitName::parse(&word).filter(|name| name.suffix == "socket" && search.find(name).is_some()) {
                Some(name) => listed.push(name),
                None => unit.leave_out(setting, &format!("{word} is not beside it")),
            }
        }
        let required = unit.assignments("Requires Wants BindsTo").flat_map(|it| it.value.split_whitespace());
        let required = required.filter_map(UnitName::parse).filter(|name| name.suffix == "socket");
        let namesakes = names.iter().flat_map(|name| ["timer", "socket"].map(|suffix| name.with_suffix(suffix)));
        for name in namesakes.chain(required).chain(listed.clone()).collect::<BTreeSet<_>>() {
            let is_new = triggers.iter().all(|other| other.name != name);
            let file = search.find(&name).filter(|file| is_new && !files::is_masked(file));
            let trigger = file.and_then(|file| search.load(&name, &file, self.report));
            let is_ours = |it: &Unit| listed.contains(&name) || activated_by(it).is_some_and(|it| names.contains(&it));
            triggers.extend(trigger.filter(is_ours));
        }
    }
}

/// Returns the service that a timer or a socket starts.
fn activated_by(trigger: &Unit) -> Option<UnitName> {
    if let Some(setting) = trigger.flag("Accept") {
        trigger.leave_out(setting, "dacapo starts no process for each connection, so the socket is left out");
        return None;
    }
    let Some((setting, name)) = trigger.find("Unit Service", UnitName::parse) else {
        return Some(trigger.name.with_suffix("service"));
    };
    if name.suffix != "service" || name.is_template() {
        trigger.leave_out(setting, &format!("{name} is no service, so {} is left out", trigger.name));
        return None;
    }
    Some(name)
}
