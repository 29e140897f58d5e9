//! `/metrics`, `/healthz` and `/readyz`.

use std::io::Read;
use std::net::TcpStream;

use crate::lab::*;

const LISTEN: &str = "daemon.listen = '127.0.0.1:0'\n";

#[test]
fn metrics_tell_clean_from_crash_and_show_no_command_or_environment() {
    let lab = Lab::with(&format!(
        "{LISTEN}[process.a]\nshell = 'test $DACAPO_RUN -le 3 || exit 9 # secret'\nenv.A = 'secret'\nloop.min_period = '1h'\nbackoff.initial = '2h'\nbackoff.max = '1d'"
    ));
    let _daemon = lab.daemon();
    lab.await_state("a", "CleanLoop");
    (0..3).for_each(|_| _ = lab.dacapo("start a"));
    lab.await_status("a", |status| status["runs"] == 5 && status["state"] == "CrashLoopBackOff");
    let (_, page) = lab.get("/metrics");
    let expected = [
        "dacapo_restarts_total{process=\"a\",cause=\"clean\"} 3\n",
        "dacapo_restarts_total{process=\"a\",cause=\"crash\"} 1\n",
        "dacapo_restarts_total{process=\"a\",cause=\"lost\"} 0\n",
        "dacapo_restarts_total{process=\"a\",cause=\"requested\"} 0\n",
        "dacapo_exits_total{process=\"a\",outcome=\"clean\",reason=\"Completed\"} 3\n",
        "dacapo_exits_total{process=\"a\",outcome=\"crash\",reason=\"Error\"} 2\n",
        "dacapo_process_state{process=\"a\",state=\"CrashLoopBackOff\"} 1\n",
        "dacapo_process_state{process=\"a\",state=\"Running\"} 0\n",
        "dacapo_backoff_seconds{process=\"a\"} 7200\n",
        "dacapo_last_exit_code{process=\"a\"} 9\n",
        "dacapo_loop_paced_total{process=\"a\"} 3\n",
        "dacapo_run_duration_seconds_bucket{process=\"a\",le=\"600\"} 5\n",
        "dacapo_run_duration_seconds_count{process=\"a\"} 5\n",
        "dacapo_store_healthy 1\n",
    ];
    assert_has(&page, &expected);
    assert!(!page.contains("secret"));
}

#[test]
fn promtool_finds_no_fault_in_the_metrics() {
    if !have(&["promtool"]) {
        return;
    }
    let lab = Lab::new();
    let _daemon = lab.daemon_by(
        &mut lab.command(&format!("daemon --config {REPO}/config/examples/three-loops.toml --listen 127.0.0.1:0")),
    );
    lab.await_state("flapper", "Flapping");
    lab.write("page", lab.get("/metrics").1);
    let checked = run(&mut lab.program("sh", &["-c", "promtool check metrics <page"]));
    assert_eq!((checked.code, checked.out + &checked.err), (0, String::new()));
}

#[test]
fn readiness_follows_only_essential_processes_and_health_the_keeper() {
    let lab = Lab::with(&format!(
        "{LISTEN}process.bad.command = 'false'\n[process.main]\ncommand = 'sleep 1000'\nessential = true\nautostart = false\nready_after = 0"
    ));
    let daemon = lab.daemon();
    assert_eq!((lab.get("/healthz").0, lab.get("/readyz").0), (200, 503));
    lab.ok("start main");
    assert_eq!(lab.get("/readyz").0, 200);
    kill(daemon.pid(), libc::SIGSTOP);
    let frozen = lab.get("/healthz").0;
    kill(daemon.pid(), libc::SIGCONT);
    assert_eq!((frozen, lab.get("/healthz").0), (503, 200));
}

#[test]
fn the_server_is_read_only_and_has_limits() {
    let lab = Lab::with(LISTEN);
    let _daemon = lab.daemon();
    let status = |request: &str| http(&lab.address(), request).map(|(status, _)| status);
    assert_eq!(status("POST /metrics HTTP/1.0\r\n\r\n"), Some(405));
    assert_eq!(status("GET /stop HTTP/1.0\r\n\r\n"), Some(404));
    assert_ne!(status(&format!("GET /metrics HTTP/1.0\r\nX: {}\r\n\r\n", "x".repeat(100_000))), Some(200));

    let mut idle: Vec<TcpStream> = (0..300).map(|_| TcpStream::connect(lab.address()).unwrap()).collect();
    assert_eq!(lab.get("/healthz").0, 200);
    assert!(std::fs::read_dir(format!("/proc/{}/fd", lab.controller())).unwrap().count() < 200);
    let newest = idle.last_mut().unwrap();
    newest.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    newest.read_to_end(&mut Vec::new()).expect("an idle connection is closed");
}

#[test]
fn a_port_that_is_taken_is_a_clear_error() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    assert_has(
        &Lab::new().fails(&format!("run --listen {address} -- true"), 1),
        &[&format!("cannot listen on {address}"), "in use"],
    );
}
