//! The values of `--since` and `--until`.

use jiff::Timestamp;

use crate::spec::duration::{self, DurationError};

/// Reads a duration before now, or a time in RFC 3339.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    match duration::parse(text) {
        Ok(ago) => Timestamp::now().checked_sub(ago).map_err(|error| error.to_string()),
        Err(error @ DurationError::OutOfRange) => Err(error.to_string()),
        Err(DurationError::Malformed(_)) => text.trim().parse().map_err(|_| {
            "expected a duration before now, such as 10m or 1h30m, or an RFC 3339 time with its offset, such as \
             2026-01-31T09:00:00Z or 2026-01-31T10:00:00+01:00"
                .to_owned()
        }),
    }
}
