//! The Debian package, the static binary and the image.

use std::process::Stdio;

use crate::lab::*;

const MAIN_JOB: &str = "run --max-restarts 1 --set loop.min_period=0 --";

#[test]
fn the_debian_package_installs_upgrades_in_place_and_leaves_the_state() {
    if !have(&["root", "dpkg-shlibdeps", "lintian"]) {
        return;
    }
    let lab = Lab::new();
    let package = lab.sh(&format!("{REPO}/packaging/deb/build.sh $DACAPO ."));
    lab.sh(&format!("lintian --fail-on error {package}"));
    let dpkg = |arguments: &str| {
        lab.sh(&format!("dpkg --root $PWD/root --log log --force-script-chrootless --force-depends {arguments}"))
    };
    lab.sh("mkdir -p root/var/lib/dpkg; ln -s root/var/lib/dacapo state; mkdir root/var/lib/dacapo");
    dpkg(&format!("--install {package}"));
    assert_eq!(lab.sh(&format!("root/usr/bin/dacapo {MAIN_JOB} echo batch")), "batch\nbatch\n");
    assert_has(
        &lab.sh("zcat root/usr/share/man/man1/dacapo-run.1.gz; cat root/usr/share/bash-completion/completions/dacapo"),
        &["backoff\\-limit", "--until-done"],
    );

    lab.write("root/etc/dacapo/conf.d/a.toml", "process.a.command = 'sleep 1000'");
    let mut start =
        lab.program(lab.path("root/usr/bin/dacapo"), &["daemon", "--config", "root/etc/dacapo/dacapo.toml"]);
    let mut daemon = lab.daemon_by(start.stdout(Stdio::null()));
    let (pid, controller) = (lab.pid("a"), lab.controller());
    dpkg(&format!("--install {package}"));
    assert!(lab.pid("a") == pid && lab.controller() != controller);
    assert!(!lab.sh(&format!("readlink /proc/{}/exe", daemon.pid())).contains("deleted"));

    daemon.end(libc::SIGTERM);
    dpkg("--purge dacapo");
    assert!(lab.path("state/state.db").exists() && !lab.path("root/usr/bin/dacapo").exists());
}

#[test]
fn the_static_binary_runs_in_an_empty_root_and_the_image_as_a_user_on_a_read_only_one() {
    if !have(&["root", "cgroups", "runc", "umoci", "$DACAPO_STATIC"]) {
        return;
    }
    let lab = Lab::new();
    lab.sh("$DACAPO_STATIC install empty/");
    assert_eq!(lab.sh(&format!("chroot empty /dacapo {MAIN_JOB} /dacapo --version")).matches("dacapo").count(), 2);

    let archive = lab.sh(&format!("{REPO}/packaging/oci/build.sh $DACAPO_STATIC ."));
    let authorities = format!(
        "tar -xf {} -C $(mkdir layout; echo layout); umoci unpack --image layout:{} bundle >&2
        grep -c BEGIN bundle/rootfs/etc/ssl/certs/ca-certificates.crt",
        archive.trim(),
        dacapo::VERSION
    );
    assert_eq!(lab.sh(&authorities), lab.sh("ls /usr/share/ca-certificates/mozilla | wc -l"));
    lab.sh("mkdir -m 777 tools");
    lab.configure(&format!(
        "[process.a]\nimage = 'oci-archive:{}'\nread_only = true\nrestart = 'Never'\nmounts = 'tools:/tools'\ncapabilities.drop = 'ALL'\nargs = {:?}",
        archive.trim(),
        format!("{MAIN_JOB} dacapo install /tools").split(' ').collect::<Vec<_>>()
    ));
    lab.ok("daemon --config dacapo.toml --until-done");
    assert_eq!(lab.ok("logs a").matches("installed /tools/dacapo").count(), 2);
    assert_eq!(lab.sh("stat -c %u tools/dacapo"), "65532\n");
}

#[test]
fn the_run_only_binary_loops_in_an_empty_root_and_refuses_what_it_has_no_code_for() {
    if !have(&["root", "$DACAPO_STATIC"]) {
        return;
    }
    let lab = Lab::new();
    lab.sh("$DACAPO_STATIC install --run-only empty/; [ $(stat -c %s empty/dacapo) -lt $(stat -c %s $DACAPO_STATIC) ]");
    assert_eq!(lab.sh(&format!("chroot empty /dacapo {MAIN_JOB} /dacapo --version")).matches("dacapo").count(), 2);

    lab.write("batch.sh", "ls scratch; touch scratch/litter; echo >> runs; [ $(wc -l < runs) -lt 5 ] || exit 7");
    let flags = "--backoff-limit 0 --clean scratch --set loop.min_period=0 --set hooks.pre_start=/bin/true";
    assert_eq!(lab.sh(&format!("mkdir scratch; empty/dacapo run {flags} -- sh batch.sh || echo $?")), "7\n");
    assert_eq!(lab.lines("runs").len(), 5);

    let keys =
        ["rootfs=empty", "singleton.lease=a", "sockets=unix:s", "schedule.cron=@daily", "probe.liveness.grpc=:1"];
    let refused = keys
        .into_iter()
        .chain(["image=oci:empty", "probe.liveness.http=http://127.0.0.1:1/"])
        .map(|key| format!("run --set {key} true"));
    for words in refused.chain(["status", "run --state-dir state true"].map(String::from)) {
        let said = lab.sh(&format!("empty/dacapo {words} 2>&1 || echo exit $?"));
        assert_has(&said, &["run-only build", "without --run-only", "exit 2"]);
    }
}

#[test]
fn a_static_binary_loads_no_module_that_nsswitch_conf_names() {
    if !have(&["root", "$DACAPO_STATIC"]) {
        return;
    }
    let lab = Lab::new();
    lab.write("nsswitch.conf", "passwd: systemd compat\ngroup: systemd compat\n");
    lab.sh("$DACAPO_STATIC install --run-only tools/");
    for binary in ["$DACAPO_STATIC", "tools/dacapo"] {
        let run = format!("{binary} run --restart Never --set dir=/");
        let script = format!("{run} --set user=12345 -- id -u; {run} --set group=nosuch true || echo exit \\$?");
        let said =
            lab.sh(&format!("unshare -m sh -c \"mount --bind nsswitch.conf /etc/nsswitch.conf; {script}\" 2>&1"));
        assert_has(&said, &["12345\n", "there is no group", "exit 2"]);
    }
}

#[test]
fn a_build_that_carries_no_run_only_binary_says_so_and_installs_itself() {
    let lab = Lab::new();
    assert_has(
        &lab.sh("$DACAPO install --run-only tools/ 2>&1; cmp $DACAPO tools/dacapo"),
        &["warning", "copied whole"],
    );
}

#[test]
fn cargo_install_from_git_finds_one_package() {
    let manifests = Lab::new().sh(&format!("cd {REPO}; find * -name target -prune -o -name Cargo.toml -print"));
    assert_eq!(manifests, "Cargo.toml\n");
}
