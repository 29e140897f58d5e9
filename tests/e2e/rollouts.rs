//! Rollouts and jobs that gate them, on real processes. `tests/policy/rollouts.rs` has the finer points.

use std::fs::File;

use serde_json::json;

use crate::lab::*;
use crate::registry::*;

/// Each new run of `web` is ready only once the file `go` is there.
fn gated(release: &str) -> String {
    format!(
        "[process.web]
         shell = 'exec sleep 1000 # {release}'
         replicas = 3
         probe.readiness = {{ exec = 'test -e go', period = '100ms', failures = 1000 }}"
    )
}

fn serving(config: &str) -> (Lab, Running) {
    let lab = Lab::with(config);
    lab.write("go", "");
    let daemon = lab.daemon();
    lab.ok("wait web --for ready");
    (lab, daemon)
}

fn runs(lab: &Lab) -> [u64; 3] {
    ["web:0", "web:1", "web:2"].map(|name| number(&lab.status(name)["runs"]))
}

/// Starts a rollout whose first step cannot end yet. Its client prints to the file `client`.
fn begin(lab: &Lab, command: &str) -> Running {
    let before = runs(lab)[0];
    lab.sh("rm go");
    let client = lab.spawn(lab.command(command).stdout(File::create(lab.path("client")).unwrap()));
    lab.await_status("web:0", |status| status["runs"] == before + 1);
    await_until(|| lab.read("client"), |text| text.contains("restarting web:0"));
    client
}

fn await_no_rollout(lab: &Lab) {
    await_until(|| lab.json("status")["rollouts"].clone(), |rollouts| *rollouts == json!([]));
}

#[test]
fn a_rollout_outlasts_its_client_and_its_client_follows_it_to_the_next_controller() {
    let (lab, _daemon) = serving(&gated("one"));
    begin(&lab, "restart --rolling web").end(libc::SIGKILL);
    assert_has(&lab.ok("status"), &["rollout 1 (restart): 0 of 3 done, now at web:0"]);
    assert_has(&lab.ok("explain web:2"), &["It waits for its turn in rollout 1"]);
    lab.write("go", "");
    await_no_rollout(&lab);
    assert_eq!(runs(&lab), [2, 2, 2]);

    lab.configure(&gated("two"));
    let mut client = begin(&lab, "reload --rolling");
    kill(lab.controller(), libc::SIGKILL);
    lab.ok("upgrade");
    assert_eq!((runs(&lab), &lab.status("web:1")["outdated"]), ([3, 2, 2], &json!(["command"])));
    lab.write("go", "");
    assert_eq!((client.wait(), runs(&lab)), (0, [3, 3, 3]));
}

#[test]
fn a_stop_supersedes_a_rollout_and_its_client_returns() {
    let (lab, _daemon) = serving(&gated("one"));
    let mut client = begin(&lab, "restart --rolling web");
    lab.ok("stop web");
    assert_eq!(client.wait(), 1);
    assert_has(&lab.read("daemon.log"), &["superseded for web:0 by a later stop"]);
    await_no_rollout(&lab);
    assert_eq!(runs(&lab), [2, 1, 1]);
}

#[test]
fn a_rollback_lasts_through_a_controllers_death_and_a_hangup() {
    let (lab, daemon) = serving(&gated("one"));
    let broken = gated("two").replace("exec sleep 1000", "echo no such module; exit 3");
    lab.sh("rm go");
    lab.configure(&broken);
    let mut client = lab.spawn(&mut lab.command("reload --rolling --rollback"));
    await_until(|| lab.json("status")["rollouts"][0]["state"].clone(), |state| state == "RollingBack");
    kill(lab.controller(), libc::SIGKILL);
    lab.write("go", "");
    assert_eq!(client.wait(), 1);
    assert_has(&lab.read("daemon.log"), &["cannot restart web:0", "code 3", "has been rolled back"]);

    kill(daemon.pid(), libc::SIGHUP);
    await_until(|| lab.read("daemon.log"), |log| log.contains("cannot reload on SIGHUP"));
    assert_has(&lab.ok("status"), &["differs from the one in force"]);
    assert_eq!((&runs(&lab)[1..], &lab.status("web:0")["ready"]), (&[1, 1][..], &json!(true)));

    // The last good config is not the one that has halted meanwhile.
    lab.sh("rm go");
    assert_has(&lab.fails("reload --rolling", 1), &["The last output of web:0:\n  no such module"]);
    lab.configure(&broken.replace("exit 3", "exit 4"));
    let mut client = lab.spawn(&mut lab.command("reload --rolling --rollback"));
    await_until(|| lab.json("status")["rollouts"][0]["state"].clone(), |state| state == "RollingBack");
    lab.write("go", "");
    assert_eq!(client.wait(), 1);
    lab.configure(&gated("one"));
    assert_eq!(lab.ok("reload"), "no process changes\n");
    assert!(lab.json("status")["daemon"]["config_rolled_back"].is_null());
}

#[test]
fn reload_wait_fails_with_what_it_started_and_every_reload_warns_as_check_does() {
    let lab = Lab::with("process.a.command = 'sleep 1000'");
    let _daemon = lab.daemon();
    lab.configure("process.a.command = 'sleep 1001'");
    assert_has(&lab.ok("reload --wait"), &["a is ready"]);
    lab.configure("process.a.command = './absent'");
    let warning = lab.dacapo("check --config dacapo.toml").err;
    assert_has(&warning, &["absent"]);
    assert_has(&lab.dacapo("reload --dry-run").err, &[warning.trim_end()]);
    assert_has(&lab.fails("reload --wait", 1), &[warning.trim_end(), "cannot restart a", "StartError"]);
    assert_has(&lab.fails("reload --rollback", 2), &["--rolling"]);
}

#[test]
fn a_failing_migration_touches_nothing_else_and_idle_jobs_are_passed_over() {
    let (lab, _daemon) = serving(
        "defaults.tags = 'app'
         process.migrate = { shell = 'sleep 0.3; cat go', restart = 'Never', ready_after = 0 }
         process.web = { command = 'sleep 1000', replicas = 3, ready_after = 0.1, after.migrate = 'succeeded' }
         process.backup = { shell = 'sleep 0.3; exit 7', restart = 'Never', ready_after = 0, schedule.cron = '@yearly' }
         process.console = { command = 'sleep 1000', autostart = false }",
    );
    lab.sh("rm go");
    let said = lab.fails("restart --rolling=2 @app", 1);
    assert_has(&said, &["passing over backup", "passing over console", "cannot restart migrate", "No such file"]);
    lab.fails("start migrate", 1);
    assert_eq!(runs(&lab), [1, 1, 1]);
    lab.write("go", "");
    lab.ok("restart --rolling=2 @app");
    assert_eq!(
        (runs(&lab), &lab.status("backup")["runs"], &lab.status("console")["runs"]),
        ([2, 2, 2], &json!(0), &json!(0))
    );

    assert_has(&lab.fails("restart --until-done 'back*'", 1), &["code 7"]);
    lab.ok("stop backup");
    lab.ok("resume backup");
    assert!(lab.status("backup")["next_start"].is_string() && lab.status("backup")["runs"] == 1);
}

#[test]
fn a_pod_whose_init_step_has_changed_gets_an_empty_folder() {
    let config = |release| {
        format!(
            "pod.p = {{ init = 'fetch', main = 'web', replicas = 3 }}
             process.fetch.shell = 'touch $DACAPO_POD_DIR/{release}'
             process.web = {{ shell = 'echo $(ls $DACAPO_POD_DIR) >> seen; exec sleep 1000', ready_after = 0.1 }}"
        )
    };
    let (lab, _daemon) = serving(&config("one"));
    lab.configure(&config("two"));
    let said = lab.ok("reload --rolling");
    assert!(said.find("web:0 is ready").unwrap() < said.find("restarting fetch:1").unwrap(), "{said}");
    assert_eq!(lab.await_lines("seen", 6), ["one", "one", "one", "two", "two", "two"]);
}

#[test]
fn the_old_container_runs_on_until_the_new_image_can_be_pulled() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let registry = Registry::start(&lab);
    let image = registry.push(&lab, "base", "app:1", "");
    let config = |image: &str| {
        format!(
            "process.web = {{ image = '{image}', command = 'sleep 1000', stop.grace = 0, backoff.initial = 0.2, backoff.max = 0.2 }}"
        )
    };
    lab.configure(&config(&image));
    let _daemon = lab.daemon();
    let before = lab.pid("web");
    lab.configure(&config(&image.replace("app:1", "app:2")));
    assert_has(&lab.fails("reload --wait", 1), &["its image cannot be pulled", "app:2"]);
    lab.fails("restart web", 1);
    assert_eq!((lab.pid("web"), &lab.status("web")["reason"]), (before, &json!("ImagePullBackOff")));
    registry.push(&lab, "base", "app:2", "");
    lab.await_status("web", |status| status["runs"] == 2 && status["ready"] == true);
}

#[test]
fn a_draining_replica_is_no_error_and_a_changed_env_file_is_marked() {
    let config = |replicas| {
        format!(
            "[process.web]
             shell = 'test {{replica}} = 2 && trap \"\" TERM; until test -e over; do sleep 0.1; done'
             replicas = {replicas}
             ready_after = 0.3
             env_file = '.env'"
        )
    };
    let lab = Lab::with(&config(3));
    lab.write(".env", "A=1\n");
    let _daemon = lab.daemon();
    lab.ok("wait web --for ready");
    lab.write(".env", "# The same.\nA=1\n");
    assert_eq!(lab.status("web:0")["outdated"], json!([]));
    lab.write(".env", "A=2\n");
    kill(lab.controller(), libc::SIGKILL);
    await_until(|| lab.dacapo("status web:0").out, |text| text.contains("outdated: env file changed"));

    lab.configure(&config(2));
    lab.ok("reload");
    lab.ok("restart web");
    lab.ok("restart --rolling web");
    lab.ok("restart web:2");
    assert_eq!((&lab.status("web:0")["outdated"], &lab.status("web:2")["state"]), (&json!([]), &json!("Stopping")));
    lab.write("over", "");
}
