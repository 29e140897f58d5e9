//! When a process's sockets are wanted.

use dacapo::policy::*;

use crate::bench::*;

fn wanted(bench: &Bench) -> String {
    bench.core.sockets().addresses().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_socket_is_wanted_only_while_its_process_will_run_by_itself() {
    for (keys, exit, state, expected) in [
        ("backoff.first = '1m'", Some(1), "CrashLoopBackOff/Error", "*:1"),
        ("", Some(0), "CleanLoop/Completed", "*:1"),
        ("flap.crashes = 1", Some(1), "Flapping/Cooldown", "*:1"),
        ("flap = { crashes = 1, action = 'hold' }", Some(1), "Flapping/Hold", ""),
        ("restart = 'Never'", Some(0), "Succeeded/Completed", ""),
        ("restart = 'Never'", Some(1), "Failed/Error", ""),
        ("autostart = false", None, "Stopped/AutostartOff", ""),
        ("schedule.cron = '@daily'", None, "Pending/Scheduled", "*:1"),
        ("after = 'b'\n[process.b]", None, "Pending/WaitingForDependency", "*:1"),
        ("after = 'b'\n[process.b]\nautostart = false", None, "Pending/DependencyFailed", ""),
    ] {
        let mut bench = Bench::new(&format!("[process.a]\nsockets = 1\n{keys}"));
        exit.into_iter().for_each(|code| bench.exit("a", code));
        assert_eq!((&*bench.state("a"), &*wanted(&bench)), (state, expected), "{keys}");
    }
}

#[test]
fn a_shared_socket_is_wanted_until_the_last_replica_has_stopped() {
    let mut bench = Bench::new("process.a = { sockets = 1, replicas = 2 }");
    assert_eq!(std::mem::take(&mut bench.synced_sockets), ["*:1"]);
    bench.command(Command::Restart, "a:0 a:1");
    bench.exit("a:0", 0);
    bench.exit("a:1", 0);
    bench.command(Command::Stop, "a:0 a:1");
    bench.exit("a:0", 0);
    assert_eq!((&*wanted(&bench), bench.synced_sockets.len()), ("*:1", 0));
    bench.exit("a:1", 0);
    assert_eq!((&*wanted(&bench), &*bench.synced_sockets.join(" ")), ("", "*:1"));
}

#[test]
fn an_outdated_run_keeps_its_old_socket_under_any_controller() {
    let (mut bench, changed) = (Bench::new("process.a.sockets = 1"), spec("process.a.sockets = 2"));
    bench.reload_as(
        changed.clone(),
        ReloadMode::Rolling { at_a_time: std::num::NonZeroUsize::MIN, on_halt: OnHalt::Stay },
    );
    let run = Event::Run { name: "a".into(), run: 1, started: bench.now.time, update: RunUpdate::Spawning };
    let resume = Resume { saved: bench.core.saved(), run_events: vec![run], ..Resume::fresh(changed, Mode::Daemon) };
    bench = Bench::from(bench.now, resume);
    assert_eq!((&*bench.state("a"), &*wanted(&bench)), ("Stopping/Reloaded", "*:1 *:2"));
    bench.exit("a", 1);
    assert_eq!(wanted(&bench), "*:2");
}

#[test]
fn a_socket_stays_open_for_a_rollback_although_its_process_has_failed() {
    let toml = |command| spec(&format!("process.a = {{ sockets = 1, restart = 'Never', command = '{command}' }}"));
    for (on_halt, open) in [(OnHalt::RollBack, "*:1"), (OnHalt::Stay, "")] {
        let mut bench = Bench::from(Now::default(), Resume::fresh(toml("good"), Mode::Daemon));
        bench.reload_as(toml("bad"), ReloadMode::Rolling { at_a_time: std::num::NonZeroUsize::MIN, on_halt });
        bench.exit("a", 0);
        bench.exit("a", 1);
        assert_eq!((&*bench.state("a"), &*wanted(&bench)), ("Failed/Error", open));
        bench.send(Event::RollbackFailed(String::new()));
        assert_eq!(wanted(&bench), "");
    }
}

#[test]
fn a_socket_passes_to_a_renamed_process_and_goes_with_a_removed_one() {
    let mut bench = Bench::new("process.a = { sockets = 1, backoff.first = '1m' }");
    bench.exit("a", 1);
    bench.reload("process.b.sockets = 1");
    assert_eq!(wanted(&bench), "*:1");
    bench.reload("process.c = {}");
    assert_eq!(wanted(&bench), "*:1");
    bench.exit("b", 0);
    assert_eq!(wanted(&bench), "");
}

#[test]
fn a_pod_that_is_launched_again_keeps_its_sockets() {
    let mut bench = Bench::new(
        "pod.p.main = ['a', 'b']
        process.a = { sockets = 1, restart = 'Never', rules = [{ codes = [1], action = 'RestartPod' }] }
        process.b.sockets = 2",
    );
    bench.synced_sockets.clear();
    bench.exit("a", 1);
    bench.exit("b", 0);
    bench.pass(20.0);
    assert_eq!((bench.process("a").record.runs, bench.process("b").record.runs), (2, 2));
    assert_eq!(bench.synced_sockets, [""; 0]);
}

#[test]
fn only_the_holder_of_a_lease_opens_a_singletons_socket() {
    let mut bench = Bench::new("kubernetes = {}\nprocess.a = { sockets = 1, singleton.lease = 'l' }");
    let address = wanted(&bench).try_into().unwrap();
    for (status, is_opened) in [
        (LeaseStatus::Unknown, Some(false)),
        (LeaseStatus::Standby(Some("other".to_owned())), None),
        (LeaseStatus::Held("l".to_owned()), Some(true)),
    ] {
        bench.send(Event::Lease { name: "a".into(), status });
        assert_eq!(bench.core.sockets().get(&address).map(|wanted| wanted.settings.is_some()), is_opened);
    }
}
