//! What follows an exit: `Restart=`, the exit statuses, `RestartSec=` and the start limit.

use std::collections::BTreeSet;
use std::time::Duration;

use super::kind::Type;
use crate::config::import::systemd::table::{Table, inline};
use crate::config::import::systemd::unit::Unit;
use crate::config::import::systemd::unit::values;

const POLICIES: &str = "no always on-success on-failure on-abnormal on-abort on-watchdog";
/// A death by one of these is a success, except for a oneshot. systemd lists SIGPIPE too, but there it is ignored and
/// ends nothing, so here it must not pass for a success.
const CLEAN_SIGNALS: &str = "SIGHUP SIGINT SIGTERM";
/// These are the other signals that end a process which has no handler for them.
const UNCLEAN_SIGNALS: &str = "SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGALRM \
    SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGIO SIGPIPE SIGPWR SIGSYS";
/// The names of exit codes, each list with the code of its first.
const CODE_NAMES: [(i64, &str); 2] = [
    (0, "SUCCESS FAILURE INVALIDARGUMENT NOTIMPLEMENTED NOPERMISSION NOTINSTALLED NOTCONFIGURED NOTRUNNING"),
    (
        64,
        "USAGE DATAERR NOINPUT NOUSER NOHOST UNAVAILABLE SOFTWARE OSERR OSFILE CANTCREAT IOERR TEMPFAIL PROTOCOL NOPERM CONFIG",
    ),
];

#[derive(Default)]
struct Statuses {
    codes: BTreeSet<i64>,
    signals: BTreeSet<String>,
}

impl Statuses {
    fn read(unit: &Unit, key: &str) -> Self {
        let mut statuses = Self::default();
        for (setting, word) in unit.words(key) {
            let named = CODE_NAMES.iter().flat_map(|(first, names)| names.split(' ').zip(*first..));
            let named = named.into_iter().find(|(name, _)| *name == word).map(|(_, code)| code);
            match (named.or(word.parse::<u8>().ok().map(i64::from)), values::signal(&word)) {
                (Some(code), _) => drop(statuses.codes.insert(code)),
                (None, Some(signal)) => drop(statuses.signals.insert(signal)),
                (None, None) => unit.differs(setting, &format!("{word:?} is no exit status, and is ignored")),
            }
        }
        statuses
    }

    fn filter(&self, other: &Self, is_shared: bool) -> Self {
        Self {
            codes: self.codes.iter().filter(|it| other.codes.contains(it) == is_shared).copied().collect(),
            signals: self.signals.iter().filter(|it| other.signals.contains(*it) == is_shared).cloned().collect(),
        }
    }

    fn rules(&self, action: &str) -> Vec<toml::Table> {
        let codes = ("codes", Vec::from_iter(self.codes.iter().copied().map(toml::Value::from)));
        let signals = ("signals", Vec::from_iter(self.signals.iter().cloned().map(toml::Value::from)));
        let conditions = [codes, signals].into_iter().filter(|(_, items)| !items.is_empty());
        conditions.map(|(key, items)| inline([(key, items.into()), ("action", action.into())])).collect()
    }
}

fn signals(names: impl IntoIterator<Item = impl Into<String>>) -> Statuses {
    Statuses { signals: names.into_iter().map(Into::into).collect(), ..Statuses::default() }
}

/// Returns the codes besides 0 that are a success.
pub fn listed_success_codes(unit: &Unit) -> Vec<i64> {
    Statuses::read(unit, "SuccessExitStatus").codes.into_iter().filter(|code| *code != 0).collect()
}

/// `ignores_failure` is the `-` before the main command, which makes each exit a success.
pub fn write(unit: &Unit, kind: Type, ignores_failure: bool, table: &mut Table) {
    let policy = unit.get("Restart", values::one_of(POLICIES)).unwrap_or("no");
    let mut clean = Statuses::read(unit, "SuccessExitStatus");
    clean.codes.insert(0);
    clean.signals.extend(CLEAN_SIGNALS.split(' ').filter(|_| kind != Type::Oneshot).map(str::to_owned));
    let prevented = Statuses::read(unit, "RestartPreventExitStatus");
    let forced = Statuses::read(unit, "RestartForceExitStatus").rules("restart");
    let can_restart = policy != "no" || !forced.is_empty();

    let mut rules =
        [prevented.filter(&clean, true).rules("succeed"), prevented.filter(&clean, false).rules("fail"), forced]
            .concat();
    let unclean = || signals(UNCLEAN_SIGNALS.split(' ')).filter(&clean, false);
    let other_codes_fail =
        || inline([("not_codes", Vec::from_iter(clean.codes.clone()).into()), ("action", "fail".into())]);
    match policy {
        "always" => {}
        "on-success" if ignores_failure => rules.push(inline([("action", "restart".into())])),
        "on-success" => rules.extend(clean.rules("restart")),
        _ if ignores_failure => rules.push(inline([("action", "succeed".into())])),
        _ => rules.extend(signals(&clean.signals).rules("succeed")),
    }
    // Rules do not see the exits that dacapo causes, so under `OnFailure` a timeout or the watchdog still restarts it.
    match policy {
        _ if ignores_failure => {}
        "on-abnormal" => rules.extend(unclean().rules("crash").into_iter().chain([other_codes_fail()])),
        "on-watchdog" => rules.push(other_codes_fail()),
        "on-abort" => rules.extend(unclean().rules("restart")),
        _ => {}
    }
    let restart = match policy {
        "always" => "Always",
        "on-failure" | "on-abnormal" | "on-watchdog" => "OnFailure",
        _ => "Never",
    };
    table.set("restart", restart);
    table.set_some("success_codes", Some(Vec::from_iter(clean.codes.clone())).filter(|codes| codes.len() > 1));
    table.set_tables("rules", rules);
    table.set("limits_reset", "daemon");

    let pace = Pace::read(unit);
    if can_restart {
        pace.write(table);
    }
    if matches!(policy, "always" | "on-success") {
        table.set_duration("loop.delay", pace.wait);
    }
}

struct Pace {
    wait: Duration,
    /// The longest wait, and the number of steps that it takes to get there.
    growth: Option<(Duration, u32)>,
    burst: u32,
    interval: Duration,
}

impl Pace {
    fn read(unit: &Unit) -> Self {
        let wait = unit.get("RestartSec", values::time_span).unwrap_or(Duration::from_millis(100));
        let growth =
            unit.get("RestartMaxDelaySec", values::time_span).zip(unit.get("RestartSteps", |it| it.parse().ok()));
        Self {
            wait,
            growth: growth
                .filter(|(most, steps)| *steps > 0 && !wait.is_zero() && wait < *most && *most < values::INFINITY),
            burst: unit.get("StartLimitBurst", |it| it.parse().ok().filter(|it| *it <= 1_000_000)).unwrap_or(5),
            interval: unit
                .get("StartLimitIntervalSec StartLimitInterval", values::time_span)
                .unwrap_or(Duration::from_secs(10)),
        }
    }

    fn write(&self, table: &mut Table) {
        let (most, steps) = self.growth.unwrap_or((self.wait, 1));
        let factor =
            self.growth.map_or(1.0, |_| most.div_duration_f64(self.wait).powf(1.0 / f64::from(steps)).min(1e6));
        table.set_duration("backoff.first", self.wait);
        table.set_duration("backoff.initial", self.wait.mul_f64(factor).min(most));
        table.set_some("backoff.factor", self.growth.map(|_| factor));
        table.set_duration("backoff.max", most);
        // The limit is reached only by runs that are short enough for `burst` of them, and their waits, to fit in it.
        let longest_run = self.interval.checked_div(self.burst).and_then(|cycle| cycle.checked_sub(self.wait));
        match longest_run.filter(|run| !run.is_zero()) {
            Some(run) => {
                table.set_duration("backoff.reset_after", run);
                table.set("flap.crashes", self.burst);
                table.set_duration("flap.window", self.interval);
                table.set("flap.action", "hold");
            }
            None => table.set("flap.crashes", 0),
        }
    }
}
