//! `run --clean` and the key `clean`. Folders outside a lab are only ever given to `check`, which deletes nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::lab::*;

const TWICE: &str = "run --max-restarts 1 --set loop.min_period=0 --set backoff.max=0";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// The first run makes a mess, and the second lists `work`.
fn write_batch(lab: &Lab, mess: &str) {
    lab.write("batch.sh", format!("set -e\nif [ $DACAPO_RUN = 1 ]; then\n{mess}\nelse ls -A work; fi\n"));
}

#[test]
fn folders_are_emptied_between_runs_and_neither_before_the_first_nor_after_the_last() {
    let lab = Lab::new();
    lab.sh("mkdir -m 2750 work '[1]'; touch work/seed");
    let identity = || fs::metadata(lab.path("work")).map(|it| (it.ino(), it.mode(), it.uid())).unwrap();
    let before = identity();
    lab.write("batch.sh", "echo $DACAPO_RUN: $(ls -A work) $(ls -A '[1]'); touch work/.$DACAPO_RUN '[1]/x'");
    let ran = lab.dacapo(&format!("{TWICE} --clean work/ --clean [1] --clean missing -- sh batch.sh"));
    assert_eq!((ran.code, &*ran.out), (0, "1: seed\n2:\n"), "{ran:#?}");
    assert_has(&ran.err, &["is not empty for the first run", "there is no folder", "missing"]);
    assert_eq!(lab.sh("ls -A work"), ".2\n");
    assert_eq!(identity(), before);
}

#[test]
fn clean_first_empties_them_before_the_first_run_too() {
    let lab = Lab::new();
    lab.write("work/old", "");
    assert_eq!(lab.ok("run --restart Never --clean work --set clean_first=true -- ls -A work"), "");
}

#[test]
fn a_users_home_is_refused_but_not_a_folder_in_it() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let lab = Lab::with("[process.a]\ncommand = 'true'\nclean = '/home/ann/work'");
    lab.write("home.toml", "[process.a]\ncommand = 'true'\nclean = '/home/bob/'");
    // The binary may be below `/home`.
    let set_up = "cp $DACAPO dacapo; mount -t tmpfs none /home; mkdir -p /home/ann/work /home/bob";
    let checks = "./dacapo check --config dacapo.toml; ! ./dacapo check --config home.toml 2>&1";
    assert_has(&lab.sh(&format!("unshare --mount sh -ec '{set_up}; {checks}'")), &["is valid", "a user's home"]);
}

#[test]
fn a_manifests_container_does_not_take_clean_from_the_defaults() {
    let lab = Lab::with("include = 'pod.yaml'\n[defaults]\nclean = 'work'");
    lab.write("pod.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: a, image: b}]}");
    let json = lab.dacapo("check --config dacapo.toml --json").out;
    assert!(json.contains("p.a") && !json.contains("\"clean\""), "{json}");
}

#[test]
fn a_command_that_never_starts_costs_no_files() {
    let lab = Lab::new();
    lab.write("work/seed", "kept");
    lab.fails(&format!("{TWICE} --clean work -- no-such-program"), 128);
    assert_eq!(lab.read("work/seed"), "kept");
}

#[test]
fn links_closed_folders_and_deep_or_wide_trees_are_removed_by_any_user() {
    if !have(&["root", "setpriv", "perl"]) {
        return;
    }
    for user in ["", AS_NOBODY, "setpriv --bounding-set -all"] {
        let lab = Lab::new();
        lab.sh("mkdir -m 777 work outside; echo kept > outside/file; cp $DACAPO dacapo");
        let closed = if user.contains("bounding") { "500" } else { "0" };
        let mess = format!(
            r#"cd work; ln -s ../outside link; ln -s ../outside/file .; mkfifo fifo
            mkdir -p a/b/c; touch a/b/c/d; chmod {closed} a/b/c; chmod 400 a/b; chmod 555 a
            perl -e 'open(F, ">f$_") for 1..3000; mkdir("d") && chdir("d") for 1..5000'"#
        );
        write_batch(&lab, &mess);
        assert_eq!(lab.sh(&format!("{user} ./dacapo {TWICE} --clean work -- sh batch.sh")), "", "{user}");
        assert_eq!(lab.read("outside/file"), "kept\n");
    }
}

#[test]
fn a_folder_that_is_swapped_for_a_link_is_not_followed() {
    let lab = Lab::new();
    lab.sh("mkdir work outside; echo kept > outside/file");
    write_batch(&lab, "rmdir work; ln -s outside work");
    let errors = lab.fails(&format!("{TWICE} --clean work -- sh batch.sh"), 128);
    assert_has(&errors, &["StartError", "cannot clean", "it is a symbolic link"]);
    assert_eq!(lab.read("outside/file"), "kept\n");
}

#[test]
fn root_does_not_follow_a_workloads_link_above_the_folder() {
    if !have(&["root"]) {
        return;
    }
    for mode in ["755", "1777"] {
        let lab = Lab::new();
        lab.sh(&format!("mkdir -p own/app/work outside; chown -R nobody own; mkdir -m {mode} outside/work"));
        lab.write("outside/work/file", "kept");
        write_batch(&lab, "rm -r own/app; ln -s ../outside own/app");
        let errors = lab.fails(&format!("{TWICE} --set user=nobody --clean own/app/work -- sh batch.sh"), 128);
        assert_has(&errors, &["cannot clean", "a link on the way"]);
        assert_eq!(lab.read("outside/work/file"), "kept");
    }
}

#[test]
fn a_workloads_link_does_not_get_a_neighbours_folder_refused() {
    if !have(&["root"]) {
        return;
    }
    let lab =
        Lab::with("[process.a]\ncommand = 'true'\nclean = 'a'\n[process.b]\ncommand = 'true'\nlog.path = 'b/log'");
    lab.sh("mkdir -m 755 a b; touch a/file; ln -s ../a/file b/log; chown -h nobody b b/log");
    lab.ok("check --config dacapo.toml");
}

#[test]
fn a_mount_is_emptied_and_those_below_it_stay() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let lab = Lab::new();
    lab.sh("mkdir work outside; echo kept > outside/file");
    write_batch(&lab, "touch work/junk work/a/junk");
    let mount = "mount -t tmpfs none work; mkdir -p work/a/bound; mount --bind outside work/a/bound";
    let run = format!("$DACAPO {TWICE} --clean work -- sh batch.sh 2>errors");
    assert_eq!(lab.sh(&format!("unshare --mount sh -ec '{mount}; {run}; ls work/a'")), "a\nbound\n");
    assert_has(&lab.read("errors"), &["\"a/bound\" in", "is a mount"]);
    assert_eq!(lab.read("outside/file"), "kept\n");
}

#[test]
fn the_folder_that_holds_tmpdir_can_be_cleaned() {
    let lab = Lab::new();
    lab.sh("mkdir work");
    lab.write("batch.sh", "test ! -e work/junk && touch work/junk $TMPDIR/file && stat -c %i $TMPDIR/..");
    let inodes = lab.sh(&format!("TMPDIR=$PWD/work $DACAPO {TWICE} --clean work -- sh batch.sh 2>errors"));
    assert!(matches!(inodes.lines().collect::<Vec<_>>()[..], [one, two] if one == two), "{inodes}");
    assert!(!lab.read("errors").contains("not empty"));
}

#[test]
fn no_run_starts_until_its_folder_can_be_emptied() {
    if !have(&["root", "setpriv"]) {
        return;
    }
    let lab = Lab::new();
    lab.sh("mkdir -m 777 work; mkdir work/roots; touch work/roots/file; cp $DACAPO dacapo");
    let flags = "--set loop.min_period=0 --set backoff.max=50ms --set flap.crashes=0 --clean work";
    let line = format!("exec {AS_NOBODY} ./dacapo run {flags} --max-restarts 9999 -- sh -c 'echo $(ls work) >> seen'");
    let _daemon = lab.spawn(&mut lab.program("sh", &["-c", &line]));
    await_until(|| lab.read("daemon.log"), |log| log.contains(r#"cannot remove "roots/file": permission denied"#));
    assert_eq!(lab.lines("seen"), ["roots"]);
    lab.sh("chmod 777 work/roots");
    assert_eq!(lab.await_lines("seen", 2)[1], "");
}

#[test]
fn what_dacapo_or_the_command_needs_is_refused() {
    let lab = Lab::new();
    lab.sh("mkdir -p work/sub state/logs tools; cp $DACAPO tools/dacapo; ln -s /bin/true work/true; ln -s work link");
    lab.write("file", "");
    lab.write("work/batch.sh", "");
    let cases = [
        ("--clean state --state-dir state -- true", "the state directory"),
        ("--clean work --state-dir link/not/yet -- true", "the state directory"),
        ("--clean state/logs --state-dir state -- true", "it is in the state directory"),
        ("--clean work --set log.path=link/sub/out.log -- true", "a log"),
        ("--clean work --set env_file=work/env -- true", "an env file"),
        ("--clean work --set sockets=./work/app.sock -- true", "a socket"),
        ("--clean work --set dir=work/sub -- true", "the directory"),
        ("--clean work -- work/true", "the command"),
        ("--clean work/sub/.. -- link/true", "the command"),
        ("--clean work --set env.PATH=work -- true", "the command"),
        ("--clean work -- sh -e work/batch.sh", "the command"),
        ("--clean work --set dir=work -- python3.11 -u batch.sh", "the command"),
        ("--clean work --set hooks.pre_start.command=work/true -- true", "the command"),
        ("--clean work --set 'probe.liveness.exec=sh work/batch.sh' -- true", "the command"),
        ("--set clean_first=true -- true", "no folder to clean"),
        ("--clean work --clean work/sub -- true", "which is cleaned too"),
        ("--clean work -- true > work/sub/out.log", "dacapo's output"),
        ("--clean tools -- true", "dacapo's binary"),
        ("--clean link/ -- true", "it is a symbolic link"),
        ("--clean file -- true", "not a directory"),
        ("--clean '' -- true", "it is empty"),
        ("--clean 'work ' -- true", "a space"),
    ];
    for (arguments, cause) in cases {
        let ran = run(&mut lab.program("sh", &["-c", &format!("tools/dacapo run --restart Never {arguments}")]));
        assert!(ran.code == 2 && ran.err.contains(cause), "{arguments}: {ran:#?}");
    }
    // Other arguments may be a batch's own files.
    lab.ok("run --restart Never --clean work -- touch work/batch.sh");
    lab.ok("run --restart Never --clean work --set dir=work -- sh -c 'ls sub/..' batch.sh");
}

#[test]
fn check_refuses_the_systems_folders_and_those_that_are_shared() {
    let lab = Lab::new();
    lab.sh("mkdir -p real/work; ln -s real link");
    let cases = [
        ("clean = '/'", "cannot clean /:"),
        ("clean = '/usr/..'", "the system's folder"),
        ("clean = '/etc'", "the system's folder"),
        ("clean = '/var'", "the system's folder"),
        ("clean = '.'", "it holds the config"),
        ("clean = 'real/..'", "it would delete the config"),
        ("clean = 'real'\n[process.b]\nimage = 'busybox'\nmounts = ['./link/work:/data']", "a container's mount"),
        ("clean = 'work'\nreplicas = 2", "replicas can use {replica}"),
        ("clean = 'work/{replica}'", "expands only"),
        ("clean = 'work/a'\n[process.b]\ncommand = 'true'\nclean = 'work'", "b cleans"),
        ("clean = 'real/work'\n[process.b]\ncommand = 'true'\nclean = 'link/work'", "b cleans it too"),
        ("clean = '/work'\nimage = 'busybox'", "the host's folder"),
        ("clean = '/tmp'\nsandbox.private_tmp = true", "the host's folder"),
    ];
    for (keys, cause) in cases {
        lab.configure(&format!("[process.a]\ncommand = 'true'\n{keys}"));
        assert_has(&lab.fails("check --config dacapo.toml", 2), &[cause]);
    }
    lab.configure("[process.a]\ncommand = 'true'\nclean = 'work/{replica}'\nreplicas = 2");
    assert_has(&lab.ok("check --config dacapo.toml --json"), &["work/0", "work/1"]);
}

#[test]
fn a_second_dacapo_does_not_get_a_folder_until_the_first_has_ended() {
    let lab = Lab::new();
    lab.sh("mkdir work");
    let mut first = lab.daemon_by(&mut lab.command("run --state-dir state --clean work -- sleep 600"));
    lab.pid("main");
    lab.write("work/live", "kept");
    replace_controller(&lab);
    assert_has(&lab.fails(&format!("{TWICE} --clean work -- true"), 128), &["another dacapo cleans it too"]);
    assert_eq!(lab.read("work/live"), "kept");
    lab.ok("restart main");
    assert_eq!(lab.sh("ls work"), "");
    first.end(libc::SIGTERM);
    lab.ok(&format!("{TWICE} --clean work -- true"));
}

#[test]
fn it_empties_after_post_stop_and_before_pre_start_whenever_the_controller_dies() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "echo run $(ls work) >> seen; touch work/output; exec sleep 600"
        clean = "work"
        hooks.pre_start = { shell = "touch work/input; echo pre $(ls work) >> seen; until rm go; do sleep 0.02; done" }
        hooks.post_stop = { shell = "echo post $(ls work) >> seen" }"#,
    );
    lab.sh("mkdir work; touch go");
    let mut daemon = lab.daemon();
    await_until(|| lab.path("work/output").exists(), |is_there| *is_there);
    replace_controller(&lab);
    lab.ok("stop a");
    replace_controller(&lab);
    assert_eq!(lab.sh("ls work"), "input\noutput\n");
    lab.ok("start a --no-wait");
    lab.await_lines("seen", 4);
    replace_controller(&lab);
    lab.write("go", "");
    await_until(|| lab.path("work/output").exists(), |is_there| *is_there);

    // A new daemon knows from the state that a run has had the folder.
    daemon.end(libc::SIGTERM);
    lab.write("go", "");
    let _daemon = lab.daemon();
    let batch = ["pre input", "run input", "post input output"];
    assert_eq!(lab.await_lines("seen", 8), batch.repeat(3)[..8]);
}

fn replace_controller(lab: &Lab) {
    let old = lab.controller();
    kill(old, libc::SIGKILL);
    await_until(|| is_alive(old), |is_alive| !is_alive);
    await_until(|| lab.dacapo("status"), |ran| ran.code == 0);
}
