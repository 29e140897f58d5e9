//! When a scheduled job is due.

use std::sync::Arc;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};

use super::duration::{self, DurationError, optional_seconds};
use super::words::words;

/// The longest expression is twice what it takes to list every value of every field.
const LONGEST: usize = 1000;

/// Dates fall on the same weekdays again after this many years.
const CALENDAR_CYCLE: i16 = 28;

/// This many steps count the slots of any expression for over a year.
const MOST_COUNTING_STEPS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Schedule {
    pub cron: Slots,
    #[serde(serialize_with = "zone_name")]
    pub zone: TimeZone,
    pub overlap: Overlap,
    /// How late a slot may still start.
    #[serde(serialize_with = "optional_seconds")]
    pub deadline: Option<Duration>,
}

words! {
    pub enum Overlap { Forbid = "forbid", Replace = "replace" }
}

/// The times that a cron expression names.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Slots {
    pub text: String,
    #[serde(skip)]
    recurrence: Recurrence,
}

#[derive(Clone, Debug, PartialEq)]
enum Recurrence {
    Calendar(Arc<Cron>),
    /// A slot comes at each multiple of this many seconds since 1970.
    Every(i64),
}

#[derive(Debug, thiserror::Error)]
pub enum CronError {
    #[error(
        "{0:?} is not five fields (minute, hour, day, month, weekday), or one of @hourly, @daily, \
         @weekly, @monthly, @yearly and @every DURATION"
    )]
    Malformed(String),
    #[error(transparent)]
    Field(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error("@every takes a whole number of seconds, from 1s")]
    Period,
    #[error("the time zone has a setting of its own")]
    HasZone,
    #[error("that date never comes")]
    Never,
    #[error("it is longer than the limit of {LONGEST} bytes")]
    TooLong,
}

impl Slots {
    pub fn parse(text: &str) -> Result<Self, CronError> {
        if text.len() > LONGEST {
            return Err(CronError::TooLong);
        }
        let fields: Vec<String> = text.split_whitespace().map(str::to_lowercase).collect();
        let fields: Vec<&str> = fields.iter().map(String::as_str).collect();
        let recurrence = match fields[..] {
            ["@every", ref period @ ..] => match duration::parse(&period.concat())? {
                period if period.subsec_nanos() == 0 && !period.is_zero() => Recurrence::Every(period.as_secs() as i64),
                _ => return Err(CronError::Period),
            },
            ["@hourly"] => calendar(["0", "*", "*", "*", "*"])?,
            ["@daily" | "@midnight"] => calendar(["0", "0", "*", "*", "*"])?,
            ["@weekly"] => calendar(["0", "0", "*", "*", "0"])?,
            ["@monthly"] => calendar(["0", "0", "1", "*", "*"])?,
            ["@yearly" | "@annually"] => calendar(["0", "0", "1", "1", "*"])?,
            [zone, ..] if zone.contains("tz=") => return Err(CronError::HasZone),
            [minute, hour, day, month, weekday] => calendar([minute, hour, day, month, weekday])?,
            _ => return Err(CronError::Malformed(text.to_owned())),
        };
        Ok(Self { text: text.trim().to_owned(), recurrence })
    }
}

fn calendar(fields: [&str; 5]) -> Result<Recurrence, CronError> {
    let fields = fields.map(|field| if matches!(field, "*/1" | "?") { "*" } else { field });
    let [minute, hour, day, month, weekday] = fields;
    let weekday = weekday.split(',').map(ending_on_saturday).collect::<Vec<_>>().join(",");
    // A job for every hour keeps its pace when the clocks change. Any other runs each wall time once.
    let rule = if hour == "*" { FixedTimeRule::NoWildcard } else { FixedTimeRule::All };
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
    let cron = parser
        .fixed_time_rule(rule)
        .build()
        .parse(&[minute, hour, day, month, &weekday].join(" "))
        .map_err(|error| CronError::Field(Box::new(error)))?;
    // The search gives up only at its last year, so one that starts a cycle before that is short and misses nothing.
    let year = croner::YEAR_UPPER_LIMIT as i16 - CALENDAR_CYCLE - 1;
    match cron.find_next_occurrence(&jiff::civil::date(year, 1, 1).at(0, 0, 0, 0), true) {
        Ok(_) => Ok(Recurrence::Calendar(Arc::new(cron))),
        Err(_) => Err(CronError::Never),
    }
}

/// In robfig/cron, which Kubernetes uses, `N/STEP` ends at 6. croner would go on to 7, which is Sunday again.
fn ending_on_saturday(weekdays: &str) -> String {
    let is_one_day = |day: &str| !matches!(day, "" | "7") && day.chars().all(|c| c.is_ascii_alphanumeric());
    match weekdays.split_once('/') {
        Some((first, step)) if is_one_day(first) => format!("{first}-6/{step}"),
        _ => weekdays.to_owned(),
    }
}

impl Schedule {
    /// The name of a host's zone that has no IANA name.
    pub const UNNAMED_ZONE: &str = "local";

    /// The first slot that is later than `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.cron.recurrence {
            Recurrence::Calendar(cron) => Some(cron.find_next_occurrence(&self.local(time)?, false).ok()?.timestamp()),
            Recurrence::Every(period) => {
                Timestamp::from_second((time.as_second().div_euclid(*period) + 1) * period).ok()
            }
        }
    }

    /// The last slot that is not later than `time`.
    pub fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.cron.recurrence {
            Recurrence::Calendar(cron) => {
                Some(cron.find_previous_occurrence(&self.local(time)?, true).ok()?.timestamp())
            }
            Recurrence::Every(period) => Timestamp::from_second(time.as_second().div_euclid(*period) * period).ok(),
        }
    }

    /// The number of slots from the slot `first` to the slot `last`, with both. What is left after
    /// [`MOST_COUNTING_STEPS`] is estimated from their rate.
    pub fn count(&self, first: Timestamp, last: Timestamp) -> u64 {
        let seconds_to = |time: Timestamp| time.as_second().abs_diff(first.as_second());
        let cron = match &self.cron.recurrence {
            Recurrence::Calendar(cron) => cron,
            Recurrence::Every(period) => return seconds_to(last) / period.unsigned_abs() + 1,
        };
        let (mut count, mut slot) = (0, first);
        for _ in 0..MOST_COUNTING_STEPS {
            let (slots, counted_to) =
                self.rest_of_hour(cron, slot).filter(|(_, end)| *end <= last).unwrap_or((1, slot));
            count += slots;
            let Some(next) = self.after(counted_to).filter(|next| *next <= last) else { return count };
            slot = next;
        }
        count * seconds_to(last) / seconds_to(slot).max(1) + 1
    }

    /// The number of slots from this one to the end of its hour, and that hour's last second, unless the clocks change
    /// about then.
    fn rest_of_hour(&self, cron: &Cron, slot: Timestamp) -> Option<(u64, Timestamp)> {
        const NEAR: Duration = Duration::from_secs(3 * 3600);
        if self.zone.to_offset(slot.checked_sub(NEAR).ok()?) != self.zone.to_offset(slot.checked_add(NEAR).ok()?) {
            return None;
        }
        let minute = u32::from(self.zone.to_datetime(slot).minute().unsigned_abs());
        let slots = (minute..60).filter(|minute| matches!(cron.pattern.minute_match(*minute), Ok(true))).count();
        Some((slots as u64, slot + Duration::from_secs(u64::from(60 - minute) * 60 - 1)))
    }

    fn local(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(jiff::ZonedDateTime::new(Timestamp::from_second(time.as_second()).ok()?, self.zone.clone()))
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or(Self::UNNAMED_ZONE)
    }
}

fn zone_name<S: Serializer>(zone: &TimeZone, serializer: S) -> Result<S::Ok, S::Error> {
    zone.iana_name().filter(|name| *name != Schedule::UNNAMED_ZONE).serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wall_time_has_one_slot_when_the_clocks_change() {
        // Berlin skips from 02:00 to 03:00 at 01:00Z on 29 March, and repeats that hour from 01:00Z on 25 October.
        let cases = [
            ("30 2 * * *", "2026-03-28T12:00Z", "03-29T01:00 03-30T00:30"),
            ("0,30 2 * * *", "2026-03-28T12:00Z", "03-29T01:00 03-30T00:00"),
            ("30 */2 * * *", "2026-03-29T00:00Z", "03-29T01:00 03-29T02:30"),
            ("30 2 * * *", "2026-10-24T12:00Z", "10-25T00:30 10-26T01:30"),
            ("30 1-3 * * *", "2026-10-25T00:00Z", "10-25T00:30 10-25T02:30"),
            ("30 * * * *", "2026-10-25T00:00Z", "10-25T00:30 10-25T01:30 10-25T02:30"),
            ("0 0 13 * FRI", "2026-01-08T00:00Z", "01-08T23:00 01-12T23:00"),
            ("0 0 */1 * fri", "2026-01-08T00:00Z", "01-08T23:00 01-15T23:00"),
            ("5/20 * ? * *", "2026-01-08T00:00Z", "01-08T00:05 01-08T00:25"),
            ("0 12 * * 1/2", "2026-01-08T00:00Z", "01-09T11:00 01-12T11:00 01-14T11:00"),
            ("0 12 * * SUN/3,fri/2", "2026-01-08T00:00Z", "01-09T11:00 01-10T11:00 01-11T11:00 01-14T11:00"),
            ("0 12 * * 6/1", "2026-01-08T00:00Z", "01-10T11:00 01-17T11:00"),
            ("0 21/2 29/2 1/11 *", "2026-01-30T00:00Z", "01-31T20:00 01-31T22:00 12-29T20:00"),
            ("@every 90m", "2026-01-08T00:00Z", "01-08T01:30 01-08T03:00"),
        ];
        for (cron, from, expected) in cases {
            let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
            let schedule =
                Schedule { cron: Slots::parse(cron).unwrap(), zone, overlap: Overlap::Forbid, deadline: None };
            let mut time: Timestamp = from.parse().unwrap();
            for expected in expected.split(' ') {
                time = schedule.after(time).unwrap();
                assert_eq!(time, format!("2026-{expected}Z").parse().unwrap(), "{cron} from {from}");
                assert_eq!(schedule.latest(time + Duration::from_millis(1500)), Some(time), "{cron} from {from}");
            }
        }
    }

    #[test]
    fn slots_are_counted_as_they_would_have_come() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        for cron in ["*/7 * * * *", "0,30 1-3 * * *", "30 2 * * *", "5 4 * * FRI", "@every 90m"] {
            let cron = Slots::parse(cron).unwrap();
            let schedule = Schedule { cron, zone: zone.clone(), overlap: Overlap::Forbid, deadline: None };
            for from in ["2026-03-28T12:10Z", "2026-10-24T12:10Z"] {
                let first = schedule.after(from.parse().unwrap()).unwrap();
                let slots = std::iter::successors(Some(first), |slot| schedule.after(*slot));
                for (count, last) in (1..=300).zip(slots).step_by(23) {
                    assert_eq!(schedule.count(first, last), count, "{} from {from}", schedule.cron.text);
                }
            }
        }
    }

    #[test]
    fn what_is_not_a_schedule_is_refused() {
        for text in
            ["", "* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *", "@reboot", "@every 0s", "TZ=UTC * * * * *"]
        {
            assert!(Slots::parse(text).is_err(), "{text:?}");
        }
    }
}
