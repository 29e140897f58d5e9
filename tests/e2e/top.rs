//! `top`, and colour.

use crate::lab::*;
use crate::terminal::Terminal;

#[test]
fn top_fits_80x24_with_1000_processes_and_its_keys_work() {
    if !have(&["tmux", "bash"]) {
        return;
    }
    let lab = Lab::with(
        r#"
        process.a = { shell = 'printf "\033]0;title\007\033[2Jhostile\n"; exit 1', backoff.initial = '1h' }
        process.many = { command = 'sleep 1000', replicas = 1000, autostart = false }"#,
    );
    let _daemon = lab.daemon();
    assert_has(&lab.fails("top", 2), &["terminal"]);
    lab.await_state("a", "CrashLoopBackOff");
    let terminal = Terminal::open(&lab);
    terminal.type_line("$DACAPO top; echo status=$?");
    terminal.await_text("xx ");
    assert_has(
        &terminal.await_text("hostile"),
        &["1000 Stopped", "CrashLoopBackOff 0     1     0     xx", "READY PID UP/NEXT", "MEM", r"\u{1b}[2J", "q quit"],
    );

    terminal.tmux(&["send-keys", "G", "s"]);
    let pid = lab.pid("many:999");
    assert_has(&terminal.await_text("0%"), &[&format!(" {pid} ")]);
    terminal.await_text(" yes ");
    terminal.tmux(&["send-keys", "x", "n", "r"]);
    terminal.await_text("restart many:999? y/n");
    terminal.tmux(&["send-keys", "y"]);
    lab.await_status("many:999", |status| status["state"] == "Running" && status["pid"] != pid);
    terminal.tmux(&["send-keys", "x", "y", "q"]);
    terminal.await_text("status=0");
    assert_eq!(lab.await_state("many:999", "Stopped")["runs"], 2);

    for (prefix, has_colour) in [("", true), ("NO_COLOR=1", false)] {
        terminal.type_line(&format!("clear; {prefix} $DACAPO status a; echo is-$((1))-{has_colour}"));
        terminal.await_text(&format!("is-1-{has_colour}"));
        assert_eq!(terminal.tmux(&["capture-pane", "-p", "-e"]).contains("\x1b[31m"), has_colour);
    }
}

#[test]
fn top_on_a_narrow_screen_leaves_out_columns_and_cuts_none() {
    if !have(&["tmux", "bash"]) {
        return;
    }
    let lab = Lab::with("process.a-long-name.command = 'sleep 1000'");
    let _daemon = lab.daemon();
    let pid = lab.pid("a-long-name");
    let terminal = Terminal::open(&lab);
    terminal.type_line("stty cols 34; $DACAPO top");
    assert_has(&terminal.await_text(" yes "), &[&format!("Running yes   {pid}")]);
}

#[test]
fn simulate_draws_both_timelines_on_one_scale() {
    let drawing = Lab::new().ok("simulate --exits 0@10s*2,1@10s");
    assert_has(
        &drawing,
        &[
            "dacapo   ===========+===========+===========x\n",
            "kubelet  ===========+===========+...........===========x.......",
            "1m\n",
        ],
    );
}
