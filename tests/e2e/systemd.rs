//! The unit, and the notifications, on a socket of the test's own.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::lab::*;

#[test]
fn the_keeper_tells_systemd_of_readiness_reloads_life_and_long_stops() {
    let lab = Lab::with("[process.a]\nshell = 'env >env; sleep 1000'\nstop.grace = '10m'");
    let name = lab.path("abstract").display().to_string();
    let sockets = [
        (UnixDatagram::bind(lab.path("notify")), lab.path("notify").display().to_string()),
        (UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()), format!("@{name}")),
    ];
    for (socket, address) in sockets {
        let socket = socket.unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let await_message = |start: &str| loop {
            let mut buffer = [0; 256];
            let length = socket.recv(&mut buffer).unwrap();
            if let Some(rest) = str::from_utf8(&buffer[..length]).unwrap().strip_prefix(start) {
                break rest.to_owned();
            }
        };
        let mut daemon = lab.spawn(
            lab.command("daemon --config dacapo.toml").env("NOTIFY_SOCKET", address).env("WATCHDOG_USEC", "1000000"),
        );
        await_message("READY=1");
        lab.pid("a");
        await_message("WATCHDOG=1");
        kill(daemon.pid(), libc::SIGHUP);
        assert!(await_message("RELOADING=1\nMONOTONIC_USEC=").parse::<u64>().is_ok());
        await_message("READY=1");
        let env = lab.await_lines("env", 3).join("\n");
        assert!(!env.contains("NOTIFY_SOCKET") && !env.contains("WATCHDOG"), "{env}");
        kill(daemon.pid(), libc::SIGTERM);
        await_message("STOPPING=1");
        assert!(await_message("EXTEND_TIMEOUT_USEC=").parse::<u64>().unwrap() > 600_000_000);
        assert_eq!(daemon.wait(), 0);
    }
}

#[test]
fn the_unit_passes_systemd_analyze() {
    if !have(&["systemd-analyze"]) {
        return;
    }
    let lab = Lab::new();
    for unit in ["dacapo.service", "dacapo-announce-shutdown.service"] {
        lab.write(unit, lab.read(&format!("{REPO}/systemd/{unit}")).replace("/usr/bin/dacapo", DACAPO));
        let ran = run(&mut lab.program("systemd-analyze", &["verify", &format!("./{unit}")]));
        assert!(ran.code == 0 && !ran.err.contains(unit), "{ran:#?}");
    }
}
