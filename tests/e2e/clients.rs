//! More clients than the daemon has descriptors for.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;

use crate::lab::*;

#[test]
fn a_crowd_of_clients_starves_neither_probes_nor_starts_nor_commands() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = Lab::with(&format!(
        "daemon.listen = '127.0.0.1:0'
         process.a = {{ command = 'sleep 1000', probe.liveness = {{ tcp = {}, period = 0.05, timeout = 30, failures = 1 }} }}
         process.b = {{ command = 'sleep 1000', autostart = false, ready_after = 0 }}",
        server.local_addr().unwrap().port()
    ));
    std::thread::spawn(move || server.incoming().for_each(drop));
    let script = "ulimit -n 128; exec $DACAPO daemon --config dacapo.toml";
    let mut daemon = lab.daemon_by(&mut lab.program("sh", &["-c", script]));
    let pid = lab.pid("a");

    let connect = |request: &str| {
        let mut client = UnixStream::connect(lab.path("state/control.sock")).unwrap();
        client.write_all(request.as_bytes()).unwrap();
        client
    };
    let _followers: Vec<_> = (0..130).map(|_| connect("{\"events\":{\"follow\":true}}\n")).collect();
    let mut silent: Vec<_> = (0..130).map(|_| connect("")).collect();
    let mut idle: Vec<_> = (0..100).map(|_| TcpStream::connect(lab.address()).unwrap()).collect();

    assert_has(&lab.fails("events -f", 1), &["too many clients", "128", "\nhelp: "]);
    assert_has(&lab.fails("wait a --for Failed", 1), &["too many clients"]);
    let mut told = String::new();
    silent[0].read_to_string(&mut told).unwrap();
    idle[0].read_to_string(&mut told).unwrap();
    assert_has(&told, &["too many clients", "503", "too many connections"]);

    assert_eq!(lab.get("/metrics").0, 200);
    lab.ok("start b");
    lab.ok("stop b");
    assert_eq!(lab.pid("a"), pid);
    assert!(!lab.read("daemon.log").contains("inconclusive"));
    lab.ok("shutdown");
    assert_eq!(daemon.wait(), 0);
}

#[test]
fn scrapes_whose_clients_hang_up_share_one_thread() {
    let lab =
        Lab::with("daemon.listen = '127.0.0.1:0'\nprocess.a = { command = 'true', replicas = 300, autostart = false }");
    let _daemon = lab.daemon();
    let (address, tasks) = (lab.address(), format!("/proc/{}/task", lab.controller()));
    let threads = || std::fs::read_dir(&tasks).unwrap().count();
    let before = threads();
    for _ in 0..280 {
        TcpStream::connect(&address).unwrap().write_all(b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        assert!(threads() <= before + 4);
    }
    assert_has(&lab.get("/metrics").1, &["a:299", "dacapo_build_info"]);
}
