//! The guide for new users, typed as it is written.

use std::fs::File;

use crate::docs::page;
use crate::lab::*;
use crate::network_lab::enter_own_host;

#[test]
fn the_guide_leads_from_nothing_to_an_alert() {
    // The guide's ports are fixed, so it gets a network of its own.
    if !have(&["python3", "curl", "prometheus"]) || !enter_own_host() {
        return;
    }
    let (lab, guide) = (Lab::new(), page("docs/getting-started.md"));
    let after_install = guide.split("```sh\n").skip(2).map(|block| block.split_once("```").unwrap().0);
    let script = format!(
        "trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT; PATH=$(dirname $DACAPO):$PATH; unset http_proxy HTTP_PROXY\n{}",
        String::from_iter(after_install)
    );
    let mut shell = lab.program("bash", &["-ec", &script]);
    shell.current_dir(REPO).env("HOME", lab.path("")).stdout(File::create(lab.path("seen")).unwrap());
    let mut shell = lab.spawn(&mut shell);
    for seen in ["The shop is open.", "I have done one batch.", "crash", "backup is Failed", r#""state":"firing""#] {
        await_until(|| lab.read("seen"), |output| output.contains(seen));
    }
    assert_eq!(shell.wait(), 0);
    assert!(lab.path("shop/backups/public.tar.gz").exists());
}
