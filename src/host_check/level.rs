//! How far a config is checked against this machine.

/// What a config is read for, which decides how far it is checked against this machine.
#[derive(Clone, Copy, PartialEq)]
pub enum CheckLevel {
    /// Nothing but the text is checked.
    Text,
    /// A daemon is starting. Users and groups are not looked up, because one that is late must not keep the rest down.
    Daemon,
    /// `dacapo run` is starting.
    Run,
    /// A daemon is reloading its config.
    Reload,
    /// Workloads' paths are looked at too. A daemon does not depend on that, because one dead mount would hang it.
    Check,
}
