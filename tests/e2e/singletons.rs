//! One copy among three daemons, whatever happens to the holder.

use libc::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::json;

use crate::cluster::*;
use crate::lab::*;

#[test]
fn copies_never_overlap_while_the_holder_is_cut_off_killed_or_frozen() {
    let Some(cluster) = Cluster::start() else { return };
    let (shared, script) = (
        &cluster.lab,
        "flock -n 9 || echo overlap >> overlaps; echo $DACAPO_FENCING_TOKEN $$ >> starts; trap '' TERM; sleep 1000",
    );
    let config = format!(
        "[process.one]\nshell = \"exec 9>lock; {script}\"\ndir = {:?}\nstop.grace = 1\nquarantine.strikes = 0\nsingleton = {{ lease = 'one', duration = 6 }}",
        shared.path("")
    );
    cluster.install(json!({ "watchPods": false, "singletonLeases": ["one"], "config": config }));
    let wires = [(); 3].map(|()| Wire::to(&cluster));
    let labs = [0, 1, 2].map(|index| cluster.agent(&format!("n{index}"), wires[index].port));
    let mut daemons = labs.each_ref().map(Lab::daemon);

    // Waits for a start with a later token than any before.
    let mut token = 0;
    let mut next_holder = || {
        let latest =
            || shared.lines("starts").last().map_or(0, |line| line.split(' ').next().unwrap().parse().unwrap());
        token = await_until(latest, |latest| *latest > token);
        let lease = cluster.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/one");
        text(&lease["spec"]["holderIdentity"])[1..2].parse::<usize>().unwrap()
    };
    let mut holder = next_holder();
    let standby = &labs[(holder + 1) % 3];
    assert_has(&standby.fails("start one", 1), &["Standby"]);
    let status = standby.await_status("one", |status| status["lease_holder"].is_string());
    assert!(
        status["state"] == "Pending" && text(&status["lease_holder"]).starts_with(&format!("n{holder}_")),
        "{status}"
    );
    assert_has(&standby.ok("explain one"), &[&format!("n{holder}_")]);

    // A new controller, or a new binary, goes on holding.
    let pid = labs[holder].pid("one");
    kill(labs[holder].controller(), SIGKILL);
    labs[holder].ok("upgrade");
    std::thread::sleep(std::time::Duration::from_secs(7));
    assert_eq!(labs[holder].status("one")["pid"], pid);

    for fault in ["cut", "frozen controller", "frozen keeper", "killed keeper", "stopped", "shutdown"] {
        let (before, lab, keeper, controller) =
            (holder, &labs[holder], daemons[holder].pid(), labs[holder].controller());
        match fault {
            "cut" => wires[before].cut(true),
            "frozen controller" => kill(controller, SIGSTOP),
            "frozen keeper" => kill(keeper, SIGSTOP),
            "killed keeper" => _ = daemons[before].end(SIGKILL),
            "stopped" => drop(lab.ok("stop one")),
            _ => _ = daemons[before].end(SIGTERM),
        }
        holder = next_holder();
        assert!(holder != before && !shared.path("overlaps").exists(), "{fault}");
        match fault {
            "killed keeper" | "shutdown" => daemons[before] = lab.daemon(),
            "stopped" => drop(lab.ok("start one --no-wait")),
            _ => {
                wires[before].cut(false);
                [keeper, controller].into_iter().for_each(|pid| _ = dacapo::sys::process::signal::kill(pid, SIGCONT));
                assert_eq!(lab.await_state("one", "Pending")["last_exit"]["reason"], "Fenced", "{fault}");
            }
        }
    }
    assert!(!shared.path("overlaps").exists());
}
