//! The kinds of value that settings have. Each function returns `None` for a text that it cannot read.

use std::time::Duration;

use crate::spec::Signal;
use crate::spec::duration::LONGEST;

/// No limit is written as dacapo's longest duration.
pub const INFINITY: Duration = LONGEST;

/// The spellings of each unit of time, and its length in seconds.
const TIME_UNITS: [(&[&str], f64); 9] = [
    (&["us", "usec", "µs", "μs"], 1e-6),
    (&["ms", "msec"], 1e-3),
    (&["", "s", "sec", "second", "seconds"], 1.0),
    (&["m", "min", "minute", "minutes"], 60.0),
    (&["h", "hr", "hour", "hours"], 3_600.0),
    (&["d", "day", "days"], 86_400.0),
    (&["w", "week", "weeks"], 604_800.0),
    (&["M", "month", "months"], 2_629_800.0),
    (&["y", "year", "years"], 31_557_600.0),
];

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Some(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Some(false),
        _ => None,
    }
}

/// Adds up numbers with units, such as `1min 30s` or `1G 512M`.
fn sum(text: &str, scale: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
        let rest = text.trim_start_matches(wanted);
        (&text[..text.len() - rest.len()], rest.trim_start())
    }
    let (mut rest, mut sum) = (text, 0.0);
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after, char::is_alphabetic);
        sum += number.parse::<f64>().ok()? * scale(unit)?;
        rest = after;
        if rest.is_empty() {
            return Some(sum);
        }
    }
}

pub fn time_span(text: &str) -> Option<Duration> {
    if text == "infinity" {
        return Some(INFINITY);
    }
    let seconds = sum(text, |unit| Some(TIME_UNITS.iter().find(|(names, _)| names.contains(&unit))?.1))?;
    Some(Duration::from_micros((seconds * 1e6).round() as u64).min(INFINITY))
}

/// Reads a time span in which 0 too means no limit.
pub fn timeout(text: &str) -> Option<Duration> {
    time_span(text).map(|span| if span.is_zero() { INFINITY } else { span })
}

/// Writes a duration in the largest unit that loses nothing.
pub fn show(span: Duration) -> String {
    let units = [("d", 86_400_000_000), ("h", 3_600_000_000), ("m", 60_000_000), ("s", 1_000_000), ("ms", 1_000)];
    match span.as_micros() {
        0 => "0s".to_owned(),
        micros => {
            let (unit, length) = units.into_iter().find(|(_, length)| micros % length == 0).unwrap_or(("us", 1));
            format!("{}{unit}", micros / length)
        }
    }
}

/// Reads a size, whose units are powers of 1024.
pub fn size(text: &str) -> Option<i64> {
    let power = |unit: &str| ["", "K", "M", "G", "T", "P", "E"].iter().position(|it| *it == unit.trim_end_matches('B'));
    let bytes = sum(text, |unit| Some(1024_f64.powi(power(unit)? as i32)))?;
    (bytes < i64::MAX as f64).then_some(bytes as i64)
}

pub fn mode(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o7777)
}

pub fn signal(text: &str) -> Option<String> {
    Signal::parse(text).ok().map(|signal| signal.to_string())
}

pub fn absolute_path(text: &str) -> Option<String> {
    text.starts_with('/').then(|| text.to_owned())
}

/// Takes off the `-` that makes a missing path no error. Returns whether it was there.
pub fn optional(text: &str) -> (bool, &str) {
    text.strip_prefix('-').map_or((false, text), |rest| (true, rest))
}

pub fn one_of(choices: &'static str) -> impl Fn(&str) -> Option<&'static str> {
    move |text| choices.split(' ').find(|choice| *choice == text)
}
