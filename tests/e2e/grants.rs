//! Flat-out clean loops, whose next run the keeper starts without asking.

use crate::lab::*;

fn lab_with_loop(script: &str) -> Lab {
    Lab::with(&format!("[process.work]\nshell = '''{script}'''\nloop.min_period = 0"))
}

#[test]
fn the_keeper_starts_one_run_and_no_more_without_the_controller() {
    let lab = lab_with_loop("echo >> runs; echo run $DACAPO_RUN_ID; until [ ! -e hold ]; do sleep 0.01; done");
    let _daemon = lab.daemon();
    lab.await_lines("runs", 3);
    lab.write("hold", "");
    lab.await_status("work", |status| status["ready"] == true);
    let (before, controller) = (lab.lines("runs").len(), lab.controller());
    kill(controller, libc::SIGSTOP);
    lab.sh("rm hold");
    lab.await_lines("runs", before + 1);
    lab.sh("sleep 0.3");
    assert_eq!(lab.lines("runs").len(), before + 1);

    // The next controller counts that run, and logs what it has printed.
    kill(controller, libc::SIGKILL);
    lab.await_lines("runs", before + 5);
    assert_has(&lab.ok(&format!("logs work --run {}", before + 1)), &[&format!("/work/{}\n", before + 1)]);
}

#[test]
fn no_run_starts_after_stop_has_returned_and_each_is_counted_and_logged() {
    let lab = lab_with_loop("trap '' TERM; echo >> runs; echo out");
    let _daemon = lab.daemon();
    for _ in 0..15 {
        lab.await_lines("runs", lab.lines("runs").len() + 5);
        lab.ok("stop work");
        let (lines, runs) = (lab.lines("runs").len(), lab.status("work")["runs"].clone());
        lab.sh("sleep 0.03");
        let status = lab.status("work");
        assert_eq!((lab.lines("runs").len(), &status["runs"], text(&status["state"])), (lines, &runs, "Stopped"));
        lab.ok("start --no-wait work");
    }
    lab.ok("stop work");
    let (lines, runs) = (lab.lines("runs").len(), number(&lab.status("work")["runs"]) as usize);
    // A stop may kill a shell before it has set its trap.
    assert!((lines..=lines + 16).contains(&runs), "{lines} lines and {runs} runs");
    await_until(|| lab.ok("logs work").lines().count(), |logged| *logged == lines);
}

#[test]
fn no_run_of_the_old_config_starts_after_a_reload() {
    let lab = lab_with_loop("echo 0 >> runs");
    let _daemon = lab.daemon();
    for version in 1..10 {
        lab.await_lines("runs", lab.lines("runs").len() + 5);
        lab.configure(&format!("[process.work]\nshell = 'echo {version} >> runs'\nloop.min_period = 0"));
        lab.ok("reload");
        // The run that the reload has found may still write its line.
        let seen = lab.lines("runs").len() + 1;
        assert!(lab.await_lines("runs", seen + 5)[seen..].iter().all(|line| *line == version.to_string()));
    }
}

#[test]
fn each_run_has_an_empty_tmpdir_and_nothing_of_the_last_tree() {
    let lab = lab_with_loop(
        r#"[ -z "$(ls -A "$TMPDIR")" ] && ! kill -0 "$(cat child)" 2>/dev/null && echo fresh >> runs || echo stale >> runs
        touch "$TMPDIR/litter"; sleep 100 & echo $! > child"#,
    );
    let _daemon = lab.daemon();
    assert!(lab.await_lines("runs", 40).iter().all(|line| line == "fresh"));
}

#[test]
fn a_crash_takes_the_grant_away() {
    let lab = Lab::with(
        "[process.work]\nshell = 'echo >> runs; [ $(wc -l < runs) -lt 10 ]'\nloop.min_period = 0\nbackoff_limit = 0",
    );
    let _daemon = lab.daemon();
    lab.await_state("work", "Failed");
    lab.sh("sleep 0.1");
    assert_eq!(lab.lines("runs").len(), 10);
}

#[test]
fn a_tmpdir_keeps_its_path_and_is_made_again_after_any_run_that_has_changed_it() {
    let lab = lab_with_loop(
        r#"echo "$TMPDIR $(stat -c %a "$TMPDIR") $(ls -A "$TMPDIR")" >> runs
        case $(($(wc -l < runs) % 12)) in 3) rmdir "$TMPDIR";; 7) chmod 777 "$TMPDIR";; 11) touch "$TMPDIR/litter";; esac"#,
    );
    let _daemon = lab.daemon();
    let runs = lab.await_lines("runs", 40);
    assert!(runs[0].ends_with(" 700 ") && runs.iter().all(|line| *line == runs[0]), "{runs:?}");
}

#[test]
fn a_tmpdir_is_made_again_after_a_run_has_changed_its_group_or_given_it_a_default_acl() {
    if !have(&["root", "setfacl"]) {
        return;
    }
    let lab = lab_with_loop(
        r#"echo $(stat -c %g "$TMPDIR") $(getfacl -cdp "$TMPDIR") >> runs
        case $(($(wc -l < runs) % 8)) in 3) chgrp 65534 "$TMPDIR";; 7) setfacl -dm o::rwx "$TMPDIR";; esac"#,
    );
    let _daemon = lab.daemon();
    let runs = lab.await_lines("runs", 20);
    assert!(runs.iter().all(|line| line == "0"), "{runs:?}");
}

#[test]
fn grants_take_no_descriptor_that_a_start_needs() {
    let lab = Lab::with("[process.work]\nshell = 'echo >> runs; sleep 0.2'\nreplicas = 20\nloop.min_period = 0");
    let _daemon = lab.spawn(&mut lab.program("sh", &["-c", "ulimit -n 128; exec $DACAPO daemon --config dacapo.toml"]));
    lab.await_lines("runs", 120);
    assert!(!lab.ok("events").contains("StartError"));
}
