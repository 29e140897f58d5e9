//! Waiting for an image, and for a Lease.

use dacapo::policy::*;

use crate::bench::*;

const IMAGE: &str = "oci:/layout";

fn pulled(bench: &mut Bench, result: Result<(), &str>) {
    bench.send(Event::Pulled {
        name: "a".into(),
        image: IMAGE.to_owned(),
        result: result.map_err(|cause| PullError::Failed(cause.to_owned())),
    });
}

#[test]
fn a_failed_pull_backs_off_by_itself_and_is_no_run() {
    let mut bench = Bench::new(&format!("process.a = {{ image = '{IMAGE}', restart = 'Never' }}"));
    for wait in [10.0, 20.0, 40.0] {
        assert_eq!(bench.take_actions(), "pull a");
        pulled(&mut bench, Err("no such image"));
        bench.pass(wait - 0.1);
        assert_eq!((bench.take_actions().as_str(), bench.state("a").as_str()), ("", "Pending/ImagePullBackOff"));
        bench.pass(0.1);
    }
    pulled(&mut bench, Ok(()));
    assert_eq!((bench.take_actions().as_str(), bench.process("a").record.runs), ("pull a, start a", 1));
}

#[test]
fn the_wait_for_an_image_counts_toward_the_startup_timeout() {
    let mut bench = Bench::new(&format!(
        "process.a = {{ image = '{IMAGE}', pull = 'Always', startup_timeout = 10, ready_after = 5 }}"
    ));
    bench.pass(8.0);
    pulled(&mut bench, Ok(()));
    bench.pass(2.0);
    assert_eq!(bench.state("a"), "Stopping/StartupTimeout");
    bench.exit("a", 143);
    assert_eq!(bench.take_actions(), "pull a, start a, stop a, pull a");
    bench.pass(10.0);
    assert_eq!(bench.state("a"), "CrashLoopBackOff/StartupTimeout");
}

#[test]
fn a_singleton_needs_its_lease_under_any_policy_and_keeps_it_through_a_back_off() {
    let mut bench = Bench::new(
        "[kubernetes]\n[process.a]\nsingleton.lease = 'l'\nrestart = 'OnFailure'\nbackoff.first = 5\nmax_restarts = 1",
    );
    let stand = |bench: &mut Bench, status| bench.send(Event::Lease { name: "a".into(), status });
    let (held, lost) = (LeaseStatus::Held("l".to_owned()), LeaseStatus::Standby(Some("b".to_owned())));
    stand(&mut bench, lost.clone());
    bench.command(Command::Start, "a");
    assert_eq!((bench.take_actions().as_str(), bench.process("a").lease_intent()), ("", LeaseIntent::Acquire));

    for _ in 0..3 {
        stand(&mut bench, held.clone());
        stand(&mut bench, lost.clone());
        bench.exit("a", 137);
        assert_eq!((bench.take_actions().as_str(), bench.state("a").as_str()), ("start a, stop a", "Pending/Standby"));
    }
    stand(&mut bench, held);
    bench.exit("a", 1);
    assert_eq!(bench.process("a").lease_intent(), LeaseIntent::Keep);
    bench.pass(5.0);
    bench.exit("a", 1);
    assert_eq!(
        (bench.state("a").as_str(), bench.process("a").lease_intent()),
        ("Failed/RestartLimit", LeaseIntent::Release)
    );
}
