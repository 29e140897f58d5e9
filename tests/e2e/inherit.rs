//! `log.to = "inherit"`, for a user who may not open the daemon's streams.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use crate::lab::*;
use crate::terminal::Terminal;

const RUN: &str = "run --restart Never --set user=nobody --";
const BOTH: &str = "for i in $(seq 200); do echo out $i >/dev/stdout; echo err $i >/dev/stderr; done";

#[test]
fn text_arrives_in_order_through_a_pipe_a_file_and_a_socket() {
    if !have(&["root"]) {
        return;
    }
    let lab =
        Lab::with(&format!("[process.a]\nshell = '{BOTH}'\nuser = 'nobody'\nrestart = 'Never'\nlog.to = 'inherit'"));
    let wanted: Vec<String> = (1..=200).flat_map(|i| [format!("out {i}"), format!("err {i}")]).collect();
    let ours = |text: &str| -> Vec<String> {
        text.lines().filter(|line| line.starts_with("out ") || line.starts_with("err ")).map(str::to_owned).collect()
    };
    for line in [format!("{RUN} sh -c '{BOTH}'"), "daemon --config dacapo.toml --until-done".to_owned()] {
        let apart = lab.dacapo(&line);
        assert_eq!((ours(&apart.out).len(), ours(&apart.err).len()), (200, 200), "{apart:?}");
        assert_eq!(ours(&lab.sh(&format!("$DACAPO {line} 2>&1"))), wanted);
        assert_eq!(lab.sh(&format!("umask 77; $DACAPO {line} >file 2>&1; stat -c '%u %a' file")), "0 600\n");
        assert_eq!(ours(&lab.read("file")), wanted);

        let (mut journal, stream) = UnixStream::pair().unwrap();
        let stream = OwnedFd::from(stream);
        let mut child = lab.command(&line).stdout(stream.try_clone().unwrap()).stderr(stream).spawn().unwrap();
        let mut text = String::new();
        journal.read_to_string(&mut text).unwrap();
        assert!(child.wait().unwrap().success());
        assert_eq!(ours(&text), wanted);
    }
}

#[test]
fn a_stream_that_the_user_may_open_is_inherited_itself() {
    if have(&["root"]) {
        let script = format!("touch file; chmod 666 file; $DACAPO {RUN} stat -L -c %F /dev/stdout >file; cat file");
        assert_eq!(Lab::new().sh(&script), "regular empty file\n");
    }
}

#[test]
fn a_slow_reader_loses_nothing_and_one_that_has_gone_ends_the_writer() {
    if !have(&["root"]) {
        return;
    }
    let lab = Lab::new();
    // The first ends while its output is still on the way, and the second is blocked.
    for count in [18_000, 200_000] {
        let script = format!("$DACAPO {RUN} seq {count} | (sleep 3; cat)");
        assert!(lab.sh(&script) == lab.sh(&format!("seq {count}")), "{count}");
    }
    assert_eq!(lab.sh(&format!("$DACAPO {RUN} yes | head -1")), "y\n");
}

#[test]
fn a_new_controller_carries_on_and_a_stuck_reader_cannot_keep_the_daemon() {
    if !have(&["root"]) {
        return;
    }
    let lab = Lab::with(
        "[process.a]\nshell = 'echo a; until test -e go; do sleep 0.02; done; echo b; touch said; yes'
        user = 'nobody'\nlog.to = 'inherit'",
    );
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut daemon = lab.daemon_by(lab.command("daemon --config dacapo.toml").stdout(Stdio::from(writer)));
    let mut text = [0; 2];
    reader.read_exact(&mut text).unwrap();
    kill(lab.controller(), libc::SIGKILL);
    lab.write("go", "");
    await_until(|| lab.path("said").exists(), |exists| *exists);
    reader.read_exact(&mut text).unwrap();
    assert_eq!(&text, b"b\n");
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}

#[test]
fn a_terminal_stays_a_terminal() {
    if !have(&["root", "tmux"]) {
        return;
    }
    let lab =
        Lab::with("[process.a]\ncommand = 'sh script daemon'\nuser = 'nobody'\nrestart = 'Never'\nlog.to = 'inherit'");
    lab.write("script", "test -t 1 && echo $1 has $(stty size <&2) >/dev/stdout");
    let terminal = Terminal::open(&lab);
    terminal.type_line(&format!("$DACAPO {RUN} sh script run; $DACAPO daemon --config dacapo.toml --until-done"));
    assert_has(&terminal.await_text("daemon has 24 80"), &["run has 24 80"]);
}
