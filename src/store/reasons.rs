//! Storing a reason that release 0.1.0 does not know, and would take for corruption, as an old one with an added field.
//!
//! Users see the same types as JSON, with the true reason, so the change is made here and not in their `Serialize`.
//! It cannot touch a user's text, because a quote inside a JSON string is escaped.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Each pair is a field as this release has it, and as it is stored.
const STAND_INS: [(&str, &str); 2] = [
    (r#""reason":"MemoryReached""#, r#""reason":"LifetimeReached","for_memory":true"#),
    (r#""caused":"MemoryReached""#, r#""caused":"LifetimeReached","for_memory":true"#),
];

pub fn to_stored(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(STAND_INS.iter().fold(serde_json::to_string(value)?, |json, (own, stored)| json.replace(own, stored)))
}

pub fn from_stored<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(&STAND_INS.iter().fold(json.to_owned(), |json, (own, stored)| json.replace(stored, own)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Cause, PendingRestart, Reason};

    #[test]
    fn an_older_release_reads_memory_reached_as_lifetime_reached() {
        let value = (PendingRestart { reason: Reason::MemoryReached, cause: Cause::Launch }, STAND_INS[0].0.to_owned());
        let stored = to_stored(&value).unwrap();
        let (older, text): (PendingRestart, String) = serde_json::from_str(&stored).unwrap();
        assert_eq!((older.reason, &text), (Reason::LifetimeReached, &value.1));
        assert_eq!(from_stored::<(PendingRestart, String)>(&stored).unwrap(), value);
    }
}
