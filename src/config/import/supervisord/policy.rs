//! When a program is restarted and how it is stopped, as keys of a process.

use toml::Value;

use super::reader::Reader;
use super::values::{self, ValueError};
use crate::config::import::toml_text::line;
use crate::spec::Signal;

#[derive(Clone, Copy, PartialEq)]
enum Autorestart {
    Always,
    Unexpected,
    Never,
}

pub fn restarts(reader: &Reader<'_>) -> Option<String> {
    let autorestart = reader.read("autorestart", "unexpected", |text| match values::boolean(text) {
        Ok(true) => Ok(Autorestart::Always),
        Ok(false) => Ok(Autorestart::Never),
        Err(_) if text.eq_ignore_ascii_case("unexpected") => Ok(Autorestart::Unexpected),
        Err(_) => Err(ValueError::expected("true, false or unexpected", text)),
    })?;
    let codes: Vec<u8> = reader.read("exitcodes", "0", |text| text.split(',').map(values::number).collect())?;
    let (startsecs, retries): (u32, u32) =
        (reader.read("startsecs", "1", values::number)?, reader.read("startretries", "3", values::number)?);

    let mut lines = match autorestart {
        Autorestart::Always => line("restart", "Always", "autorestart"),
        Autorestart::Unexpected => line("restart", "OnFailure", "autorestart"),
        Autorestart::Never if startsecs == 0 => line("restart", "Never", "autorestart"),
        Autorestart::Never => line("restart", "OnFailure", "autorestart is false, so only a failed start is retried"),
    };
    if codes != [0] {
        lines += &line("success_codes", codes.clone(), "exitcodes");
    }
    lines += &line("ready_after", startsecs, "startsecs");
    if startsecs > 0 || autorestart != Autorestart::Never {
        lines += &rules(autorestart, &codes, startsecs);
    }
    if startsecs > 0 {
        lines += &line("backoff_limit", retries, "startretries");
        let longest = retries.max(1);
        lines += &format!(
            "backoff = {{ first = 1, initial = 2, factor = 1, step = 1, max = {longest}, reset_after = {startsecs} }}   \
             # 1 s, 2 s, 3 s and so on\n"
        );
    } else if reader.section.get("startretries").is_some() {
        reader.warn("startretries", "with startsecs = 0 no start counts as failed, so there is no limit");
    }
    Some(
        lines + &line("limits_reset", "daemon", "") + &line("flap.crashes", 0, "") + &line("quarantine.strikes", 0, ""),
    )
}

fn rules(autorestart: Autorestart, codes: &[u8], startsecs: u32) -> String {
    let mut rules = "rules = [\n".to_owned();
    if startsecs > 0 {
        rules += &format!("    {{ shorter_than = {startsecs}, action = \"crash\" }},   # a failed start\n");
    }
    let action = if autorestart == Autorestart::Never { "fail" } else { "restart-afresh" };
    // A rule sees a signal as the code 128 + n, and supervisord never takes one for an expected exit.
    let signals = codes.iter().filter_map(|code| Signal::parse(&code.checked_sub(128)?.to_string()).ok());
    let signals: Vec<String> = signals.map(|signal| signal.to_string()).collect();
    if !signals.is_empty() {
        rules += &format!("    {{ signals = {}, action = \"{action}\" }},\n", Value::from(signals));
    }
    rules + &format!("    {{ not_codes = {}, action = \"{action}\" }},\n]\n", Value::from(codes.to_vec()))
}

pub fn stopping(reader: &Reader<'_>) -> Option<String> {
    let signal = reader.read("stopsignal", "TERM", |text| Ok(Signal::parse(text)?))?;
    let mut lines = line("stop.signal", signal.to_string(), "");
    lines += &line("stop.grace", reader.setting("stopwaitsecs", "10", values::number::<u32>)?, "stopwaitsecs");
    if reader.read("stopasgroup", "false", values::boolean)? {
        lines += &line("stop.target", "group", "stopasgroup");
    }
    if !reader.read("killasgroup", "true", values::boolean)? {
        reader.warn("killasgroup", "dacapo always kills what is left of a run, so no child outlives it");
    }
    Some(lines)
}
