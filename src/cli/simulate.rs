//! `simulate`: showing what would follow some exits, here and on the kubelet.

use std::io::{self, Write};
use std::time::Duration;

use super::args;
use super::error::Error;
use super::load::{config_path, load, load_file};
use super::screen::{Format, or_dash, print_json, print_table};
use crate::config::{Input, MAIN, Origin};
use crate::control::Failure;
use crate::host_check::CheckLevel;
use crate::policy::Outcome;
use crate::policy::simulate::{MOST_YEARS, Row, Scripted, is_cut_short, parse_exits, timeline};
use crate::spec::duration::show;
use crate::spec::{Backoff, ProcessSpec, Profile, split_replica};

const WIDTH: usize = 70;

pub fn simulate(args: args::Simulate) -> Result<(), Error> {
    let script = parse_exits(&args.exits).map_err(|cause| Failure::usage(format!("cannot read --exits: {cause}")))?;
    let spec = match args.name {
        Some(_) => load_file(config_path(args.config), CheckLevel::Text)?,
        None => {
            let origin = Origin::Command {
                command: vec!["simulated".to_owned()],
                settings: args.policy.settings(),
                has_state_dir: true,
            };
            load(&mut Input::new(origin), CheckLevel::Text)?
        }
    };
    let name = args.name.as_deref().unwrap_or(MAIN);
    let has_name = |known: &str| {
        let (base, _index) = split_replica(known);
        known == name || base == name
    };
    let Some((_, process)) = spec.processes.iter().find(|(known, _)| has_name(known)) else {
        let names: Vec<&str> = spec.processes.keys().take(20).map(|name| &**name).collect();
        return Err(
            Failure::usage(format!("cannot find {name:?} in the config\nhelp: it has {}", names.join(", "))).into()
        );
    };

    let ours = timeline(&spec.daemon, process, &script);
    if is_cut_short(&ours, &script) {
        writeln!(io::stderr(), "warning: only the runs that start within {MOST_YEARS} years are shown")?;
    }
    if args.json.format() == Format::Json {
        return Ok(print_json(&ours)?);
    }
    // The kubelet knows the policy, and none of the other settings.
    let kubelet = ProcessSpec {
        restart: process.restart,
        profile: Profile::Kubelet,
        backoff: Backoff::default(),
        ..ProcessSpec::default()
    };
    let theirs = timeline(&spec.daemon, &kubelet, &script);
    let side = |row: Option<&Row>| {
        [
            or_dash(row.map(|row| show(row.start))),
            or_dash(row.map(|row| row.state)),
            or_dash(row.and_then(|row| row.delay).map(show)),
        ]
    };
    let row = |run: usize| {
        let exit = [(run + 1).to_string(), script[run].code.to_string(), or_dash(ours.get(run).map(|row| row.outcome))];
        [&exit[..], &side(ours.get(run)), &["|".to_owned()], &side(theirs.get(run))].concat()
    };
    let header = ["RUN", "CODE", "OUTCOME", "START", "THEN", "WAIT", "|", "START", "ON THE KUBELET", "WAIT"];
    print_table(&header, (0..ours.len().max(theirs.len())).map(row))?;
    let end = |rows: &[Row]| {
        rows.iter().zip(&script).next_back().map(|(row, run)| row.start + run.length + row.delay.unwrap_or_default())
    };
    let span = end(&ours).max(end(&theirs)).unwrap_or_default();
    writeln!(io::stdout(), "\ndacapo   {}\nkubelet  {}", draw(&ours, &script, span), draw(&theirs, &script, span))?;
    writeln!(
        io::stdout(),
        "         0s{:>1$}\n         = running  . waiting  + clean exit  x crash",
        show(span),
        WIDTH - 2
    )?;
    let waited = |rows: &[Row]| show(rows.iter().filter_map(|row| row.delay).sum());
    Ok(writeln!(io::stdout(), "\nWaiting in all: {} here, {} on the kubelet.", waited(&ours), waited(&theirs))?)
}

/// `span` is the time that the whole width stands for. Where marks share a column, a crash shows.
fn draw(rows: &[Row], script: &[Scripted], span: Duration) -> String {
    let column = |time: Duration| ((time.div_duration_f64(span) * WIDTH as f64) as usize).min(WIDTH - 1);
    let mut line = [' '; WIDTH];
    let mut put = |from, to, mark| {
        let rank = |mark| " .=+x".find(mark);
        for there in &mut line[column(from)..=column(to)] {
            if rank(*there) < rank(mark) {
                *there = mark;
            }
        }
    };
    for (row, run) in rows.iter().zip(script) {
        let exit = row.start + run.length;
        put(row.start, exit, '=');
        put(exit, exit + row.delay.unwrap_or_default(), '.');
        put(exit, exit, if row.outcome == Outcome::Clean { '+' } else { 'x' });
    }
    String::from_iter(line).trim_end().to_owned()
}
