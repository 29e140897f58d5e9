//! Probes, sd_notify and time limits.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::lab::*;

#[test]
fn a_probe_kill_is_a_crash_even_if_it_then_exits_0() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "trap 'exit 0' TERM; while :; do sleep 0.05; done"
        restart = "OnFailure"
        backoff.first = "1h"
        probe.liveness = { shell = "test ! -e sick || { echo it is $DACAPO_NAME; exit 3; }", period = "50ms", timeout = 30, failures = 2 }"#,
    );
    let _daemon = lab.daemon();
    await_until(|| lab.ok("explain a"), |story| story.contains("The liveness probe passed"));
    lab.write("sick", "");
    let status = lab.await_state("a", "CrashLoopBackOff");
    assert_eq!((text(&status["last_exit"]["reason"]), &status["last_exit"]["code"]), ("ProbeFailed", &0.into()));
    assert_has(&lab.ok("explain a"), &["the liveness probe failed 2 times in a row: exit code 3: it is a"]);
    assert!(!lab.ok("events --json").contains("it is a"));
}

#[test]
fn a_startup_probe_holds_the_others_back_and_readiness_restarts_nothing() {
    let lab = Lab::with(
        r#"[defaults.probe]
        startup = { period = "30ms", failures = 100000 }
        readiness = { period = "30ms", successes = 2 }
        [process.a]
        command = "sleep 1000"
        probe.startup.shell = "echo >> tried; test -e up"
        probe.readiness.shell = "echo >> asked; test -e ready"
        [process.unprobed]
        command = "sleep 1000""#,
    );
    let _daemon = lab.daemon();
    lab.await_lines("tried", 3);
    assert_eq!((text(&lab.status("a")["reason"]), lab.read("asked")), ("StartupProbe", String::new()));
    lab.write("up", "");
    let pid = lab.pid("a");
    lab.write("ready", "");
    lab.ok("wait a unprobed --for ready --timeout 60");
    kill(lab.controller(), libc::SIGKILL);
    std::fs::remove_file(lab.path("ready")).unwrap();
    assert_eq!(lab.await_status("a", |status| status["ready"] == false)["pid"], pid);
}

#[test]
fn a_hung_probe_is_killed_with_its_tree() {
    let lab = Lab::with(
        r#"[process.a]
        command = "sleep 1000"
        probe.readiness = { shell = "setsid sleep 1000 & echo $! >> pids; wait", period = "50ms", timeout = "500ms" }"#,
    );
    let _daemon = lab.daemon();
    assert!(!is_alive(lab.await_lines("pids", 2)[0].parse().unwrap()));
    assert_has(&lab.ok("explain a"), &["no answer within 500ms"]);
}

/// Answers by path, and returns its port.
fn server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 2048];
            let length = stream.read(&mut request).unwrap_or(0);
            let request = String::from_utf8_lossy(&request[..length]).to_lowercase();
            let head = match request.split(' ').nth(1).unwrap_or_default() {
                "/host?x=1" if request.contains("host: example.test\r\n") => "204 No Content",
                "/moved" => "302 Found\r\nLocation: broken",
                "/away" => "302 Found\r\nLocation: http://elsewhere.invalid/",
                "/circle" => "302 Found\r\nLocation: /circle",
                _ => "503 Service Unavailable",
            };
            let _ = write!(stream, "HTTP/1.1 {head}\r\nContent-Length: 4\r\n\r\nsick");
        }
    });
    port
}

/// Each case is a readiness probe, and what `explain` is to say of it.
fn assert_answers(lab: &Lab, servers: &str, cases: &[(String, &str)]) {
    let process = |(index, (probe, _)): (usize, &(String, _))| {
        format!(
            "process.p{index} = {{ command = 'sleep 1000', probe.readiness = {{ {probe}, period = 0.1, timeout = 30 }} }}\n"
        )
    };
    lab.configure(&(cases.iter().enumerate().map(process).collect::<String>() + servers));
    let _daemon = lab.daemon();
    for (index, (_, answer)) in cases.iter().enumerate() {
        let (verdict, said) = answer.split_once(": ").unwrap();
        let is_told = |line: &str| line.contains(&format!("probe {verdict}")) && line.contains(said);
        await_until(|| lab.ok(&format!("explain p{index}")), |story| story.lines().any(is_told));
    }
}

#[test]
fn http_and_tcp_probes_judge_as_the_kubelet_does() {
    let port = server();
    let get = |path: &str| format!("http = 'http://127.0.0.1:{port}{path}'");
    let cases = [
        (get("/host?x=1") + ", headers.Host = 'example.test'", "passed: HTTP 204"),
        (get("/moved"), "failed: HTTP 503 Service Unavailable: sick"),
        (get("/away"), "passed: to another host"),
        (get("/circle"), "failed: redirected 10 times"),
        (format!("tcp = {port}"), "passed: connected"),
        (format!("tcp = 'localhost:{}'", free_port()), "failed: connection refused"),
    ];
    assert_answers(&Lab::new(), "", &cases);
}

#[test]
fn https_and_grpc_probes_talk_to_real_servers() {
    if !have(&["openssl", "etcd"]) {
        return;
    }
    let (lab, [https, grpc, peer]) = (Lab::new(), [(); 3].map(|()| free_port()));
    let key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=other -keyout key -out cert";
    assert_eq!(run(&mut lab.program("openssl", &key.split(' ').collect::<Vec<_>>())).code, 0);
    let servers = format!(
        "process.tls.command = 'openssl s_server -www -key key -cert cert -accept 127.0.0.1:{https}'
         process.etcd.stop.signal = 'KILL'
         process.etcd.command = 'etcd --listen-client-urls http://127.0.0.1:{grpc} --advertise-client-urls http://127.0.0.1:{grpc} --listen-peer-urls http://127.0.0.1:{peer}'"
    );
    let cases = [
        (format!("http = 'https://127.0.0.1:{https}/'"), "passed: HTTP 200"),
        (format!("grpc = {grpc}"), "passed: SERVING"),
        (format!("grpc = {grpc}, service = 'nobody'"), "failed: gRPC status 5"),
    ];
    assert_answers(&lab, &servers, &cases);
}

#[test]
fn a_workload_says_when_it_is_ready_and_feeds_its_watchdog() {
    if !have(&["systemd-notify"]) {
        return;
    }
    let lab = Lab::with(
        r#"[process.a]
        shell = """echo $WATCHDOG_USEC > usec; systemd-notify --status=loading; until [ -e go ]; do sleep 0.02; done
                   echo >> said; systemd-notify --ready --no-block
                   until [ -e hang ]; do systemd-notify WATCHDOG=1; sleep 0.05; done; sleep 1000"""
        notify = true
        watchdog = "3s"
        restart = "Never""#,
    );
    let _daemon = lab.daemon();
    await_until(|| lab.ok("explain a"), |story| story.contains("loading") && story.contains("has not sent READY=1"));
    let controller = lab.controller();
    kill(controller, libc::SIGSTOP);
    lab.write("go", "");
    lab.await_lines("said", 1);
    kill(controller, libc::SIGKILL);
    lab.ok("wait a --for ready --timeout 60");
    lab.write("hang", "");
    assert_has(text(&lab.await_state("a", "Failed")["last_exit"]["message"]), &["watchdog of 3s"]);
    assert_eq!((lab.history("a"), lab.read("usec")), (vec!["crash/ProbeFailed".to_owned()], "3000000\n".to_owned()));
}

#[test]
fn time_limits_end_a_run_each_for_its_own_reason() {
    let lab = Lab::with(
        "defaults = { command = 'sleep 1000', restart = 'Never' }
         process.slow = { notify = true, startup_timeout = 0.1 }
         process.long.timeout = 0.1
         process.aged.max_lifetime = 0.1",
    );
    let _daemon = lab.daemon();
    lab.ok("wait slow long --for Failed --timeout 60");
    lab.await_status("aged", |status| number(&status["runs"]) > 2);
    let reasons = ["slow", "long", "aged"].map(|name| lab.history(name).remove(0));
    assert_eq!(reasons, ["crash/StartupTimeout", "crash/Timeout", "stopped/LifetimeReached"]);
}

/// Sends each client `head`, and then `endless` for as long as it stays. Returns its port.
fn unending_server(head: &'static [u8], endless: &'static [u8]) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 2048]);
            let _ = stream.write_all(head);
            while !endless.is_empty() && stream.write_all(&endless.repeat(100)).is_ok() {}
            let _ = stream.read_to_end(&mut Vec::new());
        }
    });
    port
}

#[test]
fn an_answer_without_end_is_cut_short() {
    let get = |head, endless| format!("http = 'http://127.0.0.1:{}/'", unending_server(head, endless));
    // These are an empty SETTINGS frame, and a frame of a type that HTTP/2 ignores.
    let grpc = unending_server(b"\0\0\0\x04\0\0\0\0\0", b"\0\0\0\x7f\0\0\0\0\0");
    let cases = [
        (get(b"", b"HTTP/1.1 100 Continue\r\n\r\n"), "failed: sends too much"),
        (get(b"HTTP/1.1 200 OK\r\nX: ", b"xxxxxxxxxx"), "failed: sends too much"),
        (get(b"HTTP/1.1 200 OK\r\n\r\n", b"xxxxxxxxxx"), "passed: HTTP 200"),
        (get(b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n", b""), "passed: HTTP 204"),
        (format!("grpc = {grpc}"), "failed: sends too much"),
    ];
    assert_answers(&Lab::new(), "", &cases);
}

#[test]
fn a_body_that_stalls_fails_at_the_timeout() {
    let port = unending_server(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n0123456789", b"");
    let lab = Lab::with(&format!(
        "process.a = {{ command = 'sleep 1000', probe.readiness = {{ http = 'http://127.0.0.1:{port}/', period = 0.1, timeout = 0.3 }} }}"
    ));
    let _daemon = lab.daemon();
    await_until(|| lab.ok("explain a"), |story| story.contains("no answer within 300ms"));
    assert_eq!(lab.status("a")["ready"], false);
}

#[test]
fn a_bare_port_and_localhost_reach_a_server_on_ipv6_alone() {
    let Ok(listener) = TcpListener::bind("[::1]:0") else { return };
    let (lab, port) = (Lab::new(), listener.local_addr().unwrap().port());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let cases = [
        (format!("tcp = {port}"), "passed: connected to [::1]"),
        (format!("tcp = 'localhost:{port}'"), "passed: connected to [::1]"),
        (format!("tcp = '127.0.0.1:{port}'"), "failed: connection refused"),
    ];
    assert_answers(&lab, "", &cases);
    let checked = lab.ok("check --config dacapo.toml --json");
    assert_eq!(checked.matches(&format!("\"127.0.0.1:{port}\"")).count(), 2);
}

#[test]
fn a_probe_whose_env_file_hangs_is_inconclusive_and_says_so() {
    let lab = Lab::with(
        "daemon.listen = '127.0.0.1:0'
         [process.a]
         command = 'sleep 1000'
         env_file = 'env'
         probe.liveness = { exec = ['true'], period = 0.05, timeout = 2, failures = 1 }",
    );
    lab.write("env", "");
    let _daemon = lab.daemon();
    let pid = lab.pid("a");
    lab.sh("mkfifo fifo; mv fifo env");
    await_until(|| lab.dacapo("status").err, |warnings| warnings.contains("liveness probe of a is inconclusive"));
    assert_has(&lab.ok("explain a"), &["The liveness probe is inconclusive"]);
    assert_eq!(lab.metric("dacapo_probe_inconclusive{process=\"a\"}"), 1.0);
    lab.sh(": > file; mv file env");
    await_until(|| lab.dacapo("status").err, String::is_empty);
    assert_eq!((lab.pid("a"), lab.read("daemon.log").matches("inconclusive").count()), (pid, 1));
}

#[test]
fn time_for_which_the_keeper_is_suspended_is_not_held_against_a_probe() {
    let lab = Lab::with(
        "process.a = { command = 'sleep 1000', probe.liveness = { shell = 'echo >> probed', period = 0.05, timeout = 2, failures = 1 } }",
    );
    let daemon = lab.daemon();
    let pid = lab.pid("a");
    kill(daemon.pid(), libc::SIGSTOP);
    await_until(|| lab.read("daemon.log"), |log| log.contains("inconclusive"));
    kill(daemon.pid(), libc::SIGCONT);
    lab.await_lines("probed", lab.lines("probed").len() + 3);
    assert_eq!(lab.pid("a"), pid);
}

#[test]
fn a_request_that_fails_while_the_controller_is_suspended_is_inconclusive() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = Lab::with(&format!(
        "process.a = {{ command = 'sleep 1000', probe.liveness = {{ http = 'http://{}/', period = '1h', timeout = 8, failures = 1 }} }}",
        server.local_addr().unwrap()
    ));
    let _daemon = lab.daemon();
    let (pid, controller, request) = (lab.pid("a"), lab.controller(), server.accept().unwrap());
    kill(controller, libc::SIGSTOP);
    drop(request);
    std::thread::sleep(std::time::Duration::from_secs(3));
    kill(controller, libc::SIGCONT);
    await_until(|| lab.ok("explain a"), |story| story.contains("dacapo was suspended"));
    assert_eq!(lab.pid("a"), pid);
}

#[test]
fn a_flood_of_output_or_of_notifications_hides_no_result() {
    if !have(&["perl"]) {
        return;
    }
    let lab = Lab::with(
        "process.loud = { command = 'sleep 1000', probe.readiness = { shell = 'yes | head -c 5000000', timeout = 60 } }
         process.chatty = { command = 'perl flood', watchdog = 0.5, restart = 'Never' }",
    );
    lab.write(
        "flood",
        "use Socket; socket S, AF_UNIX, SOCK_DGRAM, 0; connect S, sockaddr_un $ENV{NOTIFY_SOCKET} =~ s/^@/\\0/r or die;
         1 while send S, 'STATUS=busy', 0",
    );
    let _daemon = lab.daemon();
    lab.ok("wait loud --for ready --timeout 60");
    assert_has(text(&lab.await_state("chatty", "Failed")["last_exit"]["message"]), &["watchdog"]);
}

#[test]
fn readiness_is_probed_early_until_a_run_is_first_ready() {
    let lab = Lab::with(
        r#"[defaults]
        command = "sleep 1000"
        probe.readiness = { shell = "echo >>$DACAPO_NAME; test $(wc -l <$DACAPO_NAME) -ge 3", period = "1h", timeout = "1m" }
        [process]
        quick = {}
        kubelet.profile = "kubelet"
        sure.probe.readiness.successes = 4"#,
    );
    let _daemon = lab.daemon();
    lab.await_lines("kubelet", 1);
    lab.ok("wait quick sure --for ready --timeout 60");
    assert_eq!(["quick", "kubelet", "sure"].map(|name| lab.lines(name).len()), [3, 1, 6]);
}
