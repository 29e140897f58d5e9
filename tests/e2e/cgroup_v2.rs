//! A view in which cgroup v2 is the only tree. It has no controllers, so it shows where processes go, and no limit.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use dacapo::sys::cgroup;

use crate::lab::*;
use crate::registry::*;

const LIMITED: &str = "process.a = { command = 'sleep 1000', resources.memory = '64MiB', autostart = false }";

/// A new cgroup below the test's own, which is the root of the view.
struct View {
    root: PathBuf,
    lab: Lab,
}

impl View {
    fn with(config: &str) -> Option<Self> {
        have(&["root", "cgroups", "unshare"]).then_some(())?;
        let lab = Lab::with(config);
        let root = cgroup::own(None).unwrap().join(format!("test{}", lab.path("").file_name().unwrap().display()));
        std::fs::create_dir(&root).unwrap();
        Some(Self { root, lab })
    }

    /// The script is alone in the cgroup `given`. A `systemd-run` in the lab hides the machine's.
    fn script(&self, script: &str) -> Command {
        let inside = format!(
            "mount -t tmpfs none /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; mkdir -p /sys/fs/cgroup/given
             echo $$ >/sys/fs/cgroup/given/cgroup.procs; PATH=$PWD:$PATH; {script}"
        );
        let outside = r#"echo $$ >"$0/cgroup.procs"; exec unshare --cgroup --mount sh -ec "$1""#;
        let mut command = self.lab.program("sh", &["-ec", outside, self.root.to_str().unwrap(), &inside]);
        command.stdout(Stdio::null());
        command
    }

    fn stand_in_for_systemd(&self, script: &str) {
        self.lab.write("stand-in", format!("#!/bin/sh -e\necho \"$*\" >>asked\n{script}"));
        self.lab.sh("install stand-in systemd-run");
    }

    fn cgroup_of(&self, pid: i32) -> String {
        cgroup_of(pid, "v2").strip_prefix(&self.root).unwrap().display().to_string()
    }
}

impl Drop for View {
    fn drop(&mut self) {
        cgroup::kill(&self.root);
        await_until(|| cgroup::is_populated(&self.root), |is_so| !is_so);
        cgroup::remove(&self.root);
    }
}

const DAEMON: &str = "exec $DACAPO daemon --config dacapo.toml";

#[test]
fn a_daemon_that_is_alone_is_in_a_leaf_before_any_child_and_leaves_no_cgroup_behind() {
    let Some(view) = View::with("process.a.command = 'sleep 1000'") else { return };
    let mut daemon = view.lab.daemon_by(&mut view.script(DAEMON));
    assert_eq!([daemon.pid(), view.lab.controller()].map(|pid| view.cgroup_of(pid)), ["given/dacapo-daemon"; 2]);
    assert!(view.cgroup_of(view.lab.pid("a")).starts_with(&format!("given/dacapo-{}-", daemon.pid())));
    assert_eq!(cgroup::processes(&view.root.join("given")), [0; 0]);
    assert_eq!(daemon.end(libc::SIGTERM), 0);
    assert_eq!(cgroup::children(&view.root.join("given")).count(), 0);
}

#[test]
fn a_daemon_with_company_stays_where_it_is_until_it_needs_limits() {
    let Some(view) = View::with("process.a.command = 'sleep 1000'") else { return };
    view.stand_in_for_systemd("exit 1");
    let daemon = view.lab.daemon_by(&mut view.script(&format!("sh -c 'sleep 1000 &'; {DAEMON}")));
    assert_eq!(view.cgroup_of(daemon.pid()), "given");
    view.lab.configure(LIMITED);
    assert_has(&view.lab.fails("reload", 2), &["other processes share the cgroup", "restart the daemon"]);
    assert_eq!(view.lab.read("asked"), "");
}

#[test]
fn a_daemon_with_company_and_limits_moves_to_a_scope_with_the_same_pid() {
    let Some(view) = View::with(&format!("{LIMITED}\nprocess.b.shell = 'env >env; sleep 1000'")) else { return };
    view.lab.write("controllers", "memory\n");
    view.stand_in_for_systemd(
        r#"scope=/sys/fs/cgroup/scope-$$; mkdir $scope; echo $$ >$scope/cgroup.procs
        mount --bind controllers $scope/cgroup.controllers
        until [ "$1" = -- ]; do shift; done; shift; exec "$@""#,
    );
    let daemon = view.lab.daemon_by(&mut view.script(&format!("sleep 1000 & {DAEMON}")));
    assert_eq!(view.cgroup_of(daemon.pid()), format!("scope-{}/dacapo-daemon", daemon.pid()));
    assert_has(view.lab.lines("asked").last().unwrap(), &["--scope", "-p Delegate=yes", "daemon --config dacapo.toml"]);
    assert!(!view.lab.await_lines("env", 3).concat().contains("DACAPO_SCOPE"));
}

#[test]
fn with_no_scope_to_be_had_limits_are_refused_with_the_cause_and_the_cure() {
    let Some(view) = View::with(LIMITED) else { return };
    let does_nothing = r#"until [ "$1" = -- ]; do shift; done; shift; exec "$@""#;
    let cases = [
        ("echo Failed to connect to bus >&2; exit 1", "check --config dacapo.toml", "Failed to connect to bus"),
        ("echo Failed to connect to bus >&2; exit 1", "daemon --config dacapo.toml", "Failed to connect to bus"),
        (does_nothing, "check --config dacapo.toml", "has no memory controller"),
        (does_nothing, "run --set resources.pids=9 -- true", "does not help"),
    ];
    for (systemd_run, line, cause) in cases {
        view.stand_in_for_systemd(systemd_run);
        let ran = run(&mut view.script(&format!("$DACAPO {line}; exit")));
        assert_eq!(ran.code, 2, "{line}: {ran:#?}");
        assert_has(&ran.err, &["other processes share the cgroup", cause, "Delegate=yes"]);
    }
}

#[test]
fn a_container_sees_its_own_cgroup_as_the_root() {
    let config = r#"[process.a]
        image = "oci:layout:base"
        restart = "Never"
        shell = "grep ^0:: /proc/self/cgroup; grep -x 1 /sys/fs/cgroup/cgroup.procs""#;
    let Some(view) = have_containers().then(|| View::with(config)).flatten() else { return };
    build_image(&view.lab);
    let ran = run(&mut view.script(&format!("{DAEMON} --until-done")));
    assert_eq!((ran.code, &*view.lab.ok("logs a")), (0, "0::/\n1\n"), "{ran:#?}");
    assert_eq!(cgroup::children(&view.root.join("given")).count(), 0);
}

#[test]
fn a_runtime_stays_in_a_cgroup_that_it_moves_to_and_the_shim_leaves_no_child() {
    let Some(view) = have_containers().then(|| View::with("")).flatten() else { return };
    let (runtime, places) = (view.lab.path("runtime"), view.lab.path("places"));
    let script = format!(
        "#!/bin/sh -e
        mkdir -p /sys/fs/cgroup/aside; echo $$ >/sys/fs/cgroup/aside/cgroup.procs; sleep 0.03
        grep ^0:: /proc/$$/cgroup >>{}; exit 1",
        places.display()
    );
    view.lab.write("script", script);
    view.lab.sh("install script runtime; mkdir root");
    view.lab.configure(&format!(
        "daemon.runtime = '{}'
        [process.a]
        rootfs = 'root'
        command = 'true'
        backoff_limit = 19
        backoff = {{ initial = '1ms', max = '1ms' }}
        flap.crashes = 100",
        runtime.display()
    ));
    let daemon = view.lab.daemon_by(&mut view.script(DAEMON));
    assert_eq!(view.lab.await_state("a", "Failed")["last_exit"]["reason"], "StartError");
    assert_eq!(view.lab.lines("places"), ["0::/aside"; 20]);
    let children = || std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", daemon.pid())).unwrap();
    await_until(children, |pids| pids.trim() == view.lab.controller().to_string());
}
