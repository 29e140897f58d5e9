//! The values of `--since` and `--until`.

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;

use crate::spec::duration::{self, DurationError};

/// Reads a duration before now, or a time in RFC 3339.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    match duration::parse(text) {
        Ok(ago) => Timestamp::now().checked_sub(ago).map_err(|error| error.to_string()),
        Err(error @ DurationError::OutOfRange) => Err(error.to_string()),
        Err(DurationError::Malformed(_)) => parse_time(text.trim()),
    }
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    text.parse().or_else(|error| match Pieces::parse(text) {
        // The last day of 9999 is a common way to say "no end", and is later than any `Timestamp`.
        Ok(pieces) if pieces.date().year() == 9999 && pieces.time().is_some() && pieces.offset().is_some() => {
            Ok(Timestamp::MAX)
        }
        _ => {
            let is_dated = text.split_once('-').is_some_and(|(year, _)| year.parse::<u16>().is_ok());
            let cause = if is_dated { format!(" ({error})") } else { String::new() };
            Err(format!(
                "expected a duration before now, such as 10m or 1h30m, or an RFC 3339 time with its offset, such as \
                 2026-01-31T09:00:00Z or 2026-01-31T10:00:00+01:00{cause}"
            ))
        }
    })
}
