//! The sandbox and the capabilities of a process on the host.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::lab::*;

const NOBODY: u32 = 65534;
/// This script prints those of its arguments in which it can make a file.
const WRITABLE: &str = r#"for d; do if touch "$d/new" 2>/dev/null; then rm "$d/new"; printf '%s ' "$d"; fi; done"#;

fn lab_with(config: &str) -> Lab {
    let lab = Lab::with(config);
    lab.write("writable", WRITABLE);
    lab.sh("umask 0; mkdir -p data/conf/cache other; ln -s data/conf link");
    lab
}

fn as_nobody(lab: &Lab, line: &str) -> Command {
    if !lab.path("dacapo").exists() {
        lab.sh("ln $DACAPO dacapo 2>/dev/null || cp $DACAPO dacapo");
    }
    let mut command = lab.program(lab.path("dacapo"), &[]);
    command.args(shlex::split(line).unwrap()).uid(NOBODY).gid(NOBODY);
    command
}

#[test]
fn the_innermost_path_decides_what_can_be_written_with_mounts_and_with_landlock() {
    if !have(&["root"]) {
        return;
    }
    let lab = lab_with("");
    for (read_only, writable, by_mounts, by_landlock) in [
        ("true", "[]", "", ""),
        ("true", r#"["data", "-absent"]"#, "data data/conf data/conf/cache ", "data data/conf data/conf/cache "),
        (r#"["."]"#, r#"["other"]"#, "other ", "other "),
        (r#"["link"]"#, r#"["data", "data/conf/cache"]"#, ". data data/conf/cache other ", "data/conf/cache other "),
    ] {
        let line = format!(
            "run --restart Never --set 'sandbox.read_only={read_only}' --set 'sandbox.writable={writable}' -- sh -ec \
             'touch $TMPDIR/a; echo >/dev/null; sh writable . data data/conf data/conf/cache other >/dev/stdout'"
        );
        assert_eq!(lab.ok(&line), by_mounts, "{line}");
        lab.sh("rm -rf state; : > out; chmod 666 out");
        let out = std::fs::File::create(lab.path("out")).unwrap();
        let ran = run(as_nobody(&lab, &line).stdout(out));
        assert_eq!((ran.code, &*lab.read("out")), (0, by_landlock), "{line}: {ran:?}");
        lab.sh("rm -rf state");
    }
}

#[test]
fn submounts_are_read_only_and_root_cannot_undo_it_and_no_mount_reaches_the_host() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let lab = lab_with("");
    lab.write(
        "inside",
        "mount -o remount,bind,rw data/conf; umount data; sh writable data data/conf /proc/$PPID/root$PWD/data",
    );
    lab.write(
        "outside",
        r#"mount --make-rshared /; mount -t tmpfs none data/conf; cat /proc/self/mountinfo > before
        $DACAPO run --restart Never --set 'sandbox.read_only=["data"]' --set sandbox.private_tmp=true -- sh inside
        cmp before /proc/self/mountinfo"#,
    );
    assert_eq!(lab.sh("unshare --mount --propagation private sh -e outside"), "");
}

#[test]
fn probes_hooks_and_exec_share_the_runs_private_tmp_and_its_confinement() {
    if !have(&["root", "systemd-notify"]) {
        return;
    }
    let lab = lab_with(
        r#"pod.both.main = ["a", "b"]
        process.b.command = "sleep 1000"
        [process.a]
        shell = """set -e; test ! -e /tmp/mine; touch /tmp/mine /var/tmp/mine $TMPDIR/a $DACAPO_POD_DIR/a
            systemd-notify --ready; exec sleep 1000"""
        user = "nobody"
        notify = true
        sandbox = { read_only = true, writable = "other", private_tmp = true, no_new_privileges = true }
        probe.readiness = { shell = "test -e /tmp/mine -a -e $TMPDIR/a -a ! -w data", period = "100ms" }
        hooks.pre_stop.shell = "ls /var/tmp > other/hook"
        hooks.on_crash.shell = "touch /tmp/other && sh writable data other > other/crash; echo >> other/crash""#,
    );
    let hosts = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let _daemon = lab.daemon();
    lab.ok("wait a --for ready");
    let script = format!("test ! -e {} && ls /tmp/mine && grep NoNewPrivs /proc/self/status", hosts.path().display());
    assert_eq!(lab.ok(&format!("exec a -- sh -c '{script}'")), "/tmp/mine\nNoNewPrivs:\t1\n");
    let controller = lab.controller();
    kill(controller, libc::SIGKILL);
    await_until(|| lab.dacapo("exec a -- sh writable /tmp data other").out, |out| out == "/tmp other ");
    lab.ok("restart a");
    assert_eq!(lab.read("other/hook"), "mine\n");
    kill(lab.pid("a"), libc::SIGKILL);
    assert_eq!(lab.await_lines("other/crash", 1), ["other "]);
}

#[test]
fn capabilities_are_ambient_for_a_user_and_leave_the_bounding_set() {
    if !have(&["root"]) {
        return;
    }
    let lab = Lab::new();
    let sets = |flags: &str| -> Vec<u64> {
        let out = lab.ok(&format!("run --restart Never {flags} -- grep -E 'Cap(Eff|Bnd|Amb)' /proc/self/status"));
        out.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap()).collect()
    };
    let (all, bind, raw) = (sets("")[1], 1 << 10, 1 << 13);
    for (flags, expected) in [
        ("--set user=nobody --set capabilities.add=NET_BIND_SERVICE", [bind, all, bind]),
        (r#"--set user=nobody --set 'capabilities=["cap_net_bind_service"]'"#, [bind; 3]),
        ("--set user=nobody --set capabilities.drop=ALL --set capabilities.add=NET_RAW", [raw; 3]),
        ("--set capabilities.drop=NET_RAW", [all & !raw, all & !raw, 0]),
        ("--set capabilities=[]", [0; 3]),
    ] {
        assert_eq!(sets(flags), expected, "{flags}");
    }
}

#[test]
fn what_cannot_be_enforced_fails_check_and_the_start_of_that_process_alone() {
    if !have(&["root"]) {
        return;
    }
    let lab = Lab::with(
        r#"defaults = { command = "touch ran", restart = "Never" }
        [process]
        tmp.sandbox.private_tmp = true
        add.capabilities.add = "NET_RAW"
        drop.capabilities.drop = "NET_RAW"
        missing.sandbox.read_only = ["/absent"]
        fine = { command = "true", sandbox.no_new_privileges = true }"#,
    );
    let checked = run(&mut as_nobody(&lab, "check --config dacapo.toml"));
    assert_eq!(checked.code, 2, "{checked:?}");
    let _daemon = lab.daemon_by(&mut as_nobody(&lab, "daemon --config dacapo.toml"));
    lab.await_state("fine", "Succeeded");
    for (name, cause) in [
        ("tmp", "cannot enforce sandbox.private_tmp"),
        ("add", "does not have NET_RAW"),
        ("drop", "CAP_SETPCAP"),
        ("missing", "/absent"),
    ] {
        assert_has(&checked.err, &[cause]);
        assert_has(text(&lab.await_state(name, "Failed")["last_exit"]["message"]), &[cause]);
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn keys_that_cannot_work_together_are_named() {
    for (keys, code, cause) in [
        ("image = 'x'\nsandbox.read_only = true", 2, "is for a process on the host"),
        ("sandbox = { read_only = ['/usr'], writable = ['/usr/'] }", 2, "sandbox.writable makes it writable"),
        ("sandbox.read_only = 'yes'", 2, "expected true or false"),
        ("sandbox.writable = true", 2, "expected a path"),
        ("capabilities = ['FLY']", 2, "is not a capability"),
        ("sandbox.writable = ['/usr']", 0, "has no effect"),
        ("[defaults]\ncapabilities.drop = 'ALL'", 0, "are for containers"),
    ] {
        let lab = Lab::with(&format!("[process.a]\ncommand = 'true'\n{keys}"));
        assert_has(&lab.fails("check --config dacapo.toml", code), &[cause]);
    }
}
