//! The keys of a hook.

use std::time::Duration;

use crate::config::builder::process::ProcessBuilder;
use crate::config::syntax::command;
use crate::config::syntax::field::Field;
use crate::config::syntax::node::Value;
use crate::config::syntax::shape::{list, scalar};
use crate::config::syntax::table::{self, Key, keys};
use crate::spec::{Handler, Hook, HookKind};

pub const HOOK_KEYS: &[Key<Hook>] = keys! { |hook, field|
    /// The hook's program and its arguments.
    "command": list(scalar()) => hook.handler = Handler::Exec { exec: command::read(field)? },
    /// The hook's script for `/bin/sh -c`, in place of `command`.
    "shell": scalar() => hook.handler = Handler::Exec { exec: command::script(field)? },
    /// The hook's time limit, in place of `hooks.timeout`.
    "timeout": scalar() => hook.timeout = field.positive_duration()?,
};

/// Reads a command, or a table of [`HOOK_KEYS`]. A hook with no time limit of its own is left with zero, which
/// [`ProcessBuilder::complete`] replaces.
pub fn read_hook(process: &mut ProcessBuilder, kind: HookKind, field: &Field<'_>) -> Option<()> {
    let nothing = Handler::Exec { exec: Vec::new() };
    let hook = process
        .spec
        .hooks
        .entry(kind)
        .or_insert_with(|| Box::new(Hook { handler: nothing.clone(), timeout: Duration::ZERO }));
    if !matches!(field.node.value, Value::Table(_)) {
        hook.handler = Handler::Exec { exec: command::read(field)? };
        return Some(());
    }
    let subject = format!("{}: {}", field.subject, field.key);
    let given = table::read(&Field { subject: &subject, ..*field }, HOOK_KEYS, hook);
    let has_command = given.contains_key("command");
    let has_shell = given.contains_key("shell");
    if has_command && has_shell {
        return field.fail("it has both `command` and `shell`", None);
    }
    if !has_command && !has_shell && hook.handler == nothing {
        return field.fail("it has nothing to run", Some("add `command` or `shell`".to_owned()));
    }
    Some(())
}
