//! Turning the calendar events of systemd.time(7) into cron expressions, where they name exactly the same times.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::config::machine;
use crate::spec::Slots;

const SHORTHANDS: [(&str, &str); 9] = [
    ("minutely", "*:*"),
    ("hourly", "*:0"),
    ("daily", "0:0"),
    ("weekly", "Mon"),
    ("monthly", "*-1"),
    ("quarterly", "1,4,7,10-1"),
    ("semiannually", "1,7-1"),
    ("yearly", "1-1"),
    ("annually", "1-1"),
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// The values of the second, and then of cron's five fields.
const RANGES: [RangeInclusive<u32>; 6] = [0..=59, 0..=59, 0..=23, 1..=31, 1..=12, 0..=6];
const MALFORMED: &str = "it is not a calendar event that cron has a form for";

#[derive(Clone)]
pub struct Calendar {
    /// The values that match, in the order of [`RANGES`].
    fields: [BTreeSet<u32>; 6],
    pub zone: Option<String>,
}

impl Calendar {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let mut words: Vec<_> = text.split_whitespace().collect();
        let has_zone = words.len() > 1;
        let zone = words.pop_if(|word| has_zone && machine::time_zone(word).is_some()).map(str::to_owned);
        if let [word] = &mut words[..] {
            *word = SHORTHANDS.iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map_or(*word, |it| it.1);
        }
        let mut words = words.into_iter().peekable();
        let weekdays = words.next_if(|word| word.starts_with(char::is_alphabetic));
        let date = words.next_if(|word| !word.contains(':')).unwrap_or("*-*");
        let time = words.next().unwrap_or("0:0");
        let (month, day) = match date.split('-').collect::<Vec<_>>()[..] {
            _ if date.contains('~') => return Err("cron cannot count days from the end of a month"),
            ["*", month, day] | [month, day] => (month, day),
            [_, _, _] => return Err("cron has no years"),
            _ => return Err(MALFORMED),
        };
        let (hour, minute, second) = match time.split(':').collect::<Vec<_>>()[..] {
            [hour, minute] if words.peek().is_none() => (hour, minute, "0"),
            [hour, minute, second] if words.peek().is_none() => (hour, minute, second),
            _ => return Err(MALFORMED),
        };
        let mut fields = RANGES.map(BTreeSet::from_iter);
        for (index, text) in [second, minute, hour, day, month].into_iter().enumerate() {
            fields[index] = numbers(text, &RANGES[index]).ok_or(MALFORMED)?;
        }
        if let Some(text) = weekdays {
            fields[5] = days_of_week(text).ok_or(MALFORMED)?;
        }
        Ok(Self { fields, zone })
    }

    /// Returns the event that has the times of both, if they differ in no more than one field.
    pub fn union(&self, other: &Self) -> Option<Self> {
        let differing = self.fields.iter().zip(&other.fields).filter(|(ours, theirs)| ours != theirs).count();
        let fields = std::array::from_fn(|index| &self.fields[index] | &other.fields[index]);
        (differing <= 1 && self.zone == other.zone).then(|| Self { fields, zone: self.zone.clone() })
    }

    pub fn cron(&self) -> Result<String, &'static str> {
        let [_, minute, hour, day, month, weekday] = std::array::from_fn(|it| field(&self.fields[it], &RANGES[it]));
        let cron = format!("{minute} {hour} {day} {month} {weekday}");
        let seconds = &self.fields[0];
        if *seconds != BTreeSet::from([0]) {
            let period = 60 / seconds.len();
            let is_even = seconds.iter().copied().eq((0..60).step_by(period)) && 60 % period == 0;
            return (is_even && cron == "* * * * *").then(|| format!("@every {period}s")).ok_or("cron has no seconds");
        } else if day != "*" && weekday != "*" {
            return Err("systemd asks for both the date and the weekday, and cron for either");
        }
        Slots::parse(&cron).map(|_| cron).map_err(|_| "that date never comes")
    }
}

/// Reads a list of `N`, `N..M`, `N/STEP` and `N..M/STEP`, or `*`.
fn numbers(text: &str, range: &RangeInclusive<u32>) -> Option<BTreeSet<u32>> {
    if text == "*" {
        return Some(range.clone().collect());
    }
    let number = |text: &str| text.parse().ok().filter(|number| range.contains(number));
    let mut all = BTreeSet::new();
    for item in text.split(',') {
        let (span, step) = item.split_once('/').map_or((item, None), |(span, step)| (span, Some(step)));
        let (first, last) = match span.split_once("..") {
            Some((first, last)) => (number(first)?, number(last)?),
            None => (number(span)?, if step.is_some() { *range.end() } else { number(span)? }),
        };
        let step = step.map_or(Some(1), |step| step.parse().ok()).filter(|step| *step > 0 && first <= last)?;
        all.extend((first..=last).step_by(step));
    }
    Some(all)
}

/// systemd's week begins on Monday, and cron's on Sunday.
fn days_of_week(text: &str) -> Option<BTreeSet<u32>> {
    let day = |name: &str| WEEKDAYS.iter().zip(1..).find(|(it, _)| [*it, &it[..3]].contains(&name)).map(|it| it.1);
    let mut all = BTreeSet::new();
    for item in text.to_lowercase().trim_end_matches(',').split(',') {
        let (first, last) = item.split_once("..").or(item.split_once('-')).unwrap_or((item, item));
        let days: RangeInclusive<u32> = day(first)?..=day(last)?;
        all.extend(Some(days).filter(|days| !days.is_empty())?.map(|day| day % 7));
    }
    Some(all)
}

fn field(values: &BTreeSet<u32>, range: &RangeInclusive<u32>) -> String {
    if values.len() == range.clone().count() {
        return "*".to_owned();
    }
    // Some crons take a day that begins with `*` as no restriction, so only minutes are written with a step.
    let is_step = |step: &usize| *range == (0..=59) && values.iter().copied().eq(range.clone().step_by(*step));
    if let Some(step) = (2..=30).find(is_step) {
        return format!("*/{step}");
    }
    let values = Vec::from_iter(values.iter().copied());
    let runs = values.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
