//! The series of what processes use, and `max_memory`.

use crate::lab::*;
use crate::registry::*;

const MIB: f64 = 1_048_576.0;
const BURN: &str = "perl -e \"1 while (times)[0] < 0.3\"";

fn series(lab: &Lab, name: &str, process: &str) -> f64 {
    lab.metric(&format!("dacapo_process_{name}{{process=\"{process}\"}}"))
}

#[test]
fn memory_is_the_whole_trees_without_the_page_cache_and_shared_pages_count_once() {
    if !have(&["perl"]) {
        return;
    }
    for cgroups in ["auto", "off"] {
        let lab = Lab::with(&format!(
            r#"daemon = {{ listen = '127.0.0.1:0', cgroups = '{cgroups}' }}
            [process]
            never = {{ command = 'true', autostart = false }}
            forks.command = ['perl', '-e', 'vec($x, 40 << 20, 8) = 1; fork; fork; open F, ">>forked"; syswrite F, "x\n"; sleep 1000']
            orphan.shell = '(setsid perl -e "vec(\$x, 40 << 20, 8) = 1; sleep 1000" &); exec sleep 1000'
            writer.shell = 'head -c 40000000 /dev/zero >big; echo >written; exec sleep 1000'"#
        ));
        let _daemon = lab.daemon();
        lab.await_lines("forked", 4);
        lab.await_lines("written", 1);
        for name in ["forks", "orphan"] {
            await_until(|| series(&lab, "memory_bytes", name) / MIB, |size| (40.0..60.0).contains(size));
        }
        assert!(series(&lab, "memory_bytes", "writer") < 10.0 * MIB);
        assert_eq!(["memory_bytes", "cpu_seconds_total"].map(|name| series(&lab, name, "never")), [0.0; 2]);
    }
}

#[test]
fn cpu_time_has_ended_children_and_unseen_runs_and_never_falls() {
    if !have(&["perl"]) {
        return;
    }
    for cgroups in ["auto", "off"] {
        let lab = Lab::with(
            &format!(
                r#"daemon = {{ listen = '127.0.0.1:0', cgroups = '{cgroups}' }}
            [process]
            short = {{ shell = '{BURN}; true', max_restarts = 2 }}
            parent.shell = 'test -e parent || {BURN}; echo >parent; exec sleep 1000'
            orphan.shell = 'test -e orphan || (sh -c "$0; echo >orphan" &); exec sleep 1000'"#
            )
            .replace("$0", &BURN.replace('"', "\\\"")),
        );
        let mut daemon = lab.daemon();
        lab.await_state("short", "Succeeded");
        lab.await_lines("parent", 1);
        lab.await_lines("orphan", 1);
        let cpu = || ["short", "parent", "orphan"].map(|name| series(&lab, "cpu_seconds_total", name));
        let mut before = await_until(cpu, |now| now[0] >= 0.9 && now[1] >= 0.28 && now[2] >= 0.28);
        let mut check = || {
            let now = cpu();
            assert!(
                now.iter().zip(before).all(|(now, before)| (before..before + 0.25).contains(now)),
                "{before:?} {now:?}"
            );
            before = now;
        };
        let controller = lab.controller();
        kill(controller, libc::SIGKILL);
        await_until(|| is_alive(controller), |is_alive| !is_alive);
        check();
        lab.ok("upgrade");
        check();
        lab.ok("restart orphan");
        check();
        daemon.end(libc::SIGKILL);
        let _daemon = lab.daemon();
        check();
    }
}

#[test]
fn limits_throttling_and_the_oom_kill_of_any_member_are_shown() {
    if !have(&["root", "limits"]) {
        return;
    }
    let lab = Lab::with(
        r#"daemon.listen = '127.0.0.1:0'
        defaults = { restart = "Never", resources = { memory = "20MiB", cpu = 0.1, pids = 50 } }
        [process]
        parent.shell = "tail /dev/zero; exec sleep 1000"
        main = { command = "tail /dev/zero", restart = "Always", max_restarts = 1, resources.cpu = 1 }
        quiet.command = "sleep 1000"
        busy.shell = "while :; do :; done""#,
    );
    let _daemon = lab.daemon();
    lab.await_state("main", "Failed");
    assert_eq!(series(&lab, "oom_kills_total", "main"), 2.0);
    let kills = await_until(|| series(&lab, "oom_kills_total", "parent"), |kills| *kills >= 1.0);
    lab.ok("stop parent");
    assert!(series(&lab, "oom_kills_total", "parent") >= kills);
    await_until(|| series(&lab, "cpu_throttled_seconds_total", "busy"), |seconds| *seconds > 0.0);
    let names = ["memory_limit_bytes", "cpu_limit_cores", "pids_limit", "oom_kills_total"];
    assert_eq!(names.map(|name| series(&lab, name, "quiet")), [20.0 * MIB, 0.1, 50.0, 0.0]);
}

#[test]
fn a_container_is_measured_under_either_runtime() {
    if !have_containers() || !have(&["crun", "limits"]) {
        return;
    }
    for runtime in ["runc", "crun"] {
        let lab = Lab::with(&format!(
            r#"daemon = {{ runtime = '{runtime}', listen = '127.0.0.1:0' }}
            defaults = {{ image = 'oci:layout:base', stop.grace = '200ms', restart = 'Never' }}
            [process]
            holder.shell = 'x=$(yes | head -c 20000000); while :; do sleep 1; done'
            greedy = {{ shell = 'tail /dev/zero; sleep 1000', resources.memory = '32MiB' }}"#
        ));
        build_image(&lab);
        let _daemon = lab.daemon();
        await_until(|| series(&lab, "memory_bytes", "holder") / MIB, |size| (18.0..100.0).contains(size));
        await_until(|| series(&lab, "cpu_seconds_total", "holder"), |seconds| *seconds > 0.1);
        await_until(|| series(&lab, "oom_kills_total", "greedy"), |kills| *kills >= 1.0);
    }
}

#[test]
fn a_tree_that_stays_above_max_memory_is_restarted_gracefully() {
    if !have(&["perl"]) {
        return;
    }
    let lab = Lab::with(
        r#"daemon.listen = '127.0.0.1:0'
        defaults.max_memory = '30MiB'
        [process]
        leak.shell = 'trap "echo >graceful; exit" TERM; perl -e "vec(\$x, 40 << 20, 8) = 1; sleep 1000" & wait'
        forks.command = ['perl', '-e', 'vec($x, 20 << 20, 8) = 1; fork; fork; sleep 1000']"#,
    );
    let mut daemon = lab.daemon();
    let exit = lab.await_status("leak", |status| status["runs"] == 2)["last_exit"].take();
    assert_eq!((text(&exit["outcome"]), text(&exit["reason"])), ("stopped", "MemoryReached"));
    assert_eq!(lab.lines("graceful").len(), 1);
    for command in ["explain leak", "events"] {
        assert_has(&lab.ok(command), &["MemoryReached", "it used 4", "above max_memory = 30.0 MiB"]);
    }
    await_until(|| lab.ok("explain leak"), |said| said.contains("paced"));
    assert_eq!(lab.metric(r#"dacapo_exits_total{process="forks",outcome="stopped",reason="MemoryReached"}"#), 0.0);
    assert_eq!(series(&lab, "max_memory_bytes", "forks"), 30.0 * MIB);

    daemon.end(libc::SIGTERM);
    let _daemon = lab.daemon();
    assert_eq!(lab.history("leak")[0], "stopped/MemoryReached");
}

#[test]
fn memory_is_seen_after_the_first_thread_has_exited() {
    if !have(&["python3"]) {
        return;
    }
    let lab = Lab::with(
        r#"daemon.listen = '127.0.0.1:0'
        process.a.command = ['python3', '-c', '''import ctypes, threading, time
held = b"x" * (40 << 20)
threading.Thread(target=time.sleep, args=[1000]).start()
ctypes.CDLL(None).pthread_exit(0)''']"#,
    );
    let _daemon = lab.daemon();
    let pid = lab.await_status("a", |status| status["pid"].is_number())["pid"].take();
    await_until(|| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), |status| status.contains("zombie"));
    assert!(series(&lab, "memory_bytes", "a") > 40.0 * MIB);
}

#[test]
fn workers_that_may_not_be_traced_are_not_restarted_for_the_pages_that_they_share() {
    if !have(&["root", "setpriv", "perl"]) {
        return;
    }
    let lab = Lab::with(
        r#"defaults = { max_memory = '30MiB', user = 'nobody', dir = '/' }
        [process]
        forks.command = ['perl', '-e', 'vec($x, 20 << 20, 8) = 1; fork; fork; sleep 1000']
        leak.command = ['perl', '-e', 'sleep 4; vec($x, 40 << 20, 8) = 1; fork; sleep 1000']"#,
    );
    let untracing = ["--bounding-set", "-sys_ptrace", DACAPO, "daemon", "--config", "dacapo.toml"];
    let _daemon = lab.daemon_by(&mut lab.program("setpriv", &untracing));
    lab.await_status("leak", |status| status["runs"] == 2);
    assert_eq!(lab.history("leak")[0], "stopped/MemoryReached");
    assert_eq!(lab.status("forks")["runs"], 1);
}
