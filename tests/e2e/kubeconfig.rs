//! A kubeconfig, and the files and programs that it names.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::lab::*;

const PLUGIN: &str = "{exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, args: [argument],
    env: [{name: WORD, value: word}], provideClusterInfo: true, interactiveMode: Never}}";

fn lab_with_user(user: &str) -> Lab {
    lab_with_server(user, free_port())
}

fn lab_with_server(user: &str, port: u16) -> Lab {
    let lab = Lab::with("kubernetes.kubeconfig = 'kubeconfig'");
    let kubeconfig = format!(
        "current-context: a
contexts: [{{name: a, context: {{cluster: a, user: a}}}}]
clusters: [{{name: a, cluster: {{server: 'http://127.0.0.1:{port}'}}}}]
users: [{{name: a, user: {user}}}]"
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
fn the_default_kubeconfigs_are_merged_and_held_to_the_rule_for_links() {
    if !have(&["root"]) {
        return;
    }
    let lab = lab_with_user("{}");
    lab.sh("chmod 600 kubeconfig; mkdir -p theirs/.kube; ln -s $PWD/kubeconfig theirs/.kube/config; chown -hR nobody theirs");
    lab.write("first", "current-context: b");
    let cases = [
        ("KUBECONFIG=theirs/.kube/config", "belongs to uid"),
        ("KUBECONFIG= HOME=$PWD/theirs", "belongs to uid"),
        ("KUBECONFIG=missing:kubeconfig", "cannot reach the API server"),
        ("KUBECONFIG=first:kubeconfig", "no context \"b\""),
        ("KUBECONFIG=missing", "cannot find a cluster"),
    ];
    for (variables, message) in cases {
        let script = format!("env -u KUBERNETES_SERVICE_HOST {variables} $DACAPO node pods --node a 2>&1 || true");
        assert_has(&lab.sh(&script), &[message]);
    }
}

#[test]
fn a_credential_plugins_token_is_sent_and_renewed_when_it_has_expired() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = lab_with_server(PLUGIN, server.local_addr().unwrap().port());
    lab.write(
        "plugin",
        r#"#!/bin/sh
        echo "$KUBERNETES_EXEC_INFO" >>asked
        echo '{"status": {"expirationTimestamp": "2001-01-01T00:00:00Z", "token": "'$1-$WORD-$(wc -l <asked)'"}}'"#,
    );
    lab.sh("chmod +x plugin");
    let _command = lab.spawn(&mut lab.command("node --config dacapo.toml pods --node a"));
    for count in 1..=2 {
        server.set_nonblocking(true).unwrap();
        let (mut stream, _) = await_until(|| server.accept(), Result::is_ok).unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        assert_has(&head.join("\n"), &[&format!("Bearer argument-word-{count}")]);
        let page = r#"{"metadata": {"continue": "more"}, "items": []}"#;
        write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{page}", page.len()).unwrap();
    }
    assert_has(&lab.lines("asked")[0], &["ExecCredential", "\"interactive\":false", "http://127.0.0.1"]);
}

#[test]
fn a_credential_plugin_that_hangs_is_killed_with_its_children() {
    let lab = lab_with_user(PLUGIN);
    lab.write(
        "plugin",
        "#!/bin/sh\nexec 2>/dev/null\n(sleep 99 & echo $! >pids)\nsleep 99 &\necho $! $$ >>pids\nwait\n",
    );
    lab.sh("chmod +x plugin");
    assert_has(&lab.fails("node --config dacapo.toml pods --node a", 1), &["credential plugin does not answer"]);
    let pids: Vec<i32> = lab.read("pids").split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids.len(), 3);
    await_until(|| pids.iter().copied().find(|pid| is_alive(*pid)), Option::is_none);
}
