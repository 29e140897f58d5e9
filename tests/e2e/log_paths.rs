//! Logs whose files other users, `logrotate` or a shortage get at.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::lab::*;

const UNTIL_DONE: &str = "daemon --config dacapo.toml --until-done";
const COUNTER: &str = "i=0; until test -e stop; do i=$((i + 1)); echo $i; sleep 0.005; done; echo $i > last";

/// `own` is nobody's folder, and `roots/secret` is closed to that user.
fn lab_with(config: &str) -> Lab {
    let lab = Lab::with(&format!("defaults = {{ command = 'seq 1000', restart = 'Never' }}\n{config}"));
    lab.sh("mkdir -m 755 own roots; chown nobody own; echo secret > roots/secret; chmod 600 roots/secret");
    lab
}

fn link_as_nobody(lab: &Lab, target: &str, name: &str) {
    lab.sh(&format!("ln -sfn {target} {name}; chown -h nobody {name}"));
}

#[test]
fn another_users_link_leads_neither_the_writer_nor_the_reader_to_roots_files() {
    if !have(&["root"]) {
        return;
    }
    let lab = lab_with(
        "[process]\nfile.log.path = 'own/file'\nparent.log.path = 'own/parent/secret'\nnew.log.path = 'own/parent/a/b'
        dangling.log.path = 'own/dangling'\nrotated.log = { path = 'own/rotated', max_size = '1KiB', max_files = 999 }",
    );
    for (target, name) in [("/secret", "file"), ("", "parent"), ("/new", "dangling"), ("/secret", "rotated.1")] {
        link_as_nobody(&lab, &format!("../roots{target}"), &format!("own/{name}"));
    }
    let _daemon = lab.daemon();
    lab.ok("wait '*' --for Succeeded");
    for name in ["file", "parent", "rotated"] {
        assert_has(&lab.fails(&format!("logs {name}"), 1), &["belongs to uid"]);
        assert!(!lab.dacapo(&format!("explain {name}")).out.contains("secret\n"));
    }
    assert_eq!(lab.sh("ls roots; cat roots/secret"), "secret\nsecret\n");
    assert!(lab.read("own/rotated").ends_with(" 1000\n"));

    for replace in ["mkfifo own/file", "ln -s /dev/zero own/file"] {
        lab.sh(&format!("rm own/file; {replace}"));
        assert_has(&lab.fails("logs file", 1), &["not a regular file"]);
    }
}

#[test]
fn root_prints_none_of_its_own_files_for_another_users_state_directory() {
    if !have(&["root"]) {
        return;
    }
    let lab = lab_with("");
    let index = serde_json::json!({ "path": lab.path("roots/secret"), "format": "raw", "rotated": 0, "marks": [] });
    lab.write("state/log-index/a", index.to_string());
    assert_eq!(lab.ok("logs a"), "secret\n");
    lab.sh("chown -R nobody state");
    assert_has(&lab.fails("logs a", 1), &["this file is not"]);
}

#[test]
fn a_deploy_users_links_and_roots_keep_working_and_nothing_is_open_to_others() {
    if !have(&["root"]) {
        return;
    }
    let lab = lab_with(
        "[process]\nusual = {}\ndeployed.log = { path = 'own/current/log/app/a', max_size = '10KiB', max_files = 9 }
        linked.log.path = 'link'\nshown = { command = 'echo shown', log = { path = 'own/stdout', format = 'raw' } }",
    );
    lab.sh("mkdir own/1; chown nobody own/1; ln -s roots/linked link");
    link_as_nobody(&lab, "1", "own/current");
    link_as_nobody(&lab, "/dev/stdout", "own/stdout");
    assert_eq!(lab.sh(&format!("umask 0; $DACAPO {UNTIL_DONE}")), "shown\n");
    for name in ["usual", "deployed", "linked"] {
        assert_eq!(lab.ok(&format!("logs {name}")).lines().count(), 1000, "{name}");
    }
    assert!(lab.path("own/1/log/app/a.1").exists());
    assert_eq!(lab.sh("find state/logs state/log-index own/1/log roots/linked -perm /o=rwx,g=w"), "");
}

/// Returns whether `check` follows the links on the way to a valid config.
fn is_followed(lab: &Lab, path: &str) -> bool {
    let ran = lab.dacapo(&format!("check --config {path}"));
    assert!(ran.code == 0 || ran.err.contains("a link on the way"), "{}", ran.err);
    ran.code == 0
}

#[test]
fn a_link_leads_only_where_an_acl_lets_its_owner_go() {
    if !have(&["root"]) {
        return;
    }
    let (user, owning_group, group, nobody) = (2_u16, 4, 8, 65534_u32);
    // Each row has the owning group's entry and one other, in the kernel's order, and then the mask and the others' rights.
    let cases = [
        ([(user, 4_u16, 1), (owning_group, 0, 0)], 4, 0, false),
        ([(user, 4, 1), (owning_group, 4, 0)], 4, 0, true),
        ([(user, 0, nobody), (owning_group, 4, 0)], 4, 4, false),
        ([(user, 4, nobody), (owning_group, 0, 0)], 4, 0, true),
        ([(user, 4, nobody), (owning_group, 0, 0)], 2, 0, false),
        ([(owning_group, 0, 0), (group, 4, nobody)], 4, 0, true),
        ([(owning_group, 0, 0), (group, 4, 1)], 4, 4, false),
    ];
    for (entries, mask, others, expected) in cases {
        let lab = lab_with("");
        lab.write("roots/a.toml", "process.a.command = 'true'");
        lab.sh("chgrp 65534 roots/a.toml");
        link_as_nobody(&lab, "../roots/a.toml", "own/a.toml");
        let mut list = 2_u32.to_le_bytes().to_vec();
        for (tag, rights, id) in [(1, 6, 0), entries[0], entries[1], (0x10, mask, 0), (0x20, others, 0)] {
            list.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
        }
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(lab.path("roots/a.toml"), "system.posix_acl_access", &list, flags).unwrap();
        assert_eq!(is_followed(&lab, "own/a.toml"), expected, "{entries:?} {mask} {others}");
    }
}

#[test]
fn roots_relative_link_leads_only_where_whoever_can_move_it_may_go() {
    if !have(&["root"]) {
        return;
    }
    let cases = [
        ("ln -s ../roots own/link", "own/link", false),
        ("ln -s $PWD/roots own/link", "own/link", true),
        ("ln -s ../roots own/link; chmod 644 roots/a.toml", "own/link", true),
        ("mkdir -m 755 own/fixed; ln -s ../../roots own/fixed/link", "own/fixed/link", false),
        ("mkdir -m 755 own/releases; mv roots own/releases/5; ln -s releases/5 own/current", "own/current", true),
        ("mkdir -m 700 own/closed; mv roots own/closed/5; ln -s closed/5 own/current", "own/current", false),
        ("mkdir -m 777 open; ln -s ../roots open/link", "open/link", false),
        ("mkdir -m 1777 open; ln -s ../roots open/link", "open/link", true),
        ("mkdir -m 775 team; chgrp 65534 team; ln -s ../roots team/link", "team/link", false),
        ("mkdir -m 775 team; ln -s ../roots team/link", "team/link", true),
        (
            "mkdir -m 777 volume; mv roots volume/..1; ln -s ..1 volume/..data; ln -s ..data/a.toml volume",
            "volume",
            true,
        ),
    ];
    for (script, folder, expected) in cases {
        let lab = lab_with("");
        lab.write("roots/a.toml", "process.a.command = 'true'");
        lab.sh(&format!("chmod 600 roots/a.toml; {script}"));
        assert_eq!(is_followed(&lab, &format!("{folder}/a.toml")), expected, "{script}");
    }
}

#[test]
fn links_in_ordinary_deployments_lead_to_roots_env_files_and_logs() {
    if !have(&["root"]) {
        return;
    }
    let shared_env = "ln -s releases/5 current; ln -s ../../shared/.env releases/5; chown 1234 releases/5";
    let capistrano = "chown -h 1234 . shared releases releases/5";
    let cases = [
        ("chown 1234 .; ln -s shared/.env .env".to_owned(), ".env", "a.log"),
        ("chown 1234 .; mv shared/.env shared/live; ln -s shared/live .env".to_owned(), ".env", "a.log"),
        ("ln -s shared/.env .env; chown -h 1234 . .env".to_owned(), ".env", "a.log"),
        (
            "chown 1234 .; mv shared/.env releases/5; chgrp 33 releases/5; chmod 750 releases/5; ln -s releases/5 current"
                .to_owned(),
            "current/.env",
            "current/log/a.log",
        ),
        (shared_env.to_owned(), "current/.env", "a.log"),
        (format!("{shared_env}; chmod 700 shared"), "current/.env", "a.log"),
        (format!("{shared_env} ."), "current/.env", "a.log"),
        (format!("{shared_env} .; mv releases/5/.env releases/5/env"), "current/env", "a.log"),
        (
            format!("ln -s $PWD/releases/5 current; ln -s $PWD/shared/log current/; {capistrano} current current/log"),
            "shared/.env",
            "current/log/a.log",
        ),
        (
            format!("ln -s releases/5 current; ln -s ../../shared/log current/; {capistrano}"),
            "shared/.env",
            "current/log/a.log",
        ),
    ];
    for (script, env_file, log) in cases {
        let lab = lab_with(&format!(
            "process.a = {{ command = 'printenv A', env_file = 'app/{env_file}', log = {{ path = 'app/{log}', format = 'raw' }} }}"
        ));
        lab.sh(&format!(
            "umask 022; mkdir -p app/shared/log app/releases/5; cd app; echo A=1 > shared/.env; chmod 600 shared/.env; {script}"
        ));
        let checked = lab.dacapo("check --config dacapo.toml");
        assert_eq!((checked.code, &*checked.err), (0, ""), "{script}");
        lab.ok(UNTIL_DONE);
        assert_eq!(lab.read(&format!("app/{log}")), "1\n", "{script}");
    }
}

#[test]
fn a_users_link_gains_nothing_from_a_folder_of_theirs_on_the_way() {
    if !have(&["root"]) {
        return;
    }
    let cases = [
        "mv roots own; ln -s roots/other.toml own/a.toml; chown -h nobody own/a.toml",
        "ln -s ../roots/a.toml own/a.toml; chown -h nobody own/a.toml",
        "mv roots own; chmod 700 own/roots; ln -s roots/a.toml own/a.toml; chown -h nobody own/a.toml",
        "ln -s shared/a.toml own/a.toml; ln -s ../roots own/shared; chown -h nobody own/shared",
        "ln -s shared/a.toml own/a.toml; ln -s ../roots own/shared",
        "ln -s $PWD/roots own/shared; ln -s shared/a.toml own/a.toml; chown -h nobody own/a.toml",
        "ln -s ../roots/other.toml own/a.toml",
    ];
    for script in cases {
        let lab = lab_with("");
        lab.write("roots/a.toml", "process.a.command = 'true'");
        lab.sh(&format!("chmod 600 roots/a.toml; cp -p roots/a.toml roots/other.toml; {script}"));
        assert!(!is_followed(&lab, "own/a.toml"), "{script}");
    }
}

#[test]
fn another_users_link_to_stderr_forges_no_line_of_the_daemons() {
    if !have(&["root"]) {
        return;
    }
    for (target, redirection) in [("/dev/stderr", "2>&1 >/dev/null"), ("/dev/stdout", "2>&1")] {
        let lab = lab_with("process.a = { command = 'cat text', log = { path = 'own/log', format = 'raw' } }");
        lab.write("text", format!("ERROR forged\n\r\x1b[2Kforged\n{}", "forged".repeat(3000)));
        link_as_nobody(&lab, target, "own/log");
        let output = lab.sh(&format!("$DACAPO {UNTIL_DONE} {redirection}"));
        assert_has(&output, &["a | ERROR forged\n"]);
        let is_quoted = |line: &str| line.starts_with("a | ") && line.len() < 4096;
        assert!(output.lines().filter(|line| line.contains("forged")).all(is_quoted), "{output}");
        assert!(!output.contains(['\r', '\x1b']), "{output:?}");
    }
}

#[test]
fn relayed_streams_count_toward_the_warning_about_descriptors() {
    if !have(&["root"]) {
        return;
    }
    for (user, is_warned) in [("user = 'nobody'", true), ("", false)] {
        let lab = lab_with(&format!("[process.a]\nreplicas = 50\nautostart = false\nlog.to = 'inherit'\n{user}"));
        let mut command = lab.program("sh", &["-c", "ulimit -n 140; exec $DACAPO daemon --config dacapo.toml"]);
        lab.daemon_by(&mut command).end(libc::SIGTERM);
        assert_eq!(lab.read("daemon.log").contains("this config needs about"), is_warned, "{user}");
    }
}

#[test]
fn install_follows_only_harmless_links() {
    if !have(&["root"]) {
        return;
    }
    let lab = lab_with("");
    link_as_nobody(&lab, "../roots", "own/bin");
    link_as_nobody(&lab, "../roots/secret", "own/dacapo");
    assert_has(&lab.fails("install own/bin", 1), &["belongs to uid"]);
    lab.sh("umask 0; $DACAPO install own/dacapo; $DACAPO install own/new/");
    assert_eq!(lab.sh("ls -A roots; cat roots/secret; stat -c %a own/dacapo own/new"), "secret\nsecret\n755\n755\n");
}

#[test]
fn logrotate_loses_no_line() {
    if !have(&["root", "logrotate"]) {
        return;
    }
    for how in ["create", "nocreate"] {
        let lab = lab_with(&format!(
            "[process.a]\ncommand = ['sh', '-c', '{COUNTER}']\nlog = {{ path = 'roots/a', format = 'raw' }}"
        ));
        let daemon = lab.daemon();
        let (path, pid) = (lab.path("roots/a"), daemon.pid());
        lab.write(
            "rotate",
            format!("{path:?} {{\nrotate 9\ncompress\n{how}\npostrotate\nkill -HUP {pid}\nendscript\n}}\n"),
        );
        for _ in 0..5 {
            lab.await_lines("roots/a", 3);
            lab.sh("chmod 644 rotate; logrotate -f -s rotated rotate");
        }
        lab.await_lines("roots/a", 3);
        lab.write("stop", "");
        lab.await_state("a", "Succeeded");
        lab.ok("logs a");
        assert_eq!(lab.sh("zcat $(ls -r roots/a.*.gz); cat roots/a"), lab.sh("seq $(cat last)"), "{how}");
    }
}

#[test]
fn a_reload_reopens_a_quiet_log_even_if_it_is_refused() {
    let lab = Lab::with("[process.a]\nshell = 'echo a; sleep 1000'\nlog.path = 'a.log'");
    let daemon = lab.daemon();
    lab.await_lines("a.log", 1);
    lab.configure("nonsense");
    lab.sh("mv a.log first");
    assert_ne!(lab.dacapo("reload").code, 0);
    await_until(|| lab.path("a.log").exists(), |exists| *exists);
    lab.sh("mv a.log second");
    kill(daemon.pid(), libc::SIGHUP);
    await_until(|| lab.path("a.log").exists(), |exists| *exists);
}

#[test]
fn logs_carry_on_in_a_state_directory_that_was_deleted() {
    let lab = Lab::with(&format!("[process.a]\nshell = '{COUNTER}'"));
    let _daemon = lab.daemon();
    lab.await_lines("state/logs/a/current.log", 1);
    lab.sh("mv state gone; rm -rf gone");
    lab.await_lines("state/logs/a/current.log", 3);
    await_until(|| lab.dacapo("logs a"), |ran| !ran.out.is_empty());
    assert_eq!(lab.sh("stat -c %a state/logs state/log-index"), "700\n700\n");
}

#[test]
fn more_logs_than_descriptors_can_be_printed_and_followed() {
    let lab = Lab::with("[process.a]\ncommand = 'echo hello'\nrestart = 'Never'\nreplicas = 80");
    let _daemon = lab.daemon();
    lab.ok("wait a --for Succeeded");
    assert_eq!(lab.sh("ulimit -n 32; $DACAPO logs a").lines().count(), 80);
    let mut follow = lab.program("sh", &["-c", "ulimit -n 32; exec $DACAPO logs -f a"]);
    let _follower = lab.spawn(follow.stdout(File::create(lab.path("followed")).unwrap()));
    lab.await_lines("followed", 80);
    lab.sh("for log in state/logs/*/current.log; do echo more >> $log; done");
    let lines = lab.await_lines("followed", 160);
    assert!(lines.len() == 160 && lines[80..].iter().all(|line| line.ends_with("| more")), "{lines:?}");
}

#[test]
fn logs_are_written_when_there_are_too_few_descriptors_to_hold_them() {
    let lab =
        Lab::with("[process.a]\nshell = 'until test -e go; do sleep 0.2; done; echo hello; sleep 1000'\nreplicas = 40");
    let mut command = lab.program("sh", &["-c", "ulimit -n 140; exec $DACAPO daemon --config dacapo.toml"]);
    let _daemon = lab.daemon_by(command.stdout(Stdio::null()));
    lab.ok("wait a --for Running");
    lab.write("go", "");
    await_until(|| lab.ok("logs a").lines().count(), |lines| *lines == 40);
}

#[test]
fn a_daemon_that_can_make_no_thread_says_so() {
    let lab = Lab::with("[process.a]\ncommand = 'echo a'\nrestart = 'Never'");
    let (rules, refusal) = (BTreeMap::from([(libc::SYS_clone3, Vec::new())]), SeccompAction::Errno(libc::EPERM as u32));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    let start = || {
        seccompiler::apply_filter(&filter).unwrap();
        // With a group to set, the standard library forks, and so does not need `clone3` itself.
        run(lab.command(UNTIL_DONE).gid(rustix::process::getegid().as_raw())).err
    };
    assert_has(&std::thread::scope(|scope| scope.spawn(start).join().unwrap()), &["not permitted"]);
}

#[test]
fn mode_and_owner_hold_for_old_rotated_and_reopened_files_and_change_in_place() {
    if !have(&["root"]) {
        return;
    }
    let config = |mode| {
        format!(
            r#"defaults.log = {{ mode = "{mode}", owner = "65534:1", max_size = "20KiB" }}
            process.quiet = {{ command = "sleep 1000", log.path = "old" }}
            process.a = {{ shell = "seq 1000; echo e >&2; sleep 1000", log = {{ path = "made/out", stderr_path = "made/err" }} }}"#
        )
    };
    let lab = Lab::with(&config("0664"));
    lab.write("old", "earlier\n");
    let _daemon = lab.daemon_by(&mut lab.program("sh", &["-c", "umask 077; exec $DACAPO daemon --config dacapo.toml"]));
    let await_all = |mode: &str| {
        let look = || lab.sh("stat -c '%a %u:%g' old made/out made/out.1 made/err || true");
        await_until(look, |found| found.lines().eq([&*format!("{mode} 65534:1"); 4]));
    };
    await_all("664");
    assert_eq!(lab.sh("stat -c %a made").trim(), "755");
    let pid = lab.pid("a");
    lab.sh("mv made/err made/moved");
    lab.ok("reload");
    await_all("664");
    lab.configure(&config("0600"));
    lab.ok("reload");
    await_all("600");
    assert_eq!((lab.pid("a"), lab.read("old")), (pid, "earlier\n".to_owned()));
}

#[test]
fn no_link_leads_to_a_change_of_mode_or_owner() {
    if !have(&["root"]) {
        return;
    }
    let lab = lab_with(
        "[process]
        file.log = { path = 'own/file', mode = '0644', owner = 'nobody' }
        parent.log = { path = 'own/parent/shared', mode = '0644', owner = 'nobody' }
        hard.log = { path = 'own/hard', mode = '0644', owner = 'nobody' }
        older.log = { path = 'own/older', mode = '0644', owner = 'nobody' }",
    );
    lab.sh(
        "cd roots; touch open shared linked; chmod 622 open shared linked; ln linked ../own/hard; touch ../own/older",
    );
    link_as_nobody(&lab, "../roots/open", "own/file");
    link_as_nobody(&lab, "../roots", "own/parent");
    link_as_nobody(&lab, "../roots/secret", "own/older.1");
    assert_has(&lab.dacapo(UNTIL_DONE).err, &["cannot set the mode or owner of", "a link leads to it"]);
    let found = lab.sh("cd roots; stat -c '%a %u' open shared linked secret");
    assert_eq!(found.lines().collect::<Vec<_>>(), ["622 0", "622 0", "622 0", "600 0"]);
    assert_eq!(lab.lines("roots/open").len(), 1000);
}
