//! A kubeconfig, and the files and programs that it names.

use crate::lab::*;

fn lab_with_user(user: &str) -> Lab {
    let lab = Lab::with("kubernetes.kubeconfig = 'kubeconfig'");
    let kubeconfig = format!(
        "current-context: a
contexts: [{{name: a, context: {{cluster: a, user: a}}}}]
clusters: [{{name: a, cluster: {{server: 'http://127.0.0.1:{}'}}}}]
users: [{{name: a, user: {user}}}]",
        free_port()
    );
    lab.write("kubeconfig", kubeconfig);
    lab
}

#[test]
fn another_users_link_leads_to_no_file_of_roots() {
    if !have(&["root"]) {
        return;
    }
    for key in ["tokenFile", "client-key", "client-certificate"] {
        let lab = lab_with_user(&format!("{{{key}: theirs/link}}"));
        lab.sh("chmod 755 .");
        lab.sh("echo secret > private; chmod 600 private; mkdir theirs; ln -s ../private theirs/link; chown -hR nobody theirs");
        assert_has(&lab.fails("node --config dacapo.toml pods --node a", 1), &["cannot read", "theirs/link"]);
    }
}

#[test]
fn a_credential_plugin_that_hangs_has_a_time_limit() {
    let lab = lab_with_user(
        "{exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, interactiveMode: Never}}",
    );
    lab.write("plugin", "#!/bin/sh\nexec 2>/dev/null\nwhile kill -0 $PPID; do sleep 0.5; done\n");
    lab.sh("chmod +x plugin");
    assert_has(&lab.fails("node --config dacapo.toml pods --node a", 1), &["credential plugin does not answer"]);
}
