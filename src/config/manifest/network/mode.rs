//! Whether a manifest's pod is on the host's network or a private one.

use crate::config::manifest::template::Template;
use crate::spec::NetworkMode;

pub const HOW_TO_BE_PRIVATE: &str = r#"give each pod a network with --network private, or daemon.network = "private""#;

pub fn of(template: &Template<'_>) -> NetworkMode {
    if is_private_by_default(template) && !template.on_host && template.spec.flag("hostNetwork") != Some(true) {
        NetworkMode::Private
    } else {
        NetworkMode::Host
    }
}

pub fn is_private(template: &Template<'_>) -> bool {
    of(template) == NetworkMode::Private
}

pub fn is_private_by_default(Template { context, .. }: &Template<'_>) -> bool {
    context.defaults.network.unwrap_or(context.daemon.network) == NetworkMode::Private
}
