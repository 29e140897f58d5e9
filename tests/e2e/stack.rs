//! The example of a small site, on Debian's Redis and nginx.

use std::net::TcpListener;

use dacapo::sys::process::procfs;

use crate::lab::*;

#[test]
fn the_example_site_heals_rolls_out_a_release_and_leaves_nothing_behind() {
    if !have(&["redis-server", "nginx"]) {
        return;
    }
    let lab = Lab::new();
    run(&mut lab.program("cp", &["-a", &format!("{REPO}/config/examples/stack/."), "."]));
    let are_free = |first: &u16| (0..3).all(|offset| TcpListener::bind(("127.0.0.1", first + offset)).is_ok());
    // Below the ports that the kernel hands out.
    let port = std::iter::repeat_with(|| fastrand::u16(12_000..30_000)).find(are_free).unwrap();
    lab.configure(&lab.read("dacapo.toml").replace("8080", &port.to_string()));
    let page = |replica: u16| http(&format!("127.0.0.1:{}", port + replica), "GET / HTTP/1.0\r\n\r\n").unwrap().1;
    let mut daemon = lab.daemon();
    lab.ok("wait web redis --for ready --timeout 60");
    assert_eq!(page(2), "release 1\n");
    await_until(|| lab.read("done.txt"), |done| done.contains("tick"));
    assert!(lab.history("worker").iter().all(|run| run == "clean/Completed"));

    kill(lab.pid("web:1"), libc::SIGSTOP);
    lab.await_status("web:1", |status| status["runs"] == 2 && status["ready"] == true);
    assert_eq!(lab.history("web:1"), ["crash/ProbeFailed"]);

    run(&mut lab.program("ln", &["-sfn", "releases/2", "current"]));
    let events_before = lab.ok("events --json").lines().count();
    lab.ok("restart --rolling web");
    assert_eq!([0, 1, 2].map(page), ["release 2\n"; 3]);
    let mut ready = [true; 3];
    for line in lab.ok("events --json").lines().skip(events_before) {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        if let Some(replica) = text(&event["process"]).strip_prefix("web:") {
            ready[replica.parse::<usize>().unwrap()] = event["ready"] == true;
            assert!(ready.iter().filter(|ready| **ready).count() >= 2, "at {line}");
        }
    }
    assert_eq!(lab.status("configure:0")["runs"], 1);

    let tree = procfs::with_descendants(&procfs::all(), [daemon.pid()]);
    lab.ok("shutdown");
    assert_eq!(daemon.wait(), 0);
    assert!(tree.len() >= 6 && !tree.into_iter().any(is_alive));
}
