//! The keys of `[daemon]`.

use super::field::Field;
use super::table::{Key, keys};
use crate::spec::DaemonSpec;

pub const KEYS: &[Key<DaemonSpec>] = keys! { |daemon, field|
    "listen" => daemon.listen = Some(address(field)?),
    "restart_budget.per_second" => daemon.restart_budget.per_second = field.number(0.0..=1e6)?,
    "restart_budget.burst" => daemon.restart_budget.burst = field.integer(1..=1_000_000)?,
    "history" => daemon.history = field.integer(1..=1_000_000)?,
    "cgroups" => daemon.cgroups = field.word()?,
    "log_level" => daemon.log_level = field.word()?,
    "log_format" => daemon.log_format = field.word()?,
    "runtime" => daemon.runtime = super::command::read(field)?,
    "insecure_registries" => daemon.insecure_registries = field.list(|host| host.text().map(str::to_owned))?,
    "control_group" => daemon.control_group = Some(field.text()?.to_owned()),
};

/// `HOST:PORT`, or `:PORT` for every interface.
fn address(field: &Field<'_>) -> Option<String> {
    let text = field.text()?;
    match text.rsplit_once(':').filter(|(host, port)| port.parse::<u16>().is_ok() && !host.contains(['/', ' '])) {
        Some(("", port)) => Some(format!("0.0.0.0:{port}")),
        Some(_) => Some(text.to_owned()),
        None => field.expected(r#"an address and a port, such as "127.0.0.1:9757""#),
    }
}
