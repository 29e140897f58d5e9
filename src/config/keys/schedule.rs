//! The values of the `schedule` keys, which pods and processes share.

use jiff::tz::TimeZone;

use crate::config::machine;
use crate::config::syntax::field::Field;
use crate::spec::Slots;

pub fn cron(field: &Field<'_>) -> Option<Slots> {
    const PARSED_CRON: usize = 8 << 10;
    field.charge(PARSED_CRON)?;
    field.or_fail(Slots::parse(field.not_in_run_only()?.text()?))
}

pub fn zone(field: &Field<'_>) -> Option<TimeZone> {
    let name = field.not_in_run_only()?.text()?;
    machine::time_zone(name).or_else(|| {
        let known = machine::time_zone_names();
        let help = field.report.suggest(name, known.iter().map(String::as_str));
        field.fail(format_args!("{name:?} is not a time zone, such as \"Europe/Berlin\" or \"UTC\""), help)
    })
}
