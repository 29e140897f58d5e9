//! `dacapo inject`, held to Kubernetes' own reader, Helm, a registry and the API server.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::lab::*;
use crate::registry::{Registry, build_image};

const INJECT: &str = "inject --image registry.test/dacapo:1";

fn pod(spec: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p" }, "spec": spec })
}

/// A container, with these fields besides.
fn worker(name: &str, fields: Value) -> Value {
    with(json!({ "name": name, "image": "app", "command": ["work"] }), fields)
}

fn with(mut table: Value, fields: Value) -> Value {
    table.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    table
}

/// Returns the new spec of a pod, and the warnings. A second pass must change nothing.
#[track_caller]
fn inject(lab: &Lab, flags: &str, spec: Value) -> (Value, String) {
    lab.write("in.json", pod(spec).to_string());
    let ran = lab.dacapo(&format!("{INJECT} {flags} in.json"));
    assert_eq!(ran.code, 0, "{ran:#?}");
    lab.write("out.json", &ran.out);
    assert_eq!(lab.ok(&format!("{INJECT} {flags} out.json")), ran.out);
    (serde_json::from_str::<Value>(&ran.out).unwrap()["spec"].take(), ran.err)
}

/// A container's `command` and `args`.
fn words(container: &Value) -> Vec<&str> {
    ["command", "args"].into_iter().filter_map(|key| container[key].as_array()).flatten().map(text).collect()
}

/// What follows `/.dacapo/dacapo run --backoff-limit 0`.
#[track_caller]
fn after_run(container: &Value) -> String {
    let line = words(container).join(" ");
    line.strip_prefix("/.dacapo/dacapo run --backoff-limit 0 ").unwrap_or_else(|| panic!("{line}")).to_owned()
}

/// The objects of a file as kubectl reads them.
fn as_kubectl_reads(lab: &Lab, file: &str) -> Vec<Value> {
    let printed = lab.sh(&format!("kubectl --kubeconfig /dev/null label --local -f {file} -o json seen=yes"));
    serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
}

#[test]
fn the_shipped_example_is_what_inject_prints() {
    let lab = Lab::new();
    let example = crate::docs::page("packaging/kubernetes/clean-loop.yaml");
    let before_spec = example.split_once("      containers:\n").unwrap().0;
    let container = "{name: worker, image: 'busybox:1.37', command: [sh, -c, echo one batch]}";
    lab.write("in.yaml", format!("{before_spec}      containers: [{container}]\n"));
    assert_eq!(lab.ok(&format!("inject --image dacapo:{} --listen :9757 in.yaml", dacapo::VERSION)), example);
}

#[test]
fn what_is_not_wrapped_passes_byte_for_byte() {
    let spec = "spec: {containers: [{name: a, image: app, command: [work]}]}";
    let template = format!("spec:\n  template:\n    {spec}");
    let untouched = format!(
        "\u{feff}# A comment.\n---\n---   # Another.\r\n\r\n---
apiVersion: batch/v1\nkind:   Job  # Odd spaces.\n{template}\n---
apiVersion: apps.kruise.io/v1beta1\nkind: StatefulSet\n{template}\n...\n---
apiVersion: apps/v1\nkind: Deployment\nmetadata: {{annotations: {{helm.sh/hook: pre-install}}}}\n{template}\n---
apiVersion: v1\nkind: Pod\nmetadata: {{annotations: {{'helm.sh/hook': test}}}}\n{spec}\n---
apiVersion: v1\nkind: Pod\nmetadata: {{ownerReferences: [{{apiVersion: apps/v1, controller: yes}}]}}\n{spec}\n---
apiVersion: v1\nkind: ConfigMap\ndata: {{a: 1, a: 2}}\nbinaryData:\n  b: |\n    ---\n    kind: Pod\n"
    );
    let lab = Lab::new();
    lab.write("in.yaml", format!("{untouched}---\n# Source: a.yaml\napiVersion: v1\nkind: Pod\n{spec}\n---\n# End"));
    let out = lab.sh(&format!("$DACAPO {INJECT} - < in.yaml"));
    let changed = out.strip_prefix(&untouched).unwrap_or_else(|| panic!("{out}"));
    assert!(changed.starts_with("---\n# Source: a.yaml\napiVersion: v1\n") && changed.ends_with("\n---\n# End"));
    assert_has(changed, &["dacapo-install"]);

    let windows_term =
        json!({ "matchExpressions": [{ "key": "kubernetes.io/os", "operator": "In", "values": ["windows"] }] });
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [windows_term] } });
    for (of_pod, of_container, warning) in [
        (json!({ "restartPolicy": "OnFailure" }), json!({}), "nothing is changed"),
        (json!({}), json!({ "restartPolicy": "Never" }), "nothing is changed"),
        (json!({}), json!({ "restartPolicy": "Always", "restartPolicyRules": [{}] }), "restartPolicyRules"),
        (json!({ "os": { "name": "windows" } }), json!({}), "Windows"),
        (json!({ "nodeSelector": { "kubernetes.io/os": "windows" } }), json!({}), "Windows"),
        (json!({ "affinity": { "nodeAffinity": required } }), json!({}), "Windows"),
        (json!({}), json!({ "command": ["/init"] }), "has to be PID 1"),
        (json!({}), json!({ "command": ["/tools/dacapo", "run", "--", "work"] }), "runs dacapo already"),
    ] {
        let spec = with(json!({ "containers": [worker("a", of_container)] }), of_pod);
        let (after, warnings) = inject(&lab, "", spec.clone());
        assert_eq!(after, spec);
        assert_has(&warnings, &[warning]);
    }
}

#[test]
fn a_pod_gets_the_run_only_binary_unless_its_flags_need_the_whole_one() {
    let lab = Lab::new();
    let installs = |flags| {
        let (spec, _) = inject(&lab, flags, json!({ "containers": [worker("a", json!({}))] }));
        words(&spec["initContainers"][0]).join(" ")
    };
    assert_eq!(installs("--listen :9757 --set probe.liveness.tcp=80"), "dacapo install --run-only /.dacapo/");
    let replaced = "--set probe.liveness.http=http://127.0.0.1/ --set probe.liveness.tcp=80";
    for flags in ["--set singleton.lease=a", "--set probe.liveness.grpc=80", "--set sockets=8080", replaced] {
        assert_eq!(installs(flags), "dacapo install /.dacapo/");
    }
}

#[test]
fn kubernetes_reads_the_same_values_in_a_document_that_changes() {
    if !have(&["kubectl"]) {
        return;
    }
    let manifest = r#"apiVersion: v1
kind: Pod
metadata: {name: p}
values:
  strings: ["yes", 'No', "0755", "1e3", "2024-01-02", "~", "", "null", "1_000", "12:30", "<<", "=", " a ", "a: b", "a #b"]
  others: [yes, Off, 0644, 0x1F, 1e3, 1_000, 1.0, 2024-01-02, 12:30, ~, -, -f, 9007199254740993, [], {}, [[a], []]]
  tagged: [!!str 0755, !!int "3", !!binary aGk=, !local 12, !!str ]
  escapes: "\t \e \0 \x85 \u2028 \uFEFF é \U0001F600 \\ \" '"
  lenient: [é, -, {a: -}, "b"]#c
  empty:
  on: a key that is a boolean
  twice: 1
  twice: 2
  script: |
    if a; then
    	b # c

    fi
  kept: |+
    a

  indented: |2-
      a
    b
  folded: >
    a
    b

    c
  plain: a

    b
  base: &base {a: 1, b: 1}
  merged: {a: 2, <<: [*base, {b: 3, c: 3}], c: 4}
spec:
  containers:
  - &first
    name: a
    command: &command [work, "$(A)", "$$(B)"]
    livenessProbe: {exec: {command: *command}}
  - <<: *first
    name: b
"#;
    let manifest = format!("{manifest}commented:\n-\n{}  a: b\n", "  # c\n".repeat(2000));
    let lab = Lab::new();
    for manifest in [manifest.clone(), format!("\u{feff}{}", manifest.replace('\n', "\r\n"))] {
        lab.write("in.yaml", manifest);
        lab.write("out.yaml", lab.ok(&format!("{INJECT} --container a in.yaml")));
        let [before, after] = ["in.yaml", "out.yaml"].map(|file| as_kubectl_reads(&lab, file).remove(0));
        assert_eq!(after["values"], before["values"]);
        assert_eq!(after_run(&after["spec"]["containers"][0]), "-- work $(A) $$(B)");
        for path in ["/spec/containers/0/livenessProbe", "/spec/containers/1"] {
            assert_eq!(after.pointer(path).unwrap(), before.pointer(path).unwrap());
        }
    }
}

#[test]
fn lists_and_streams_of_json_are_rewritten_as_json() {
    let lab = Lab::new();
    let spec = json!({ "containers": [worker("a", json!({}))] });
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": [pod(spec.clone())] });
    let pods = json!({ "apiVersion": "v1", "kind": "PodList", "items": [{ "spec": spec }] });
    let service = "{\"kind\":\t\"Service\", \"apiVersion\": \"v1\", \"a\": \"\\ud83d\\ude00\"}\n";
    lab.write("in.json", format!("{service}{list}{pods}"));
    let out = lab.ok(&format!("{INJECT} in.json"));
    let lists = serde_json::Deserializer::from_str(out.strip_prefix(service).unwrap()).into_iter::<Value>();
    let commands: Vec<_> = lists.map(|list| after_run(&list.unwrap()["items"][0]["spec"]["containers"][0])).collect();
    assert_eq!(commands, ["-- work", "-- work"]);
}

#[test]
fn the_command_keeps_its_grace_and_its_stop_signal() {
    let lab = Lab::new();
    let sleeps = json!({ "lifecycle": { "preStop": { "sleep": { "seconds": 15 } } } });
    let slow_probe = json!({ "livenessProbe": { "terminationGracePeriodSeconds": 90 } });
    for (flags, grace, container, expected, expected_grace) in [
        ("", None, json!({}), "-- work", 40),
        ("", Some(600), json!({}), "--set stop.grace=600s -- work", 610),
        ("", Some(5), json!({}), "--set stop.grace=5s -- work", 15),
        ("", Some(0), json!({}), "-- work", 0),
        ("", Some(60), sleeps.clone(), "--set stop.grace=45s -- work", 70),
        ("", None, slow_probe, "--set stop.grace=90s -- work", 40),
        ("--set stop.grace=2m", None, sleeps, "--set stop.grace=2m -- work", 145),
        ("--set stop.grace=30s", Some(600), json!({}), "--set stop.grace=30s -- work", 600),
    ] {
        let containers = [worker("a", container.clone()), worker("b", container)];
        let (spec, _) =
            inject(&lab, flags, json!({ "terminationGracePeriodSeconds": grace, "containers": containers }));
        let found = (after_run(&spec["containers"][1]), number(&spec["terminationGracePeriodSeconds"]));
        assert_eq!(found, (expected.to_owned(), expected_grace), "{flags} {grace:?}");
    }
    let container = worker("a", json!({ "lifecycle": { "stopSignal": "SIGUSR1" } }));
    let container = &inject(&lab, "", json!({ "containers": [container] })).0["containers"][0];
    assert_eq!(after_run(container), "--set stop.signal=SIGUSR1 -- work");
    assert_eq!(container["lifecycle"]["stopSignal"], "SIGTERM");
}

#[test]
fn a_liveness_probe_that_may_not_bear_the_next_start_gets_a_warning() {
    let lab = Lab::new();
    for (flags, probes, threshold) in [
        ("", json!({ "livenessProbe": {} }), None),
        ("", json!({ "livenessProbe": { "failureThreshold": 1 } }), Some(2)),
        ("", json!({ "livenessProbe": { "initialDelaySeconds": 60 } }), Some(8)),
        ("", json!({ "livenessProbe": {}, "startupProbe": { "failureThreshold": 30 } }), Some(32)),
        ("--set loop.delay=1m", json!({ "livenessProbe": {} }), Some(7)),
    ] {
        let (spec, warnings) = inject(&lab, flags, json!({ "containers": [worker("a", probes.clone())] }));
        assert_eq!(spec["containers"][0]["livenessProbe"], probes["livenessProbe"]);
        match threshold {
            Some(threshold) => assert_has(&warnings, &[&format!("failureThreshold of {threshold} ")]),
            None => assert_eq!(warnings, ""),
        }
    }
}

#[test]
fn names_paths_and_ports_that_are_taken_are_passed_over() {
    let lab = Lab::new();
    let first = json!({
        "ports": [{ "name": "dacapo", "containerPort": 9757 }],
        "readinessProbe": { "tcpSocket": { "port": 9759 } },
        "volumeMounts": [{ "name": "dacapo", "mountPath": "/.dacapo/data" }],
    });
    let containers = [worker("dacapo-install", first), worker("b", json!({}))];
    let spec =
        json!({ "containers": containers, "volumes": [{ "name": "dacapo" }], "securityContext": { "runAsUser": 0 } });
    let (spec, _) = inject(&lab, "--listen :9757 --container dacapo-install", spec);
    let (spec, _) = inject(&lab, "--listen :9757", spec);
    let [first, second] = &spec["containers"].as_array().unwrap()[..] else { panic!("{spec}") };
    assert_eq!(words(first).join(" "), "/.dacapo-2/dacapo run --backoff-limit 0 --listen :9758 -- work");
    assert_has(&after_run(second), &["--listen :9760 -- work"]);
    assert_eq!(second["ports"], json!([{ "name": "dacapo-3", "containerPort": 9760 }]));
    assert_eq!(spec["volumes"], json!([{ "name": "dacapo" }, { "name": "dacapo-2", "emptyDir": {} }]));
    let [installer] = &spec["initContainers"].as_array().unwrap()[..] else { panic!("{spec}") };
    assert_eq!(installer["name"], "dacapo-install-2");
    assert_eq!(installer["securityContext"]["runAsUser"], 65532);
}

#[test]
fn the_flags_of_run_are_passed_on() {
    let lab = Lab::new();
    let flags = "--backoff-limit=2 --max-restarts 9 --set 'env.A=$(B) $$' --set env.C=$D";
    let (spec, _) = inject(&lab, flags, json!({ "containers": [worker("a", json!({}))] }));
    let line = "/.dacapo/dacapo run --max-restarts 9 --backoff-limit 2 --set env.A=$$(B) $$$$ --set env.C=$D -- work";
    assert_eq!(words(&spec["containers"][0]).join(" "), line);

    let of_inject = lab.ok("inject --help");
    for flag in lab.ok("run --help").lines().filter_map(|line| line.trim().strip_prefix("--")) {
        assert_has(&of_inject, &[&format!("--{}", flag.split(' ').next().unwrap())]);
    }
}

/// A container with the volume `v` at `/work`, and these fields in that mount.
fn mounting(name: &str, fields: Value) -> Value {
    worker(name, json!({ "volumeMounts": [with(json!({ "name": "v", "mountPath": "/work" }), fields)] }))
}

fn with_volume(source: Value, containers: Value) -> Value {
    json!({ "containers": containers, "volumes": [with(json!({ "name": "v" }), source)] })
}

#[test]
fn only_a_containers_own_volume_is_emptied_before_its_first_run() {
    let lab = Lab::new();
    let own = |containers| with_volume(json!({ "emptyDir": {} }), containers);
    let (a, b) = (mounting("a", json!({})), mounting("b", json!({})));
    let apart = own(json!([mounting("a", json!({ "subPath": "a" })), mounting("b", json!({ "subPath": "b" }))]));
    let in_work = with(a.clone(), json!({ "workingDir": "/work" }));
    let claim = with_volume(json!({ "persistentVolumeClaim": { "claimName": "c" } }), json!([a]));
    for (flags, spec, is_first_too, warning) in [
        ("--clean /work", own(json!([a])), true, ""),
        ("--clean /work/tmp/", with_volume(json!({}), json!([a])), true, ""),
        ("--clean .", own(json!([in_work])), true, ""),
        ("--clean /work", apart, true, ""),
        ("--clean /work", with_volume(json!({ "ephemeral": {} }), json!([a])), true, ""),
        ("--clean /work --set clean_first=false", own(json!([a])), false, ""),
        ("--clean /workshop", own(json!([a])), false, ""),
        ("--clean /work --clean /cache", own(json!([a])), false, "finds the old files in /work"),
        ("--clean /work --container a", own(json!([a, b])), false, "\"b\" has the same files at /work"),
        ("--clean /work --container a", claim, false, "data that has to last"),
    ] {
        let (spec, warnings) = inject(&lab, flags, spec);
        assert_eq!(words(&spec["containers"][0]).contains(&"clean_first=true"), is_first_too, "{flags}: {spec}");
        assert!(warnings.contains(warning) && warnings.is_empty() == warning.is_empty(), "{flags}: {warnings}");
    }
}

#[test]
fn a_folder_that_would_cost_data_or_keep_the_pod_down_is_refused() {
    let lab = Lab::new();
    let (a, b) = (mounting("a", json!({})), mounting("b", json!({ "subPath": "b" })));
    let on = |source| pod(with_volume(source, json!([a])));
    let of = |fields| pod(with_volume(json!({}), json!([with(a.clone(), fields)])));
    let twice = json!([{ "name": "v", "mountPath": "/work" }, { "name": "v", "mountPath": "/db", "subPath": "db" }]);
    let seeded = pod(with(with_volume(json!({}), json!([a])), json!({ "initContainers": [b] })));
    let set = |claim: &str| {
        let claims = json!([{ "metadata": { "name": claim } }]);
        let spec = json!({ "volumeClaimTemplates": claims, "template": on(json!({ "emptyDir": {} })) });
        json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "spec": spec })
    };
    for (flags, object, message) in [
        ("--clean /", of(json!({})), "the system's folder"),
        ("--clean /var", of(json!({})), "the system's folder"),
        ("--clean /home/app", of(json!({})), "a user's home"),
        ("--clean /work/..", of(json!({})), "has `..`"),
        ("--clean work", of(json!({})), "no workingDir"),
        ("--set clean=/work", of(json!({})), "as --clean DIR"),
        ("--clean /.dacapo", of(json!({})), "dacapo's binary"),
        ("--clean /dev/shm", of(json!({})), "share /dev/shm"),
        ("--clean /work --clean /work/a", of(json!({})), "cleaned too"),
        ("--clean /work --set log.path=/work/log", of(json!({})), "a log"),
        ("--clean /work", of(json!({ "workingDir": "/work/a" })), "the working directory"),
        ("--clean /work", of(json!({ "command": ["/work/bin/run"] })), "the command"),
        ("--clean .", of(json!({ "workingDir": "/app", "command": ["python3"], "args": ["a.py"] })), "/app/a.py"),
        ("--clean /tmp", of(json!({ "securityContext": { "readOnlyRootFilesystem": true } })), "root is read-only"),
        ("--clean /work", on(json!({ "configMap": { "name": "c" } })), "\"v\" is read-only"),
        (
            "--clean /work",
            pod(with_volume(json!({}), json!([mounting("a", json!({ "readOnly": true }))]))),
            "read-only",
        ),
        ("--clean /work", on(json!({ "persistentVolumeClaim": { "claimName": "c" } })), "has to last"),
        ("--clean /work/a", on(json!({ "hostPath": { "path": "/srv" } })), "has to last"),
        ("--clean /work", set("v"), "has to last"),
        ("--clean /work", seeded, "\"b\" has the same files at /work"),
        ("--clean /work", of(json!({ "volumeMounts": twice })), "has the same files at /db"),
        ("--clean /work --container a --container b", pod(with_volume(json!({}), json!([a, b]))), "clean it too"),
    ] {
        lab.write("in.json", object.to_string());
        let ran = lab.dacapo(&format!("{INJECT} {flags} in.json"));
        assert!(ran.code == 2 && ran.out.is_empty() && ran.err.contains(message), "{flags}, {message}: {ran:#?}");
    }
    // A claim would take the place of dacapo's own volume too.
    lab.write("in.json", set("dacapo").to_string());
    assert_has(&lab.ok(&format!("{INJECT} in.json")), &["\"dacapo-2\""]);
}

#[test]
fn an_error_names_its_cause_and_prints_no_manifest() {
    let lab = Lab::new();
    let good =
        "apiVersion: v1\nkind: Pod\nspec: {initContainers: [{name: i}], containers: [{name: a, command: [b]}]}\n---\n";
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let of_pod = |spec: &str| format!("apiVersion: v1\nkind: Pod\nspec: {spec}");
    for (flags, more, message) in [
        ("--container a --container nobody", String::new(), "\"nobody\" names no container"),
        ("--container i", String::new(), "\"i\" names no container"),
        ("--state-dir state", String::new(), "cannot use --state-dir"),
        ("--listen :0", String::new(), "a fixed port"),
        ("--listen 10.0.0.1:80", String::new(), "a fixed port"),
        ("--set user=nobody", String::new(), "securityContext"),
        ("--set resources.cpu=1", String::new(), "cannot use `resources`"),
        ("--set stop.grase=1s", String::new(), "did you mean"),
        ("--listen :9757", of_pod("{hostNetwork: on, containers: [{name: a, command: [b]}]}"), "hostNetwork"),
        ("", of_pod("{containers: [{name: a, command: b}]}"), "from line 4: `command` must be a list"),
        ("", of_pod("{containers: [{name: a}]}"), "no command, and no image"),
        ("", "# A comment.\nstringData:\n  a: @hunter2".to_owned(), "line 7: cannot parse"),
        ("", "metadata:\n  name: {{ .Release.Name }}".to_owned(), "line 6: this looks like a template"),
        ("", "replicas: 3".to_owned(), "line 5: this is not a Kubernetes object"),
        ("", format!("a0: &a0 {}\n{bomb}", "x".repeat(100_000)), "limit of 256 MiB"),
        ("", "- ".repeat(200), "nests more than"),
        ("", "#".repeat(8 << 20), "limit of 8 MiB"),
    ] {
        lab.write("in.yaml", format!("{good}{more}"));
        let ran = lab.dacapo(&format!("{INJECT} {flags} in.yaml"));
        assert!(ran.code == 2 && ran.out.is_empty() && !ran.err.contains('@'), "{message}: {ran:#?}");
        assert_has(&ran.err, &[message]);
    }
    assert_has(&lab.fails("inject --image '' in.yaml", 2), &["cannot use --image"]);
    assert_has(&lab.fails(&format!("{INJECT} /dev/null"), 2), &["it is empty"]);
}

#[test]
fn a_container_with_no_command_gets_that_of_its_image() {
    if !have(&["root", "busybox", "umoci", "skopeo", "docker-registry"]) {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let registry = Registry::start(&lab);
    let image = |tag: &str, config: &str| {
        lab.sh(&format!("umoci config --image layout:base --tag {tag} {config}"));
        registry.push(&lab, tag, &format!("app:{tag}"), "")
    };
    let both = image("both", "--config.entrypoint start --config.entrypoint '$(A)' --config.cmd all");
    let only_cmd = image("cmd", "--config.cmd serve --config.stopsignal SIGINT");
    let winch = image("winch", "--config.cmd httpd --config.stopsignal SIGWINCH");
    let neither = image("neither", "");
    // No layer is needed.
    lab.sh("find registry -name data -size +100k -print -delete | grep -q data");
    let spec = |image: &str, args: Value| json!({ "containers": [{ "name": "a", "image": image, "args": args }] });
    for (image, args, expected) in [
        (&both, json!(null), "-- start $$(A) all"),
        (&both, json!(["$(B)"]), "-- start $$(A) $(B)"),
        (&only_cmd, json!([]), "--set stop.signal=SIGINT -- serve"),
        (&only_cmd, json!(["other"]), "--set stop.signal=SIGINT -- other"),
    ] {
        assert_eq!(after_run(&inject(&lab, "", spec(image, args)).0["containers"][0]), expected);
    }
    let (after, warnings) = inject(&lab, "", spec(&winch, json!([])));
    assert_eq!(after, spec(&winch, json!([])));
    assert_has(&warnings, &["would not stop on its SIGWINCH"]);
    for (image, code) in [(neither, 2), (format!("{}/missing", registry.address), 1)] {
        lab.write("in.json", pod(spec(&image, json!([]))).to_string());
        let ran = lab.dacapo(&format!("{INJECT} in.json"));
        assert_eq!((ran.code, &*ran.out), (code, ""));
        assert_has(&ran.err, &["give it a `command`"]);
    }
}

/// Runs a container's command line with the lab as its root, as far as dacapo's folder goes.
fn in_lab(lab: &Lab, container: &Value, launcher: &[&str]) -> Command {
    let folder = lab.path(".dacapo");
    let words = words(container).into_iter().map(|word| match word.strip_prefix("/.dacapo") {
        Some(rest) => format!("{}{rest}", folder.display()),
        None if word == "dacapo" => DACAPO.to_owned(),
        None => word.to_owned(),
    });
    let mut command = lab.program("env", launcher);
    command.args(words);
    command
}

#[test]
fn the_new_command_line_loops_until_a_crash_even_as_pid_1_on_a_read_only_root() {
    if !have(&["root", "unshare", "setpriv"]) {
        return;
    }
    let lab = Lab::new();
    let script =
        r#"echo "$0 $1 ${TMPDIR%/dacapo-*}"; echo >> /dev/shm/runs; [ "$(wc -l < /dev/shm/runs)" -lt 3 ] || exit 7"#;
    let container = worker("a", json!({ "command": ["sh", "-c", script], "args": ["--", "--listen"] }));
    let (spec, _) = inject(&lab, "--set loop.min_period=0s", json!({ "containers": [container] }));
    assert_eq!(run(&mut in_lab(&lab, &spec["initContainers"][0], &[])).code, 0);
    let confine = "chmod 755 .; mount -t tmpfs shm /dev/shm; mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp
        exec setpriv --reuid 65532 --regid 65532 --clear-groups --no-new-privs env -u TMPDIR \"$@\"";
    let launcher = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", confine, "sh"];
    let ran = run(&mut in_lab(&lab, &spec["containers"][0], &launcher));
    assert_eq!((ran.code, &*ran.out), (7, &*"-- --listen /dev/shm\n".repeat(3)), "{ran:#?}");
}

#[test]
fn each_batch_finds_its_volume_empty_on_a_read_only_root_even_after_a_crash() {
    if !have(&["root", "unshare", "setpriv"]) {
        return;
    }
    let lab = Lab::new();
    let script = "echo $DACAPO_RUN $(ls -A work); mkdir work/a; touch work/a/b work/.c; [ $DACAPO_RUN = 1 ] || exit 7";
    let container = with(
        mounting("a", json!({ "mountPath": lab.path("work") })),
        json!({
            "command": ["sh", "-c", script], "workingDir": lab.path(""), "securityContext": { "readOnlyRootFilesystem": true },
        }),
    );
    let (spec, _) = inject(&lab, "--set loop.min_period=0s --clean work", with_volume(json!({}), json!([container])));
    assert_eq!(run(&mut in_lab(&lab, &spec["initContainers"][0], &[])).code, 0);
    lab.sh("chmod 755 .; mkdir -m 777 volume work");
    let confine = "mount -t tmpfs shm /dev/shm; mount --bind . .; cd \"$PWD\"; mount --bind volume work
        mount -o remount,bind,ro .
        exec setpriv --reuid 65532 --regid 65532 --clear-groups --no-new-privs env TMPDIR=\"$PWD\" \"$@\"";
    let launcher = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", confine, "sh"];
    for _ in ["started", "restarted"] {
        let ran = run(&mut in_lab(&lab, &spec["containers"][0], &launcher));
        assert_eq!((ran.code, &*ran.out), (7, "1\n2\n"), "{ran:#?}");
        assert_eq!(lab.sh("ls -A volume"), ".c\na\n");
    }
}

#[test]
fn helm_installs_every_kind_in_a_restricted_namespace_with_a_quota() {
    let Some(cluster) = Cluster::start() else { return };
    let lab = &cluster.lab;
    cluster.kubectl("label namespace default pod-security.kubernetes.io/enforce=restricted");
    cluster.kubectl("label namespace default pod-security.kubernetes.io/warn=restricted");
    let (hard, used) =
        (json!({ "requests.cpu": "9", "limits.memory": "9Gi" }), json!({ "requests.cpu": "0", "limits.memory": "0" }));
    let quotas = "/api/v1/namespaces/default/resourcequotas";
    cluster.change("POST", quotas, json!({ "metadata": { "name": "q" }, "spec": { "hard": hard } }));
    cluster.change("PATCH", &format!("{quotas}/q/status"), json!({ "status": { "hard": hard, "used": used } }));

    let confined = json!({
        "resources": { "limits": { "cpu": "100m", "memory": "64Mi" } },
        "securityContext": {
            "runAsNonRoot": true, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] }, "seccompProfile": { "type": "RuntimeDefault" },
        },
    });
    let sidecar = with(worker("sidecar", confined.clone()), json!({ "restartPolicy": "Always" }));
    let spec =
        json!({ "initContainers": [sidecar], "containers": [worker("a", confined.clone()), worker("b", confined)] });
    let template = json!({ "metadata": { "labels": { "app": "a" } }, "spec": spec });
    let object = |version: &str, kind: &str, fields: Value| {
        let head = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "a" } });
        lab.write(&format!("chart/templates/{kind}.yaml"), format!("{:#}", with(head, fields)));
    };
    for kind in ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"] {
        object(
            "apps/v1",
            kind,
            json!({ "spec": { "selector": { "matchLabels": { "app": "a" } }, "template": template } }),
        );
    }
    object("v1", "ReplicationController", json!({ "spec": { "template": template } }));
    object("v1", "PodTemplate", json!({ "template": template }));
    object("v1", "Pod", json!({ "spec": spec }));
    let hook = json!({ "name": "hook", "annotations": { "helm.sh/hook": "test" } });
    lab.write("chart/templates/hook.yaml", with(pod(spec), json!({ "metadata": hook })).to_string());
    lab.write("chart/templates/empty.yaml", "# Nothing.\n");
    lab.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n");

    let helm = |line: &str| {
        lab.sh(&format!("export HOME=$PWD PATH=$(dirname $DACAPO):$PATH KUBECONFIG=admin.yaml; helm {line} 2>&1"))
    };
    let renderer = if helm("version --short").contains("v3.") {
        "dacapo --post-renderer-args=inject"
    } else {
        helm(&format!("plugin install {REPO}/packaging/helm/dacapo-inject"));
        "dacapo-inject"
    };
    let flags = "--post-renderer-args=--image=registry.test/dacapo:1 --post-renderer-args=--listen=:9757";
    let refused = helm(&format!(
        "install a chart --post-renderer {renderer} {flags} --post-renderer-args=--container=c 2>&1 | cat"
    ));
    assert_has(&refused, &["names no container"]);
    let said = helm(&format!("install a chart --post-renderer {renderer} {flags}"));
    assert!(!said.contains("PodSecurity"), "{said}");
    let kinds = "deployment,statefulset,daemonset,replicaset,replicationcontroller,podtemplate,pod";
    assert_eq!(cluster.kubectl(&format!("get {kinds} -o json")).matches("\"name\": \"dacapo-install\"").count(), 7);
    assert!(!helm("get hooks a").contains("dacapo"));
    let pod = cluster.get("/api/v1/namespaces/default/pods/a");
    assert_eq!(pod["status"]["qosClass"], "Guaranteed");
    assert_eq!(words(&pod["spec"]["initContainers"][0]), ["work"]);
    assert_eq!(after_run(&pod["spec"]["containers"][1]), "--listen :9758 -- work");
    assert_eq!(cluster.get(&format!("{quotas}/q"))["status"]["used"]["requests.cpu"], "300m");
}
