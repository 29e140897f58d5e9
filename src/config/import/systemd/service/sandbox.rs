//! Confinement: the settings that become `sandbox` and `capabilities`.

use std::collections::BTreeSet;
use std::path::Path;

use super::directories::Directories;
use super::identity::Identity;
use crate::config::import::systemd::table::Table;
use crate::config::import::systemd::unit::Unit;
use crate::config::import::systemd::unit::values;
use crate::spec::{CAPABILITIES, Capabilities};

pub fn write(unit: &Unit, identity: &Identity, directories: &Directories, table: &mut Table) {
    let is_dynamic = unit.flag("DynamicUser").is_some();
    let private_tmp = unit.get("PrivateTmp", |text| values::boolean(text).or((text == "disconnected").then_some(true)));
    let has_private_tmp = is_dynamic || private_tmp == Some(true);
    file_system(unit, is_dynamic, has_private_tmp, directories, table);
    if has_private_tmp {
        table.set("sandbox.private_tmp", true);
    }
    if unit.flag("NoNewPrivileges").is_some() || is_dynamic {
        table.set("sandbox.no_new_privileges", true);
    }
    capabilities(unit, identity, table);
    if let Some(setting) = unit.list("RootDirectory RootImage").pop() {
        unit.leave_out(setting, "it would run on the host's files, so it waits for `dacapo start`; see `rootfs`");
        table.is_held = true;
    }
}

fn file_system(unit: &Unit, is_dynamic: bool, has_private_tmp: bool, directories: &Directories, table: &mut Table) {
    let level = |words| {
        move |text: &str| values::boolean(text).map(|on| if on { "yes" } else { "no" }).or(values::one_of(words)(text))
    };
    let system = unit.get("ProtectSystem", level("full strict"));
    let mut read_only: Vec<&str> = match system {
        Some("yes") => vec!["/usr", "-/boot", "-/efi"],
        Some("full") => vec!["/usr", "-/boot", "-/efi", "/etc"],
        _ => Vec::new(),
    };
    if let Some((setting, home)) = unit.find("ProtectHome", level("read-only tmpfs")).filter(|(_, home)| *home != "no")
    {
        read_only.extend(["-/home", "-/root", "-/run/user"]);
        if home != "read-only" {
            unit.confines_less(setting, "the home folders are read-only, but not hidden");
        }
    }
    let paths = |keys| {
        let paths = unit.words(keys).into_iter().filter_map(|(setting, word)| {
            let (is_optional, path) = values::optional(&word);
            let path = values::absolute_path(path.strip_prefix('+').unwrap_or(path));
            if path.is_none() {
                unit.leave_out(setting, &format!("{word:?} is not an absolute path"));
            }
            path.map(|path| {
                (setting, if is_optional || directories.contain(&path) { format!("-{path}") } else { path })
            })
        });
        paths.collect::<Vec<_>>()
    };
    let mut listed = paths("ReadOnlyPaths ReadOnlyDirectories");
    let is_tmp = |path: &str| ["/tmp", "/var/tmp"].map(Path::new).contains(&plain(path));
    for (setting, path) in listed.extract_if(.., |(_, path)| has_private_tmp && is_tmp(path)) {
        unit.confines_less(setting, &format!("its private {} can be written", plain(&path).display()));
    }
    let writable = paths("ReadWritePaths ReadWriteDirectories").into_iter().map(|(_, path)| path);
    // These folders are made at each start, so `check` must not ask for them.
    let mut writable: Vec<_> = writable.chain(directories.writable().map(|path| format!("-{path}"))).collect();
    read_only.extend(listed.iter().map(|(_, path)| path.as_str()));
    let closed: BTreeSet<_> = read_only.iter().map(|path| plain(path)).collect();
    writable.retain(|path| !closed.contains(plain(path)));

    let is_all = system == Some("strict") || is_dynamic || closed.contains(Path::new("/"));
    if is_all && writable.extract_if(.., |path| plain(path) == Path::new("/")).count() == 0 {
        table.set("sandbox.read_only", true);
        let open = writable.iter().map(|path| values::optional(path).1).chain(["/dev", "/proc", "/sys"]);
        let open: BTreeSet<_> = open.map(Path::new).collect();
        for (setting, path) in listed.iter().map(|(setting, path)| (setting, values::optional(path).1)) {
            if let Some(above) = Path::new(path).ancestors().find(|above| open.contains(above)) {
                unit.confines_less(setting, &format!("{path} can be written, as all of {} can", above.display()));
            }
        }
    } else if read_only.is_empty() {
        return;
    } else {
        table.set("sandbox.read_only", read_only);
    }
    table.set_some("sandbox.writable", Some(writable).filter(|paths| !paths.is_empty()));
}

/// Returns a listed path without its `-`.
fn plain(listed: &str) -> &Path {
    Path::new(values::optional(listed).1)
}

fn capabilities(unit: &Unit, identity: &Identity, table: &mut Table) {
    let all = BTreeSet::from(CAPABILITIES);
    let bounding = capability_set(unit, "CapabilityBoundingSet", &all);
    let ambient = &capability_set(unit, "AmbientCapabilities", &BTreeSet::new()) & &bounding;
    // For a user, `add` grants what it names, which the bounding set alone must not do.
    let (added, dropped) = match identity.is_root() {
        // The daemon must have all that `add` names, so a set that leaves out only a few is written as those few.
        true if bounding.len() > all.len() / 2 => (BTreeSet::new(), Vec::from_iter(&all - &bounding)),
        true => (bounding, vec!["ALL"]),
        false if ambient == bounding && bounding != all => (ambient, vec!["ALL"]),
        false => (ambient, Vec::from_iter(&all - &bounding)),
    };
    table.set_some("capabilities.drop", Some(dropped).filter(|names| !names.is_empty()));
    table.set_some("capabilities.add", Some(Vec::from_iter(added)).filter(|names| !names.is_empty()));
}

/// The first assignment replaces the default. Later ones add to the set, or with `~` take from it.
fn capability_set(unit: &Unit, key: &str, default: &BTreeSet<&'static str>) -> BTreeSet<&'static str> {
    let mut set = default.clone();
    for setting in unit.assignments(key) {
        setting.is_handled.set(true);
        let (is_inverted, names) = setting.value.strip_prefix('~').map_or((false, &*setting.value), |it| (true, it));
        let mut named = BTreeSet::new();
        for name in names.split_whitespace().map(|name| name.trim_matches(['"', '\''])) {
            match Capabilities::parse(name).ok().and_then(|name| CAPABILITIES.into_iter().find(|it| *it == name)) {
                Some(name) => drop(named.insert(name)),
                None => unit.differs(setting, &format!("{name:?} is no capability, and is ignored")),
            }
        }
        set = match (named.is_empty() || set == *default, is_inverted) {
            (true, false) => named,
            (true, true) => &BTreeSet::from(CAPABILITIES) - &named,
            (false, false) => &set | &named,
            (false, true) => &set - &named,
        };
    }
    set
}
