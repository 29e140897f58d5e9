//! A service's `Type=`.

use crate::config::import::systemd::table::Table;
use crate::config::import::systemd::unit::Unit;
use crate::config::import::systemd::unit::values;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Simple,
    Notify,
    Forking,
    Oneshot,
    /// A oneshot that has something to do when it is stopped, and so needs a process that stays until then.
    Remaining,
}

pub fn read(unit: &Unit, table: &mut Table) -> Type {
    let has = |keys| !unit.list(keys).is_empty();
    let written = unit.find("Type", values::one_of("simple exec idle dbus notify notify-reload forking oneshot"));
    let kind = match written {
        Some((_, "notify" | "notify-reload")) => Type::Notify,
        Some((_, "forking")) => Type::Forking,
        Some((_, "oneshot")) => Type::Oneshot,
        None if !has("ExecStart") => Type::Oneshot,
        _ => Type::Simple,
    };
    match written {
        Some((setting, "dbus")) => {
            unit.differs(setting, "it is ready after a second, whether or not it has its bus name")
        }
        Some((setting, "forking")) if !has("PIDFile") => {
            let cause = "with no PIDFile=, dacapo cannot follow the fork, so it waits for `dacapo start`";
            unit.differs(setting, &format!("{cause}; add `pid_file`, or make it stay in the foreground"));
            table.is_held = true;
        }
        _ => {}
    }
    match unit.flag("RemainAfterExit") {
        Some(setting) if kind == Type::Oneshot && (has("ExecStop") || has("ExecStopPost")) => {
            let cause = "a `sleep` stands for it, and any process that its commands leave behind is killed";
            unit.differs(setting, &format!("{cause}; if they start a daemon, run that with `pid_file`"));
            return Type::Remaining;
        }
        Some(setting) => {
            unit.differs(setting, "it ends as `Succeeded`, and any process that it leaves behind is killed")
        }
        None => {}
    }
    kind
}
