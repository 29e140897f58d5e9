//! Durations as people write them: `250ms`, `1m30s`, `1d`, or a bare number of seconds.

use std::time::Duration;

use serde::Serializer;

/// The longest duration is far beyond any use, and small enough that sums of times cannot overflow.
pub const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

/// The spellings of each unit, and its length in seconds.
const UNITS: [(&[&str], f64); 6] = [
    (&["d", "day", "days"], 86_400.0),
    (&["h", "hr", "hour", "hours"], 3_600.0),
    (&["m", "min", "mins", "minute", "minutes"], 60.0),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["ms"], 1e-3),
    (&["us", "µs"], 1e-6),
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DurationError {
    #[error(r#"{0:?} is not a duration, such as "250ms", "1m30s", "2h" or "1d""#)]
    Malformed(String),
    #[error("a duration must be between 0 and 3650 days")]
    OutOfRange,
}

pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let invalid = || DurationError::Malformed(text.to_owned());
    let lower = text.to_lowercase();
    let mut rest = lower.trim();
    if let Ok(seconds) = rest.parse::<f64>() {
        return from_seconds(seconds);
    }
    let mut seconds = 0.0;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after, char::is_alphabetic);
        let (_, scale) = UNITS.iter().find(|(names, _)| names.contains(&unit)).ok_or_else(invalid)?;
        seconds += number.parse::<f64>().map_err(|_| invalid())? * scale;
        rest = after;
        if rest.is_empty() {
            return from_seconds(seconds);
        }
    }
}

fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, tail) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
    (head, tail.trim_start())
}

pub fn from_seconds(seconds: f64) -> Result<Duration, DurationError> {
    Duration::try_from_secs_f64(seconds).ok().filter(|duration| *duration <= LONGEST).ok_or(DurationError::OutOfRange)
}

/// Rounds a duration for reading: `250ms`, `1.5s`, `1m30s`, `2d3h`.
pub fn show(duration: Duration) -> String {
    let millis = (duration.as_secs_f64() * 1e3).round() as u64;
    match millis {
        0 => "0s".to_owned(),
        1..1_000 => format!("{millis}ms"),
        1_000..59_950 => format!("{}s", (millis as f64 / 100.0).round() / 10.0),
        _ => {
            let seconds = (millis + 500) / 1_000;
            [(seconds / 86_400, 'd'), (seconds / 3_600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')]
                .into_iter()
                .skip_while(|(count, _)| *count == 0)
                .take(2)
                .filter(|(count, _)| *count > 0)
                .map(|(count, unit)| format!("{count}{unit}"))
                .collect()
        }
    }
}

/// In JSON, a duration is a number of seconds.
pub fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    match duration.subsec_nanos() {
        0 => serializer.serialize_u64(duration.as_secs()),
        _ => serializer.serialize_f64(duration.as_secs_f64()),
    }
}

pub fn optional_seconds<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    match duration {
        Some(duration) => seconds(duration, serializer),
        None => serializer.serialize_none(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        let cases = [
            ("250ms", 250),
            ("1m30s", 90_000),
            (" 1m 30 s ", 90_000),
            ("2H", 7_200_000),
            ("1d", 86_400_000),
            ("10", 10_000),
            ("0.5", 500),
            ("1.5s", 1_500),
            ("5 minutes", 300_000),
        ];
        for (text, millis) in cases {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text:?}");
        }
    }

    #[test]
    fn what_is_not_a_duration_is_refused() {
        for text in ["", "s", "-5s", "-1", "1m30", "1,5s", "1..5s", "5 fortnights", "nan", "inf", "1e99", "99999d"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn durations_are_shown_rounded() {
        let cases = [
            (0, "0s"),
            (250, "250ms"),
            (1_540, "1.5s"),
            (10_000, "10s"),
            (59_990, "1m"),
            (160_000, "2m40s"),
            (90_061_000, "1d1h"),
        ];
        for (millis, text) in cases {
            assert_eq!(show(Duration::from_millis(millis)), text);
        }
    }
}
