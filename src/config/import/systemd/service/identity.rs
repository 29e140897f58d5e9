//! The user and the group that a service runs as.

use crate::config::import::systemd::unit::Unit;

#[derive(Default)]
pub struct Identity {
    pub user: Option<String>,
    pub group: Option<String>,
}

impl Identity {
    pub fn read(unit: &Unit) -> Self {
        // A name that cannot be read is an error, since the process would otherwise run as root.
        let name = |key| {
            let setting = unit.list(key).pop()?;
            let name = unit.expand(setting, &setting.value).ok().filter(|name| is_account(name));
            name.or_else(|| unit.fail(Some(setting), "it is neither a name nor a number"))
        };
        let (mut user, group) = (name("User"), name("Group"));
        if let Some(setting) = unit.flag("DynamicUser") {
            let user = user.get_or_insert_with(|| "nobody".to_owned());
            unit.confines_less(
                setting,
                &format!("no user is made for it, and it runs as {user}; give it one of its own"),
            );
        }
        Self { user, group }
    }

    pub fn is_root(&self) -> bool {
        matches!(self.user.as_deref(), None | Some("root" | "0"))
    }
}

pub fn is_account(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && !name.contains(|c: char| c.is_control() || c.is_whitespace() || ":/\"'".contains(c))
}
