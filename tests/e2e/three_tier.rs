//! The example of nginx, an API and Redis, on a private network.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::docs::page;
use crate::lab::*;
use crate::network_lab::*;
use crate::registry::*;

const DAEMON: &str = "daemon --network private --config three-tier.yaml";

/// Stands in for the three public images, with this machine's programs.
fn build_images(lab: &Lab) {
    lab.write(
        "root/etc/nginx/nginx.conf",
        "user root; pid /tmp/pid; error_log stderr; events {} http { access_log off; include conf.d/*.conf; }",
    );
    lab.sh(r#"programs="$(command -v nginx) $(command -v redis-server) /usr/bin/python3"
        modules=$(/usr/bin/python3 -c 'import sys, encodings.idna, encodings.latin_1, http.server, json, select, signal
print(*(m.__file__ for m in sys.modules.values() if getattr(m, "__file__", None)))')
        libraries=$(ldd $programs $(printf '%s\n' $modules | grep '\.so$') | grep -o '/[^ ]* (' | tr -d '(' | sort -u)
        cp -L --parents $(printf '%s\n' $programs $modules $libraries | sort -u) root
        mkdir -p root/tmp root/var/lib/nginx root/var/log/nginx"#);
    build_image(lab);
    lab.sh("umoci config --image layout:base --tag nginx --config.stopsignal SIGQUIT \
        --config.cmd nginx --config.cmd -g --config.cmd 'daemon off;'");
}

fn example(version: &str) -> String {
    page("config/examples/manifests/three-tier.yaml")
        .replace("nginx:1.27-alpine", "oci:layout:nginx")
        .replace("python:3.13-alpine", "oci:layout:base")
        .replace("redis:7.4-alpine", "oci:layout:base")
        .replace("value: \"1\"", &format!("value: \"{version}\""))
}

fn visit(address: &str) -> Result<Value, String> {
    match http(address, "GET / HTTP/1.0\r\n\r\n") {
        Some((200, body)) => Ok(serde_json::from_str(&body).unwrap()),
        other => Err(format!("{other:?}")),
    }
}

#[test]
fn it_serves_hides_redis_rolls_with_no_loss_and_keeps_its_data() {
    if !have_containers() || !have(&["nginx", "redis-server", "/usr/bin/python3"]) || !enter_own_host() {
        return;
    }
    let (lab, neighbour, published) = (Lab::new(), Neighbour::connect(), format!("{HOST}:30080"));
    build_images(&lab);
    lab.write("three-tier.yaml", example("1"));
    let mut daemon = lab.daemon_by(&mut lab.command(DAEMON));
    lab.ok("wait web api redis --for ready");
    let answers = [visit("127.0.0.1:30080").unwrap(), neighbour.inside(|| visit(&published)).unwrap()];
    assert_eq!(answers.each_ref().map(|answer| number(&answer["visits"])), [1, 2]);

    // Even a neighbour that routes the subnet to the host cannot reach Redis.
    let network = lab.json("network");
    let redis = |list: &str| {
        text(&network[list].as_array().unwrap().iter().find(|it| it["name"] == "redis").unwrap()["address"]).to_owned()
    };
    neighbour.sh(&format!("ip route add {} via {HOST}", text(&network["subnet"])));
    for address in [HOST.to_string(), redis("pods"), redis("services")] {
        let address = format!("{address}:6379").parse().unwrap();
        assert!(neighbour.inside(|| TcpStream::connect_timeout(&address, Duration::from_secs(1))).is_err());
    }
    assert!(TcpStream::connect("127.0.0.1:6379").is_err());

    let is_done = AtomicBool::new(false);
    let load = || {
        let mut answers = Vec::new();
        while !is_done.load(Ordering::Relaxed) {
            answers.push(visit(&published));
            thread::sleep(Duration::from_millis(10));
        }
        answers
    };
    let (rollout, answers) = thread::scope(|scope| {
        let clients = [(); 3].map(|()| scope.spawn(|| neighbour.inside(load)));
        lab.write("three-tier.yaml", example("2"));
        let rollout = lab.dacapo("reload --rolling");
        is_done.store(true, Ordering::Relaxed);
        (rollout, clients.map(|client| client.join().unwrap()).concat())
    });
    assert_eq!(rollout.code, 0, "{rollout:#?}");
    let visits = 2 + answers.into_iter().collect::<Result<Vec<_>, _>>().unwrap().len() as u64;
    let after = [(); 20].map(|()| visit(&published).unwrap());
    assert!(after.iter().all(|answer| answer["version"] == "2"), "{after:?}");
    assert_eq!(after.iter().map(|answer| text(&answer["pod"])).collect::<BTreeSet<_>>().len(), 2);

    assert_eq!(daemon.end(libc::SIGTERM), 0);
    let _daemon = lab.daemon_by(&mut lab.command(DAEMON));
    lab.ok("wait web api redis --for ready");
    assert_eq!(number(&visit(&published).unwrap()["visits"]), visits + 21);
}
