//! The daemon's own folders, beside a user who would steer root through them.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use crate::lab::*;
use crate::registry::*;

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

fn mode(path: PathBuf) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o7777
}

#[test]
fn a_link_in_place_of_the_containers_folder_leads_root_nowhere_and_blocks_nothing() {
    if !have_containers() {
        return;
    }
    let lab = Lab::with(
        "process.redis.shell = 'echo $TMPDIR >tmpdir; exec sleep 1000'
         process.box = { image = 'oci:layout:base', shell = 'sleep 1000', stop.grace = 0, autostart = false }",
    );
    build_image(&lab);
    lab.write("victim/redis/data", "kept");
    let _daemon = lab.daemon();
    let token = lab.await_lines("tmpdir", 1)[0].rsplit('/').nth(1).unwrap().replace("dacapo-", "");
    let taken = format!("/dev/shm/dacapo-containers-{token}");
    lab.sh(&format!("{AS_NOBODY} ln -s $PWD/victim {taken}"));
    lab.ok("stop redis");
    lab.ok("start box");
    lab.ok("stop box");
    let moved = lab.sh("find /dev/shm -maxdepth 1 -lname $PWD/victim -print -delete");
    assert_eq!((&*lab.read("victim/redis/data"), &*lab.sh("ls victim")), ("kept", "redis\n"));
    assert!(moved.starts_with("/dev/shm/dacapo-moved-") && std::fs::symlink_metadata(taken).unwrap().is_dir());
}

#[test]
fn a_state_directory_in_which_another_user_has_a_hand_is_refused() {
    if !have(&["root", "setpriv"]) {
        return;
    }
    let in_shared = |command| format!("mkdir -m 777 state; {AS_NOBODY} {command}");
    let cases = [
        format!("{AS_NOBODY} mkdir state"),
        format!("{AS_NOBODY} ln -s closed/folder state"),
        in_shared("ln -s ../closed/file state/lock"),
        in_shared("ln -s ../closed/file state/state.db"),
        in_shared("ln -s ../closed/folder state/logs"),
        in_shared("mkdir state/images"),
        in_shared("touch state/state.db-wal"),
        in_shared("touch state/state.db-journal"),
    ];
    for case in cases {
        let lab = Lab::with("process.a.shell = 'touch ran'");
        lab.sh(&format!("mkdir -m 755 closed closed/folder; echo kept >closed/file; {case}"));
        assert_has(&lab.fails("daemon --config dacapo.toml", 1), &["uid 65534"]);
        assert_eq!((&*lab.read("closed/file"), mode(lab.path("closed/folder"))), ("kept\n", 0o755), "{case}");
        assert!(!lab.path("ran").exists() && lab.sh("ls closed/folder").is_empty(), "{case}");
    }
}

#[test]
fn a_shared_state_directory_of_roots_serves_and_nothing_is_open_whatever_the_umask() {
    let lab = Lab::with("daemon.listen = '127.0.0.1:0'\nprocess.a = { shell = 'echo $TMPDIR; sleep 1000' }");
    lab.sh("mkdir -m 777 state; echo kept >file; ln -s ../file state/listen.new");
    let _daemon = lab.daemon_by(&mut lab.program("sh", &["-c", "umask 0; exec $DACAPO daemon --config dacapo.toml"]));
    let tmpdir = await_until(|| lab.ok("logs a"), |out| !out.is_empty());
    assert_eq!(lab.sh(&format!("find state/* {}/.. -perm /022", tmpdir.trim())), "");
    assert!(lab.path("state/state.db-journal").exists(), "another user could take the name");
    assert_eq!((mode(lab.path("state")), &*lab.read("file")), (0o1777, "kept\n"));
}

#[test]
fn the_name_of_a_pods_folder_in_mountinfo_lets_no_stranger_in() {
    if !have_containers() || !have(&["setpriv"]) {
        return;
    }
    let lab = Lab::with(
        r#"pod.p.main = ["box", "host"]
        process.box = { image = "oci:layout:base", shell = "echo secret >$DACAPO_POD_DIR/file; sleep 1000", stop.grace = 0 }
        process.host.user = "61235"
        process.host.shell = "until cat $DACAPO_POD_DIR/file >seen; do sleep 0.05; done; echo $DACAPO_POD_DIR >dir; sleep 1000""#,
    );
    build_image(&lab);
    let _daemon = lab.daemon();
    let dir = lab.await_lines("dir", 1).remove(0);
    assert_eq!(lab.read("seen"), "secret\n");
    assert_has(&lab.sh(&format!("{AS_NOBODY} cat {dir}/file 2>&1 || true")), &["Permission denied"]);
    assert_eq!(lab.sh("stat -c %a state/containers-*"), "700\n");
}

#[test]
fn a_tmpdir_of_any_depth_is_removed_and_a_mount_in_it_is_not_entered() {
    if !have(&["root", "unshare", "python3"]) {
        return;
    }
    let lab = Lab::with("process.a = { command = 'sh nest.sh', restart = 'Never' }");
    lab.write("data/file", "kept");
    lab.write(
        "nest.sh",
        "echo $TMPDIR >tmpdir; mkdir $TMPDIR/mounted; mount --bind data $TMPDIR/mounted; cd $TMPDIR
         python3 -c \"import os\nfor _ in range(19000): os.mkdir('d'); os.chdir('d')\"",
    );
    let script = "ulimit -n 256; exec $DACAPO daemon --config dacapo.toml";
    let _daemon = lab.daemon_by(&mut lab.program("unshare", &["--mount", "sh", "-c", script]));
    let controller = lab.controller();
    lab.await_state("a", "Succeeded");
    let scratch = lab.read("tmpdir").trim().strip_suffix("/a").unwrap().to_owned();
    await_until(|| lab.sh(&format!("ls -A {scratch}/.trash-*")), |left| left == "mounted\n");
    assert_eq!((lab.controller(), &*lab.read("data/file")), (controller, "kept"));
    assert_eq!(lab.path("data").metadata().unwrap().uid(), 0);
}

#[test]
fn logs_that_root_has_given_to_a_shipper_are_written() {
    if !have(&["root"]) {
        return;
    }
    let lab = Lab::with("process.a.shell = 'echo up; sleep 1000'");
    lab.sh("mkdir state shipper; chown 65534 shipper; ln -s ../shipper state/logs");
    let _daemon = lab.daemon();
    await_until(|| lab.ok("logs a"), |out| out == "up\n");
    assert!(!lab.read("daemon.log").contains("WARN"));
}

#[test]
fn check_warns_of_a_log_that_a_link_would_keep_from_being_written() {
    if !have(&["root", "setpriv"]) {
        return;
    }
    for target in ["closed/a.log", "public/new"] {
        let lab = Lab::with("process.a = { command = 'true', log.path = 'link' }");
        lab.sh(&format!("mkdir -m 755 closed; mkdir -m 1777 public; {AS_NOBODY} ln -s {target} link"));
        assert_has(&lab.dacapo("check --config dacapo.toml").err, &["warning", "uid 65534", "chown -h root"]);
    }
}
