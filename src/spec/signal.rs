//! Signals by name, real-time ones included.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub i32);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(r#"{0:?} is not a signal, such as "TERM", "HUP" or "USR1""#)]
pub struct SignalError(String);

impl Signal {
    pub const KILL: Self = Self(libc::SIGKILL);
    pub const TERM: Self = Self(libc::SIGTERM);

    /// Takes `SIGTERM`, `term`, `15` or `RTMIN+3`.
    pub fn parse(text: &str) -> Result<Self, SignalError> {
        let upper = text.trim().to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper).trim_start_matches(['-', '_']);
        let offset = |rest: &str| if rest.is_empty() { Some(0) } else { rest.parse::<i8>().ok().map(i32::from) };
        let number = if let Some(rest) = name.strip_prefix("RTMIN") {
            offset(rest).filter(|by| *by >= 0).map(|by| libc::SIGRTMIN() + by)
        } else if let Some(rest) = name.strip_prefix("RTMAX") {
            offset(rest).map(|by| libc::SIGRTMAX() + by)
        } else {
            let named = format!("SIG{name}").parse::<nix::sys::signal::Signal>();
            named.map(|signal| signal as i32).ok().or_else(|| upper.parse().ok())
        };
        number
            .filter(|number| (1..=libc::SIGRTMAX()).contains(number))
            .map(Self)
            .ok_or_else(|| SignalError(text.to_owned()))
    }

    /// The exit code by which shells and the kubelet report a death by this signal.
    pub fn exit_code(self) -> i32 {
        128 + self.0
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match nix::sys::signal::Signal::try_from(self.0) {
            Ok(signal) => f.write_str(signal.as_str()),
            Err(_) if self.0 >= libc::SIGRTMIN() => write!(f, "SIGRTMIN+{}", self.0 - libc::SIGRTMIN()),
            Err(_) => write!(f, "{}", self.0),
        }
    }
}

pub(super) fn by_name<S: Serializer>(signal: &Signal, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(signal)
}

pub(super) fn all_by_name<S: Serializer>(signals: &[Signal], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(signals.iter().map(Signal::to_string))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_are_known_by_any_usual_name() {
        for (text, number) in
            [("SIGTERM", 15), ("term", 15), ("sig_hup", 1), ("9", 9), ("RTMIN+3", 37), ("SIGRTMAX", 64)]
        {
            assert_eq!(Signal::parse(text), Ok(Signal(number)), "{text}");
        }
        for text in ["", "0", "65", "-9", "TREM", "RTMAX+1", "RTMIN-1"] {
            assert!(Signal::parse(text).is_err(), "{text}");
        }
    }
}
