//! Timers, which become `schedule`.

use super::calendar::Calendar;
use super::table::Table;
use super::unit::Unit;
use super::unit::syntax::Setting;
use super::unit::values;

const REPEATING: &str = "OnUnitActiveSec OnUnitInactiveSec";
const ONCE: &str = "OnBootSec OnStartupSec OnActiveSec";

enum Slots {
    Calendar(Box<Calendar>, String),
    Every(String),
}

/// Returns whether the service has got a schedule.
pub fn write(timers: &[&Unit], table: &mut Table) -> bool {
    // An empty assignment to any of these resets them all.
    let keys = format!("OnCalendar {REPEATING} {ONCE}");
    let mut events: Vec<_> = timers.iter().flat_map(|it| it.list(&keys).into_iter().map(move |on| (*it, on))).collect();
    events.sort_by_key(|(_, setting)| setting.key != "OnCalendar");
    let (once, repeating): (Vec<_>, Vec<_>) = events.into_iter().partition(|(_, it)| ONCE.contains(&it.key));

    let mut slots = None;
    for (timer, setting) in &repeating {
        match add(slots.as_ref(), timer, setting) {
            Ok(more) => slots = Some(more),
            Err(cause) => timer.leave_out(setting, cause),
        }
    }
    let runs_at_start = repeating.is_empty() && !once.is_empty();
    for (timer, setting) in once {
        if runs_at_start {
            timer.differs(setting, "it runs when the daemon starts, with no delay");
        } else {
            timer.leave_out(setting, "it runs only at the slots of its schedule");
        }
    }
    let persistent = timers.iter().filter(|timer| timer.flag("Persistent").is_some()).count();
    // dacapo is never less accurate.
    timers.iter().for_each(|timer| drop(timer.list("AccuracySec")));
    match &slots {
        Some(Slots::Calendar(calendar, cron)) => {
            table.set("schedule.cron", cron.as_str());
            table.set_some("schedule.zone", calendar.zone.as_deref());
            // Without a deadline, a slot that was missed while the daemon was down would run when it is back.
            table.set_some("schedule.deadline", (persistent == 0).then_some("1m"));
        }
        Some(Slots::Every(cron)) => table.set("schedule.cron", cron.as_str()),
        None if runs_at_start => {}
        None => {
            if let Some(timer) = timers.first() {
                timer.warn(
                    "it gives no schedule, so the service waits for `dacapo start`; write `schedule.cron` for it",
                );
                table.is_held = true;
            }
        }
    }
    slots.is_some()
}

fn add(earlier: Option<&Slots>, timer: &Unit, setting: &Setting) -> Result<Slots, &'static str> {
    const ONLY_ONE: &str = "a process has one schedule, and this does not fit into the one that it has";
    let value = timer.expand(setting, &setting.value).map_err(|_| "it has a specifier that has no value")?;
    if setting.key == "OnCalendar" {
        let mut calendar = Calendar::parse(&value)?;
        if let Some(Slots::Calendar(other, _)) = earlier {
            calendar = calendar.union(other).ok_or(ONLY_ONE)?;
        }
        return calendar.cron().map(|cron| Slots::Calendar(Box::new(calendar), cron));
    } else if earlier.is_some() {
        return Err(ONLY_ONE);
    }
    let period =
        values::time_span(&value).filter(|it| it.subsec_nanos() == 0 && !it.is_zero() && *it < values::INFINITY);
    let period = values::show(period.ok_or("it is not a whole number of seconds")?);
    timer.differs(setting, &format!("it runs every {period} by the clock, which does not count from the last run"));
    Ok(Slots::Every(format!("@every {period}")))
}
