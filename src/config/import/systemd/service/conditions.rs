//! The conditions and assertions about paths, which become a test before each start.

use super::script::Runnable;
use super::shell::quote;
use crate::config::import::systemd::unit::Unit;

/// Each check, and the options of test(1) that make it.
const CHECKS: [(&str, &[&str]); 5] = [
    ("PathExists", &["-e"]),
    ("PathIsDirectory", &["-d"]),
    ("PathIsSymbolicLink", &["-L"]),
    ("FileNotEmpty", &["-f", "-s"]),
    ("FileIsExecutable", &["-f", "-x"]),
];
pub const NOT_SKIPPED: &str = "where it does not hold, the start fails, and systemd would skip it";

/// Returns a hook for each that can be tested. They are privileged, since systemd makes these tests as root.
pub fn hooks(unit: &Unit) -> Vec<toml::Table> {
    let mut hooks = Vec::new();
    for kind in ["Condition", "Assert"] {
        // An empty assignment to any of them resets them all.
        let keys = unit.settings.iter().map(|setting| setting.key.as_str()).filter(|key| key.starts_with(kind));
        let keys = Vec::from_iter(keys.collect::<std::collections::BTreeSet<_>>().into_iter().take(100)).join(" ");
        for setting in unit.list(&keys).into_iter().filter(|setting| setting.key.starts_with(kind)) {
            let value = unit.expand(setting, &setting.value).unwrap_or_default();
            let (not, path) = value.strip_prefix('!').map_or(("", &*value), |path| ("! ", path.trim_start()));
            let check = CHECKS.iter().find(|(name, _)| *name == &setting.key[kind.len()..] && path.starts_with('/'));
            let Some((_, options)) = check else {
                unit.leave_out(setting, "it starts whether or not this holds");
                continue;
            };
            if kind == "Condition" {
                unit.differs(setting, NOT_SKIPPED);
            }
            let tests: Vec<_> = options.iter().map(|option| format!("[ {option} {} ]", quote(path))).collect();
            let message = quote(&format!("{}={value} does not hold", setting.key));
            let script = format!("{not}{{ {}; }} || {{ printf '%s\\n' {message} >&2; exit 1; }}", tests.join(" && "));
            hooks.push(Runnable::Shell(script).into_privileged_hook());
        }
    }
    hooks
}
