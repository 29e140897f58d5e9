//! Each run starts from nothing, and leaves nothing.

use crate::lab::*;

/// Fails at once if any process of an earlier run lives, since they all hold the lock.
const LITTERER: &str = r#"
    [process.a]
    shell = """
        exec 9>lock; flock -n 9 || echo overlap >>faults
        sleep 1000 &
        setsid sleep 1000 &
        (setsid sh -c 'env -i sleep 1000 & wait' &)
        (env -i sleep 1000 &)
        echo run >>runs
        test $DACAPO_RUN -ge 20 || exit 0
        sleep 1000"""
    loop.min_period = 0
"#;

fn leaves_no_descendant(cgroups: &str) {
    let lab = Lab::with(&format!("daemon.cgroups = '{cgroups}'\n{LITTERER}"));
    let _daemon = lab.daemon();
    lab.await_lines("runs", 20);
    kill(lab.pid("a"), libc::SIGKILL);
    lab.await_lines("runs", 21);
    lab.ok("stop a");
    assert_eq!(lab.read("faults"), "");
    assert_eq!(run(&mut lab.program("flock", &["-n", "lock", "true"])).code, 0);
}

#[test]
fn no_descendant_outlives_its_run_with_cgroups() {
    if have(&["cgroups"]) {
        leaves_no_descendant("required");
    }
}

#[test]
fn no_descendant_outlives_its_run_without_cgroups() {
    leaves_no_descendant("off");
}

#[test]
fn an_untraceable_orphan_delays_no_exit_and_is_reported_and_killed_at_shutdown() {
    let lab = Lab::with(
        r#"daemon.cgroups = "off"
        [process.a]
        shell = "setsid env -i sh -c 'echo $$ >orphan; exec sleep 1000' & until test -s orphan; do sleep 0.01; done; printf bye"
        restart = "Never""#,
    );
    let mut daemon = lab.daemon();
    lab.await_state("a", "Succeeded");
    let orphan = lab.lines("orphan")[0].parse().unwrap();
    assert!(is_alive(orphan));
    assert_eq!(lab.ok("logs a"), "bye\n");
    await_until(|| lab.read("daemon.log"), |log| log.contains("cannot be traced"));
    assert_eq!(daemon.end(libc::SIGTERM), 0);
    assert!(!is_alive(orphan));
}

#[test]
fn each_run_has_an_empty_private_tmpdir_and_knows_who_it_is() {
    let lab = Lab::with(
        r#"[process.a]
        shell = """
            echo $DACAPO_NAME $DACAPO_REPLICA $DACAPO_RUN $DACAPO_LAST_OUTCOME $(stat -c %a $TMPDIR) $(ls -A $TMPDIR) >>log
            echo $TMPDIR >tmpdir
            case $DACAPO_RUN in 1) mkdir -p $TMPDIR/a/b; chmod 0 $TMPDIR/a;; 2) chmod 777 $TMPDIR;; 3) rmdir $TMPDIR; exit 1;; esac"""
        replicas = 1
        max_restarts = 3
        loop.min_period = 0"#,
    );
    lab.ok("daemon --config dacapo.toml --until-done");
    assert_eq!(lab.lines("log"), ["a:0 0 1 700", "a:0 0 2 clean 700", "a:0 0 3 clean 700", "a:0 0 4 crash 700"]);
    assert!(!std::path::Path::new(lab.read("tmpdir").trim()).parent().unwrap().exists());
}

#[test]
fn signals_descriptors_and_limits_are_clean_whatever_the_daemon_inherited() {
    let lab = Lab::with("[process.a]\ncommand = 'sleep 1000'");
    let start = "ulimit -Sn 300; exec 7</dev/null; exec env --ignore-signal --block-signal LISTEN_FDS=1 $DACAPO daemon --config dacapo.toml";
    let mut daemon = lab.daemon_by(&mut lab.program("sh", &["-c", start]));
    let pid = lab.pid("a");
    let proc_file = |name| lab.read(&format!("/proc/{pid}/{name}"));
    assert_has(&proc_file("status"), &["SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000"]);
    assert_has(&proc_file("limits"), &["Max open files            300 "]);
    assert!(!proc_file("environ").contains("LISTEN_FDS"));
    await_until(|| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(), |count| *count == 3);
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}

#[test]
fn the_environment_directory_mask_niceness_and_limits_are_as_configured() {
    let lab = Lab::with(
        r#"[process.a]
        shell = 'echo "$A|$B|$C|$N|$DACAPO|$(basename $(pwd))|$(umask)|$(nice)|$(ulimit -Sn)|$(ulimit -Hn)" >../log'
        restart = "Never"
        dir = "sub"
        env = { A = "$HOME", B = "from env", N = 1.10 }
        env_file = "vars.env"
        inherit_env = false
        umask = "027"
        nice = 19
        rlimits.nofile = { soft = 100, hard = 200 }"#,
    );
    lab.write("sub/keep", "");
    lab.write("vars.env", "\u{feff}B=from file\r\nexport C = \"crème brûlée\"  \r\n");
    lab.ok("daemon --config dacapo.toml --until-done");
    assert_eq!(lab.read("log"), "$HOME|from env|crème brûlée|1.10||sub|0027|19|100|200\n");
}

#[test]
fn another_user_gets_nothing_of_roots_and_can_open_its_own_stderr() {
    if !have(&["root", "setpriv"]) {
        return;
    }
    let lab = Lab::with(
        r#"[process.a]
        shell = "touch $TMPDIR/x && echo $(id -u) $(id -G) $HOME $USER $LOGNAME >/dev/stderr"
        restart = "Never"
        user = "nobody""#,
    );
    let ran =
        run(&mut lab
            .program("setpriv", &["--groups", "0,4", DACAPO, "daemon", "--config", "dacapo.toml", "--until-done"]));
    assert_eq!(ran.code, 0, "{ran:#?}");
    assert_eq!(lab.ok("logs a"), "65534 65534 /nonexistent nobody nobody\n");
}

#[test]
fn a_start_that_hangs_delays_nothing_else_and_can_be_stopped() {
    let lab = Lab::with(
        "[process.hung]\ncommand = 'true'\nenv_file = 'fifo'\n[process.other]\ncommand = 'true'\nloop.min_period = '10ms'",
    );
    run(&mut lab.program("mkfifo", &["fifo"]));
    let mut daemon = lab.daemon();
    lab.await_status("other", |status| number(&status["runs"]) > 10);
    assert_eq!(lab.status("hung")["state"], "Starting");
    lab.ok("stop hung");
    assert_eq!(lab.history("hung"), ["stopped/Requested"]);
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}
