//! Text from a workload stays text, wherever dacapo shows it.

use crate::lab::*;

#[test]
fn controls_reach_no_log_table_or_json() {
    for format in ["text", "json"] {
        let lab = Lab::with(&format!(
            r#"daemon.log_format = "{format}"
            defaults.restart = "Never"
            process.named.command = ["no\nFORGED\u009b"]
            [process.probed]
            command = "sleep 1000"
            probe.liveness = {{ shell = "cat said; exit 1", failures = 1, timeout = 30 }}"#
        ));
        lab.write("said", "a\rFORGED\x1b[2J\u{9b}\u{202e}z");
        let _daemon = lab.daemon();
        lab.ok("wait named probed --for Failed --timeout 60");
        let log = await_until(|| lab.read("daemon.log"), |log| log.contains("202e") && log.contains("cannot execute"));
        let commands = ["status", "status --json", "history '*'", "history '*' --json", "explain '*'", "events"];
        for shown in commands.map(|command| lab.ok(command)).into_iter().chain([log]) {
            assert!(!shown.contains(['\r', '\x1b', '\u{9b}', '\u{202e}']) && !shown.contains("\nFORGED"), "{shown:?}");
        }
        assert_has(text(&lab.status("probed")["last_exit"]["message"]), &["\u{9b}\u{202e}z"]);
    }
}
