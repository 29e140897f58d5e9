//! Limits on memory, CPU, pids and output.

use crate::lab::*;

#[test]
fn limits_hold_and_only_the_cgroups_own_event_means_oom() {
    if !have(&["root", "limits"]) {
        return;
    }
    let lab = Lab::with(
        r#"defaults = { restart = "Never", resources.memory = "20MiB" }
        [process]
        hog.command = "tail /dev/zero"
        liar.shell = "kill -KILL $$"
        forker = { shell = "for i in 1 2 3 4 5; do sleep 1000 & done; exit 0", resources.pids = 3 }
        slow = { command = "sleep 1000", resources.cpu = "250m" }"#,
    );
    let mut daemon = lab.daemon();
    lab.ok("wait hog liar forker --for Failed --timeout 60");
    let ends = ["hog", "liar", "forker"].map(|name| lab.history(name).remove(0));
    assert_eq!(ends, ["crash/OOMKilled", "crash/Signaled", "crash/Error"]);
    assert_eq!(lab.status("hog")["last_exit"]["code"], 137);

    let cgroup = cgroup_of(lab.pid("slow"), "cpu");
    let root = cgroup.parent().unwrap();
    let quota = ["cpu.cfs_quota_us", "cpu.max"].iter().find_map(|file| std::fs::read_to_string(cgroup.join(file)).ok());
    assert!(quota.unwrap().starts_with("25000"));
    daemon.end(libc::SIGTERM);
    assert!(!root.exists());
}

#[test]
fn a_limit_too_tight_to_start_under_fails_only_that_run() {
    if !have(&["root", "limits"]) {
        return;
    }
    let lab = Lab::with(
        r#"[process]
        healthy.command = "sleep 1000"
        tight = { command = "sleep 1000", resources.memory = "16KiB", backoff_limit = 3, backoff.max = 0 }"#,
    );
    let _daemon = lab.daemon();
    let pids = (lab.pid("healthy"), lab.controller());
    assert_eq!(lab.await_state("tight", "Failed")["runs"], 4);
    assert_eq!((lab.pid("healthy"), lab.controller()), pids);
}

#[test]
fn output_over_the_rate_is_dropped_counted_and_marked() {
    let lab = Lab::with(
        "daemon.listen = '127.0.0.1:0'
         process.a = { shell = 'yes 123456789 | head -n 1000; exec sleep 1000', log.max_rate = 100 }",
    );
    let _daemon = lab.daemon();
    let log = await_until(|| lab.ok("logs a"), |log| log.contains("dacapo"));
    assert_eq!(log, "123456789\n".repeat(10) + "dacapo: dropped 9900 bytes of output, over log.max_rate = 100\n");
    await_until(|| lab.metric(r#"dacapo_log_dropped_bytes_total{process="a"}"#), |bytes| *bytes == 9900.0);
}
