//! Freeing the pods of a node that is known to be off, and of no other.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::cluster::*;
use crate::lab::*;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

fn renewal() -> Value {
    json!({ "leaseDurationSeconds": 4, "renewTime": format!("{:.6}", jiff::Timestamp::now()) })
}

fn boot(cluster: &Cluster, node: &str, boot_id: &str) {
    let ready =
        json!({ "type": "Ready", "status": "True", "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now()) });
    cluster.change(
        "PATCH",
        &format!("/api/v1/nodes/{node}/status"),
        json!({ "status": { "nodeInfo": { "bootID": boot_id }, "conditions": [ready] } }),
    );
}

fn is_out_of_service(cluster: &Cluster, node: &str) -> bool {
    cluster.get(&format!("/api/v1/nodes/{node}"))["spec"]["taints"].to_string().contains("out-of-service")
}

struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn an_announced_shutdown_frees_a_stateful_pod_and_silence_or_a_reboot_does_not() {
    let Some(mut cluster) = have(&["root", "unshare"]).then(Cluster::start).flatten() else { return };
    cluster.install(json!({ "watchPods": false, "failover": true }));
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for node in ["peer", "off", "silent", "rebooting"] {
        cluster.change("POST", "/api/v1/nodes", json!({ "metadata": { "name": node } }));
        cluster.change("POST", LEASES, json!({ "metadata": { "name": node }, "spec": renewal() }));
        boot(&cluster, node, boot_id.trim());
        let template = json!({ "metadata": { "labels": { "app": node } }, "spec": { "nodeName": node, "containers": [{ "name": "db", "image": "db" }] } });
        let spec = json!({ "selector": { "matchLabels": { "app": node } }, "template": template });
        cluster.change(
            "POST",
            "/apis/apps/v1/namespaces/default/statefulsets",
            json!({ "metadata": { "name": node }, "spec": spec }),
        );
    }
    cluster.start_controllers("statefulset,nodelifecycle,podgc,taint-eviction-controller");
    let (cluster, is_over) = (&cluster, AtomicBool::new(false));
    let uid = |node: &str| cluster.get(&format!("{PODS}/{node}-0"))["metadata"]["uid"].take();
    std::thread::scope(|scope| {
        let _at_the_end = Raise(&is_over);
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                cluster.change("PATCH", &format!("{LEASES}/peer"), json!({ "spec": renewal() }));
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
        });
        let before = ["off", "silent", "rebooting"].map(|node| await_until(|| uid(node), Value::is_string));
        let lab = cluster.agent("peer", cluster.port);
        let _agent = lab.daemon();

        // Each host is a namespace, and has only what its kubelet may do.
        let host = &cluster.lab;
        host.write("systemctl", "#!/bin/sh\necho 7 $TARGET.target start waiting");
        let announce = |node: &str, target: &str, setup: &str| {
            host.write(
                "host.yaml",
                host.read("admin.yaml").replace(
                    "\"tokenFile\"",
                    &format!("\"as\":\"system:node:{node}\",\"as-groups\":[\"system:nodes\"],\"tokenFile\""),
                ),
            );
            let script = format!("chmod +x systemctl; {setup}
                PATH=.:$PATH TARGET={target} KUBECONFIG=host.yaml NODE_NAME={node} $DACAPO node announce-shutdown --if-powering-off --kubelet-dir k");
            run(&mut host.program("unshare", &["-pf", "--mount-proc", "sh", "-c", &script]))
        };
        assert_has(&announce("rebooting", "reboot", "").out, &["not powering off"]);
        let impostor =
            "cp $(command -v sleep) kubelet; ./kubelet 1000 & until grep -q kubelet /proc/$!/comm; do :; done";
        assert_has(&announce("silent", "poweroff", impostor).err, &["kubelet is still running"]);
        assert_has(
            &announce("silent", "poweroff", "mkdir -p k/pods/p/v; mount -t tmpfs none k/pods/p/v").err,
            &["still mounted"],
        );
        assert_has(&announce("off", "poweroff", "").out, &["announced that off is powering off"]);

        await_until(|| is_out_of_service(cluster, "off"), |is_so| *is_so);
        await_until(|| uid("off"), |uid| *uid != before[0]);
        assert_eq!([uid("silent"), uid("rebooting")], before[1..]);
        assert!(!["peer", "silent", "rebooting"].iter().any(|node| is_out_of_service(cluster, node)));
        boot(cluster, "off", "second");
        await_until(|| is_out_of_service(cluster, "off"), |is_so| !is_so);

        let operator = |line: &str| run(host.command(line).env("KUBECONFIG", "admin.yaml")).out;
        assert_has(&operator("node explain silent"), &["It is silent", "confirm-down silent", "default/silent-0"]);
        assert_has(&operator("node confirm-down silent"), &["out of service"]);
        await_until(|| is_out_of_service(cluster, "silent"), |is_so| *is_so);

        // A taint that is someone else's stays.
        cluster.kubectl("taint node rebooting node.kubernetes.io/out-of-service=nodeshutdown:NoExecute");
        operator("node confirm-down rebooting");
        boot(cluster, "rebooting", "second");
        await_until(
            || cluster.get("/api/v1/nodes/rebooting")["metadata"]["labels"].to_string(),
            |labels| !labels.contains("dacapo"),
        );
        assert!(is_out_of_service(cluster, "rebooting"));
    });
}
