//! `log.to = "journal"`, against a socket that stands in for the journal's in a mount namespace of the daemon's own.

use std::io::{BufRead, BufReader};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use crate::lab::*;

fn daemon_with_own_run_folder(lab: &Lab) -> Running {
    lab.sh("mkdir -p run/systemd/journal");
    let script = "mount --bind run /run; exec $DACAPO daemon --config dacapo.toml";
    lab.daemon_by(&mut lab.program("unshare", &["--mount", "sh", "-ec", script]))
}

fn listen(lab: &Lab) -> UnixListener {
    lab.sh("mkdir -p run/systemd/journal; rm -f run/systemd/journal/stdout");
    let listener = UnixListener::bind(lab.path("run/systemd/journal/stdout")).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

/// Returns the lines that follow the header.
fn accept(journal: &UnixListener, identifier: &str) -> impl Iterator<Item = String> + use<> {
    let (stream, _): (UnixStream, _) = await_until(|| journal.accept(), Result::is_ok).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert_eq!(lines.by_ref().take(7).collect::<Vec<_>>(), [identifier, "", "6", "1", "0", "0", "0"]);
    lines
}

#[test]
fn both_streams_reach_the_journal_in_whole_lines_under_the_name() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let lab = Lab::with(
        "[process.web]\nshell = 'cat long; printf last >&2'\nreplicas = 1\nrestart = 'Never'\nlog.to = 'journal'",
    );
    let long = "x".repeat(40_000);
    lab.write("long", format!("{long}\n"));
    let journal = listen(&lab);
    let _daemon = daemon_with_own_run_folder(&lab);
    let mut lines: Vec<String> = accept(&journal, "web:0").collect();
    lines.sort();
    assert!(lines == ["last", &long]);
    assert_has(&lab.fails("logs web", 1), &["journalctl -t web:0"]);
}

#[test]
fn a_journal_that_is_missing_stalls_or_restarts_costs_only_counted_lines() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let lab = Lab::with(
        r#"daemon.listen = "127.0.0.1:0"
        [process.a]
        shell = "echo lost; until test -e go; do sleep 0.01; done; seq 500000; echo > flooded; while sleep 0.02; do echo tick; done"
        log.to = "journal""#,
    );
    let _daemon = daemon_with_own_run_folder(&lab);
    let dropped = || lab.metric(r#"dacapo_log_dropped_bytes_total{process="a"}"#);
    await_until(dropped, |bytes| *bytes == 5.0);
    let pid = lab.pid("a");

    let journal = listen(&lab);
    lab.write("go", "");
    lab.await_lines("flooded", 1);
    await_until(dropped, |bytes| *bytes > 1e6);
    let mut lines = accept(&journal, "a");
    let kept: Vec<u32> = lines.by_ref().take_while(|line| line != "tick").map(|line| line.parse().unwrap()).collect();
    assert!(kept[0] == 1 && kept.is_sorted());

    let restarted = listen(&lab);
    drop((journal, lines));
    assert_eq!(accept(&restarted, "a").next().unwrap(), "tick");
    assert_eq!(lab.pid("a"), pid);
}
