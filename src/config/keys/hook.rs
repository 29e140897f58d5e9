//! The keys of a hook.

use std::time::Duration;

use crate::config::builder::process::ProcessBuilder;
use crate::config::syntax::command;
use crate::config::syntax::field::Field;
use crate::config::syntax::node::Value;
use crate::config::syntax::shape::{boolean, definition, either, list, scalar};
use crate::config::syntax::table::{self, Key, keys};
use crate::spec::{Handler, Hook, HookKind, HookList, ReloadAction};

pub const HOOK_KEYS: &[Key<Hook>] = keys! { |hook, field|
    /// The hook's program and its arguments.
    "command": list(scalar()) => hook.handler = Handler::Exec { exec: command::read(field)? },
    /// The hook's script for `/bin/sh -c`, in place of `command`.
    "shell": scalar() => hook.handler = Handler::Exec { exec: command::script(field)? },
    /// The hook's time limit, in place of `hooks.timeout`.
    "timeout": scalar() => hook.timeout = field.positive_duration()?,
    /// Whether to go on as if the hook had passed when it fails.
    "ignore_failure": boolean() => hook.ignore_failure = field.boolean()?,
    /// Whether the hook runs as the daemon's user, free of the process's confinement.
    "privileged": boolean() => hook.privileged = field.boolean()?,
};

const NOTHING: Handler = Handler::Exec { exec: Vec::new() };

/// The shape of a command, a table of [`HOOK_KEYS`], or a list of such tables.
pub fn hook_list() -> serde_json::Value {
    either(list(scalar()), list(definition("hook")))
}

pub fn read_hook(process: &mut ProcessBuilder, kind: HookKind, field: &Field<'_>) -> Option<()> {
    let hooks = read_list(process.spec.hooks_of(kind), field)?;
    if kind.is_for_event() {
        if hooks.0.len() > 1 {
            return field.fail("an event hook is one command", Some("use `shell` to run several".to_owned()));
        }
        if hooks.0.iter().any(|hook| hook.ignore_failure || hook.privileged) {
            return field.fail("an event hook takes neither `ignore_failure` nor `privileged`", None);
        }
    }
    process.spec.hooks.insert(kind, hooks);
    Some(())
}

pub fn read_reload_command(process: &mut ProcessBuilder, field: &Field<'_>) -> Option<()> {
    let inherited = if let Some(ReloadAction::Command(list)) = &process.spec.reload { &list.0[..] } else { &[] };
    process.spec.reload = Some(ReloadAction::Command(read_list(inherited, field)?));
    Some(())
}

/// A single hook is laid over a single one from `[defaults]`. A list replaces what was there, and is replaced.
fn read_list(inherited: &[Hook], field: &Field<'_>) -> Option<HookList> {
    let is_table = |value: &Value| matches!(value, Value::Table(_));
    let blank = || Hook::new(NOTHING, Duration::ZERO);
    if matches!(&field.node.value, Value::List(items) if items.iter().any(|item| is_table(&item.value))) {
        let read = |item: &Field<'_>| {
            if is_table(&item.node.value) { read_table(blank(), item) } else { item.expected("a list of tables alone") }
        };
        return field.list(read).map(HookList);
    }
    let base = if let [only] = inherited { only.clone() } else { blank() };
    let hook = if is_table(&field.node.value) {
        read_table(base, field)?
    } else {
        Hook::new(Handler::Exec { exec: command::read(field)? }, base.timeout)
    };
    Some(HookList(vec![hook]))
}

/// A hook with no time limit of its own is left with zero, which [`ProcessBuilder::complete`] replaces.
fn read_table(mut hook: Hook, field: &Field<'_>) -> Option<Hook> {
    let subject = format!("{}: {}", field.subject, field.key);
    let given = table::read(&Field { subject: &subject, ..*field }, HOOK_KEYS, &mut hook);
    match (given.contains_key("command"), given.contains_key("shell")) {
        (true, true) => return field.fail("it has both `command` and `shell`", None),
        (false, false) if hook.handler == NOTHING => {
            return field.fail("it has nothing to run", Some("add `command` or `shell`".to_owned()));
        }
        (false, false) => {}
        // What was granted to the command in `[defaults]` is not granted to another.
        (true, false) | (false, true) => {
            hook.privileged &= given.contains_key("privileged");
            hook.ignore_failure &= given.contains_key("ignore_failure");
        }
    }
    Some(hook)
}
