//! Kubernetes manifests.

use serde_json::{Value, json};

use crate::lab::*;
use crate::registry::*;

fn settings(yaml: &str) -> (Value, String) {
    let lab = Lab::new();
    lab.write("a.yaml", yaml);
    let ran = lab.dacapo("check --config a.yaml --json");
    assert_eq!(ran.code, 0, "{}", ran.err);
    (serde_json::from_str(&ran.out).unwrap(), ran.err)
}

/// Returns a lab whose config includes the manifest, in which `IMAGE` is in a registry and `LAB` is the lab.
fn lab_with(config: &str, yaml: &str) -> (Lab, Registry) {
    let lab = Lab::with(&format!("include = '*.yaml'\n{config}"));
    build_image(&lab);
    let registry = Registry::start(&lab);
    let image = registry.push(&lab, "base", "app:v1", "");
    lab.write("a.yaml", yaml.replace("IMAGE", &image).replace("LAB", lab.path("").to_str().unwrap()));
    (lab, registry)
}

#[test]
fn a_deployment_that_exits_0_loops_with_a_fresh_root_and_no_back_off() {
    if !have_containers() || !have(&["crun"]) {
        return;
    }
    for runtime in ["runc", "crun"] {
        let (lab, _registry) = lab_with(
            &format!("daemon.runtime = '{runtime}'\ndefaults.loop.min_period = 0"),
            "
kind: Deployment
metadata: {name: worker}
spec:
  template:
    spec:
      containers: [{name: app, image: 'IMAGE', command: [sh, -c, 'test ! -e /mark && touch /mark']}]",
        );
        let _daemon = lab.daemon();
        let history = await_until(|| lab.history("worker.app"), |runs| runs.len() >= 10);
        assert!(history.iter().all(|run| run == "clean/Completed"), "{runtime}: {history:?}");
    }
}

#[test]
fn a_failing_cron_job_runs_seven_times_for_its_slot_across_a_controller_kill() {
    if !have_containers() {
        return;
    }

    let (lab, _registry) = lab_with(
        "defaults.backoff.max = '100ms'",
        "
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: '@every PERIOD'
  jobTemplate:
    spec:
      backoffLimit: 6
      template:
        spec:
          restartPolicy: Never
          volumes: [{name: lab, hostPath: {path: LAB}}]
          containers:
          - name: app
            image: 'IMAGE'
            command: [sh, -c, 'echo ran >> /lab/runs; exit 1']
            volumeMounts: [{name: lab, mountPath: /lab}]",
    );
    // Periods count from 1970, so the sixth ends in a few seconds and the next in years.
    let period = jiff::Timestamp::now().as_second() / 6 + 4;
    lab.write("a.yaml", lab.read("a.yaml").replace("PERIOD", &format!("{period}s")));
    let _daemon = lab.daemon();
    lab.await_lines("runs", 3);
    kill(lab.controller(), libc::SIGKILL);
    assert_eq!(lab.await_state("nightly.app", "Failed")["reason"], "BackoffLimitExceeded");
    assert_eq!(lab.lines("runs").len(), 7);
}

#[test]
fn a_pod_has_its_steps_volumes_variables_and_security_context() {
    if !have_containers() {
        return;
    }
    let (lab, _registry) = lab_with(
        "",
        r#"
kind: List
items:
- {kind: Secret, metadata: {name: s}, data: {key: c2VzYW1l}}
- {kind: ConfigMap, metadata: {name: c}, data: {WHO: world, app.conf: "a=1\n"}}
- kind: Job
  metadata: {name: j}
  spec:
    completions: 2
    completionMode: Indexed
    template:
      spec:
        restartPolicy: Never
        terminationGracePeriodSeconds: 0
        securityContext: {runAsUser: 1000, runAsNonRoot: yes, fsGroup: 2000}
        volumes:
        - {name: work, emptyDir: {}}
        - {name: ram, emptyDir: {medium: Memory}}
        - {name: conf, configMap: {name: c}}
        - {name: secret, secret: {secretName: s, defaultMode: 0400}}
        initContainers:
        - &step
          name: init
          image: IMAGE
          command: [sh, -c, "echo made $(hostname) >> /work/file"]
          volumeMounts: [{name: work, mountPath: /work, subPath: a/b}]
        - <<: *step
          name: side
          restartPolicy: Always
          command: [sh, -c, "sleep 0.3; echo side >> /work/file; sleep 1000"]
          startupProbe: {exec: {command: [grep, side, /work/file]}, periodSeconds: 1, timeoutSeconds: 20, failureThreshold: 50}
        containers:
        - name: app
          image: IMAGE
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          envFrom: [{configMapRef: {name: c}, prefix: MY_}, {secretRef: {name: absent, optional: true}}]
          env:
          - {name: KEY, valueFrom: {secretKeyRef: {name: s, key: key}}}
          - {name: BOTH, value: "$(MY_WHO)/$(KEY)/$(JOB_COMPLETION_INDEX)"}
          command: [sh, -ec]
          args:
          - cat /work/a/b/file /etc/app.conf /secret/key; echo; echo $BOTH $(id -u); stat -fc %T /ram;
            stat -c %a /secret/key; grep NoNewPrivs /proc/self/status
          volumeMounts:
          - {name: work, mountPath: /work}
          - {name: ram, mountPath: /ram}
          - {name: conf, mountPath: /etc/app.conf, subPath: app.conf}
          - {name: secret, mountPath: /secret}"#,
    );
    let ran = lab.dacapo("daemon --config dacapo.toml --until-done");
    assert_eq!(
        (ran.code, lab.ok("logs j.app:1").as_str()),
        (0, "made j-1\nside\na=1\nsesame\nworld/sesame/1 1000\ntmpfs\n440\nNoNewPrivs:\t1\n"),
        "{}",
        ran.err
    );
    assert!(!lab.ok("check --config dacapo.toml --json").contains("sesame"));
}

#[test]
fn a_failure_policy_ends_the_whole_job_and_the_host_can_be_the_runtime() {
    let lab = Lab::new();
    lab.write("job.json", json!({
        "kind": "Job",
        "metadata": { "name": "j", "annotations": { "dacapo/runtime": "host" } },
        "spec": {
            "completions": 3,
            "backoffLimit": 0,
            "podFailurePolicy": { "rules": [
                { "action": "Ignore", "onExitCodes": { "operator": "In", "values": [1] } },
                { "action": "FailJob", "onExitCodes": { "containerName": "a", "operator": "NotIn", "values": [9] } },
            ] },
            "template": { "spec": { "restartPolicy": "Never", "containers": [
                { "name": "a", "image": "unused", "command": ["sh", "-c"], "args": ["echo $DACAPO_NAME >> runs; exit $DACAPO_RUN"] },
            ] } },
        },
    }).to_string());
    lab.fails("daemon --config job.json --until-done", 1);
    assert_eq!(lab.lines("runs"), ["j.a:0", "j.a:0"]);
}

#[test]
fn what_kubectl_prints_loads_with_one_warning() {
    let (spec, warnings) = settings(&crate::docs::page("tests/fixtures/kubectl-get-all.yaml"));
    assert_eq!(
        spec["processes"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["lone.app", "web.nginx:0", "web.nginx:1"]
    );
    let web = &spec["processes"]["web.nginx:1"];
    assert_eq!(
        (&web["profile"], &web["probe"]["readiness"]["http"]),
        (&json!("kubelet"), &json!("http://127.0.0.1:80/healthz"))
    );
    assert_eq!((&web["resources"]["memory"], &web["stop"]["grace"]), (&json!(128 << 20), &json!(45)));
    assert_eq!(warnings.matches("mean nothing").count(), 1);
    assert_has(&warnings, &["Service", "tolerations", "all 2 replicas declare the port 80"]);
}

#[test]
fn yaml_as_people_save_it_loads_like_a_clean_file() {
    let clean = crate::docs::page("config/examples/manifests/shop.yaml");
    let from_helm = format!("---\n# Source: empty.yaml\n---\n{clean}...\n---\n");
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        from_helm,
        clean.replace("replicas: 2", "replicas: &two \"2\"  "),
    ] {
        assert_eq!(settings(&saved).0, settings(&clean).0);
    }
}

#[test]
fn mistakes_and_unsafe_fields_are_errors_with_their_paths() {
    let lab = Lab::new();
    let bomb: String = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    let pod = |spec: &str, container: &str| {
        format!(
            "kind: Pod\nmetadata: {{name: p}}\nspec:\n  {spec}\n  containers:\n  - name: c\n    image: x\n    {container}"
        )
    };
    for (yaml, expected) in [
        (pod("", "livenesProbe: {}"), &["spec.containers[0].livenesProbe", "a.yaml:8", "\"livenessProbe\""][..]),
        (pod("hostPID: true", "securityContext: {privileged: true}"), &["spec.hostPID", "securityContext.privileged"]),
        (pod("volumes: [{name: v, nfs: {server: x}}]", ""), &["spec.volumes[0].nfs"]),
        (pod("securityContext: {seccompProfile: {type: Default}}", ""), &["seccompProfile.type"]),
        (pod("", "resources: {limits: {memory: 100m, cpu: 1K}}"), &["thousandth", "a quantity"]),
        (pod("", "envFrom: [{configMapRef: {name: gone}}]"), &["no ConfigMap \"gone\""]),
        (pod("", "volumeMounts: [{name: v, mountPath: /v}]"), &["no such volume"]),
        (pod("", "image: y"), &["given twice"]),
        (pod("", "\targs: []"), &["tab"]),
        (pod("", "").replace("Pod", "Deploymnet"), &["\"Deployment\""]),
        (format!("a0: &a0 x\n{bomb}"), &["aliases"]),
        ("[".repeat(100), &["a.yaml:1"]),
    ] {
        lab.write("a.yaml", &yaml);
        assert_has(&lab.fails("check --config a.yaml", 2), expected);
    }
}

#[test]
fn a_container_has_the_files_and_folders_that_the_kubelet_gives_it() {
    if !have_containers() {
        return;
    }
    let (lab, registry) = lab_with("", "");
    lab.sh("umoci config --image layout:base --tag volumes --config.volume /home/app --config.volume /new/one \
            --config.volume /etc/.. --config.volume /etc/passwd --config.volume /bin");
    let image = registry.push(&lab, "volumes", "volumes:v1", "");
    let yaml = r#"
kind: Job
metadata: {name: j}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsUser: 1234, fsGroup: 2000}
      volumes:
      - {name: host, hostPath: {path: LAB/not/there}}
      - {name: work, emptyDir: {}}
      - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
      containers:
      - name: c
        image: IMAGE
        securityContext: {readOnlyRootFilesystem: true}
        command: [sh, -ec]
        args:
        - echo bye > /dev/termination-log; test ! -e /home/app/f; test -d /new/one; test ! -e /token/token;
          touch /home/app/f /work/f; test "$(stat -c %g:%a /work /work/f)" = "$(echo 2000:2777; echo 2000:644)";
          grep -q ' / overlay ro' /proc/mounts; test "$(grep -c ' / ' /proc/mounts)" = 1
        volumeMounts: [{name: host, mountPath: /host}, {name: work, mountPath: /work}, {name: token, mountPath: /token}]"#;
    lab.write("a.yaml", yaml.replace("IMAGE", &image).replace("LAB", lab.path("").to_str().unwrap()));
    assert_has(&lab.dacapo("check --config dacapo.toml").err, &["no API server"]);
    let _daemon = lab.daemon();
    lab.await_state("j.c", "Succeeded");
    assert_eq!(lab.sh("stat -c %F:%a not/there"), "directory:755\n");
    lab.ok("start j");
    await_until(|| lab.history("j.c"), |runs| *runs == ["clean/Completed"; 2]);
}

fn port_that_answers_404() -> u16 {
    use std::io::{BufRead, BufReader, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    port
}

#[test]
fn any_answer_to_a_post_start_is_a_success_and_none_is_a_failure() {
    let pod = |name: &str, port: u16| {
        format!(
            "---\n{{kind: Pod, metadata: {{name: {name}, annotations: {{dacapo/runtime: host}}}}, spec: {{restartPolicy: Never,
              containers: [{{name: c, command: [sleep, '1000'], lifecycle: {{postStart: {{httpGet: {{port: {port}}}}}}}}}]}}}}\n"
        )
    };
    let lab = Lab::with("include = 'a.yaml'");
    lab.write("a.yaml", pod("answered", port_that_answers_404()) + &pod("refused", free_port()));
    let _daemon = lab.daemon();
    lab.await_state("answered.c", "Running");
    lab.await_state("refused.c", "Failed");
}

#[test]
fn only_names_that_collide_get_their_namespace() {
    let pod = |metadata: &str| {
        format!("---\n{{kind: Pod, metadata: {{{metadata}}}, spec: {{containers: [{{name: c, image: i}}]}}}}\n")
    };
    let (spec, _) = settings(&["name: a", "name: a, namespace: x", "name: b, namespace: x"].map(pod).concat());
    assert_eq!(Vec::from_iter(spec["processes"].as_object().unwrap().keys()), ["a.default.c", "a.x.c", "b.c"]);
    assert_eq!(spec["processes"]["a.x.c"]["hostname"], "a");
}

fn workload(kind: &str, metadata: &str, fields: &str, pod: &str, container: &str) -> String {
    format!(
        "---\n{{kind: {kind}, metadata: {{{metadata}}}, spec: {{{fields} template: {{spec:
          {{{pod} containers: [{{name: c, image: i, {container}}}]}}}}}}}}\n"
    )
}

#[test]
fn workloads_of_one_name_and_namespace_get_their_kinds() {
    let job = workload("Job", "name: a", "", "restartPolicy: Never,", "");
    let deployments = ["name: a", "name: a, namespace: x"].map(|metadata| workload("Deployment", metadata, "", "", ""));
    let names = |yaml: String| Vec::from_iter(settings(&yaml).0["processes"].as_object().unwrap().keys().cloned());
    assert_eq!(names(job.clone() + &deployments[0]), ["a.deployment.c", "a.job.c"]);
    assert_eq!(names(job.clone() + &deployments.concat()), ["a.default.deployment.c", "a.default.job.c", "a.x.c"]);

    let lab = Lab::new();
    lab.write("a.yaml", job.repeat(2));
    assert_has(&lab.fails("check --config a.yaml", 2), &["already defined"]);
}

#[test]
fn a_job_finds_its_name_and_index_in_its_labels_and_annotations() {
    let env = r#"args: ["$(JOB) $(INDEX)"], env: [
        {name: JOB, valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}},
        {name: INDEX, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}}]"#;
    let job = workload("Job", "name: j", "completions: 2, completionMode: Indexed,", "restartPolicy: Never,", env);
    assert_eq!(settings(&job).0["processes"]["j.c:1"]["args"], json!(["j 1"]));
}

#[test]
fn an_ephemeral_volume_is_an_empty_dir() {
    let with_volume = |source: &str| {
        let volumes = format!("volumes: [{{name: v, {source}}}],");
        settings(&workload("Deployment", "name: a", "", &volumes, "volumeMounts: [{name: v, mountPath: /v}]"))
    };
    let (spec, warnings) =
        with_volume("ephemeral: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}");
    let mounts = |spec: &Value| spec["processes"]["a.c"]["mounts"].as_array().unwrap().clone();
    assert_eq!(mounts(&spec), mounts(&with_volume("emptyDir: {}").0));
    assert_has(&warnings, &["are ignored: a claim's size"]);
}

const SET: &str = r#"
{kind: ConfigMap, metadata: {name: plain, annotations: {dacapo/expand: "false"}}, data: {PLAIN: "{replica}"}}
---
kind: StatefulSet
metadata: {name: db, annotations: {}}
spec:
  replicas: 2
  template:
    spec:
      volumes: [{name: v, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]
      containers:
      - name: c
        image: i
        args: ["$(PLAIN) {replica} $(INDEX) $(NAME)"]
        envFrom: [{configMapRef: {name: plain}}]
        env:
        - {name: INDEX, valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}}
        - {name: NAME, valueFrom: {fieldRef: {fieldPath: "metadata.labels['statefulset.kubernetes.io/pod-name']"}}}
        volumeMounts: [{name: v, mountPath: /v}]
"#;

#[test]
fn a_replica_has_its_labels_and_its_port_and_what_is_literal_stays_so() {
    let probe = |port: &str| format!("{SET}        readinessProbe: {{httpGet: {{port: '{port}'}}}}");
    let second = |yaml: &str| settings(yaml).0["processes"]["db.c:1"].take();
    let process = second(&probe("{replica+8000}"));
    assert_eq!(process["args"], json!(["{replica} 1 1 db-1"]));
    assert_eq!(process["probe"]["readiness"]["http"], "http://127.0.0.1:8001/");
    assert_eq!(process["mounts"][0]["source"]["size_limit"], 1 << 20);
    let literal = SET.replace("annotations: {}", "annotations: {dacapo/expand: 'false'}");
    assert_eq!(second(&literal)["args"], json!(["{replica} {replica} 1 db-1"]));

    let lab = Lab::new();
    lab.write("a.yaml", probe("{replica+65535}"));
    assert_has(&lab.fails("check --config a.yaml", 2), &["for every replica"]);
}

#[test]
fn what_release_0_1_0_did_not_read_is_not_in_the_fingerprint() {
    let exec = |yaml: &str| {
        let lab = Lab::new();
        lab.write("a.yaml", yaml);
        let spec = dacapo::config::Input::files(lab.path("a.yaml"), dacapo::config::DaemonPid::Other).read().spec;
        spec.unwrap().processes["db.c:1"].exec.clone()
    };
    // A Deployment has no such labels.
    let mut before = exec(&SET.replace("StatefulSet", "Deployment").replace(", sizeLimit: 1Mi", ""));
    let container = before.container.as_mut().unwrap();
    (container.termination_log, container.makes_host_paths) = (None, false);
    assert_eq!(exec(SET).fingerprint(), before.fingerprint());
    assert_ne!(exec(&SET.replace("$(NAME)", "$(NAME)!")).fingerprint(), before.fingerprint());
}

fn host_job(name: &str, word: &str) -> String {
    format!(
        "{{kind: Job, metadata: {{name: {name}, annotations: {{dacapo/runtime: host}}}}, spec: {{template: {{spec:
          {{restartPolicy: Never, containers: [{{name: c, command: [sh, -c, 'echo {word} >> ran']}}]}}}}}}}}"
    )
}

#[test]
fn a_config_may_be_a_folder_or_stdin() {
    let lab = Lab::new();
    lab.sh("mkdir -p all/below none");
    for (file, name) in [("a.yaml", "a"), ("b.yml", "b"), (".c.yaml", "c"), ("d.txt", "d"), ("below/e.yaml", "e")] {
        lab.write(&format!("all/{file}"), host_job(name, name));
    }
    assert_has(&lab.ok("check --config all"), &["2 processes"]);
    assert_has(&lab.fails("check --config none", 2), &["it has no file"]);
    assert_has(&lab.sh("cat all/a.yaml | $DACAPO check --config -"), &["stdin is valid: 1 process"]);
    assert_has(&lab.sh("echo \"process.a.command = 'true'\" | $DACAPO check --config -"), &["1 process"]);
    assert_has(&lab.sh("! true | $DACAPO check --config - 2>&1"), &["it is empty"]);
    assert_has(&lab.fails("daemon --config -", 2), &["a reload has to read it again"]);

    let _daemon = lab.daemon_by(&mut lab.command("daemon --config all"));
    lab.write("all/f.yaml", host_job("f", "f"));
    assert_has(&lab.ok("reload"), &["start f.c"]);
}

#[test]
fn a_reload_says_how_to_run_a_changed_job() {
    let lab = Lab::with("include = 'a.yaml'");
    lab.write("a.yaml", host_job("j", "old"));
    let _daemon = lab.daemon();
    lab.await_state("j.c", "Succeeded");
    lab.write("a.yaml", host_job("j", "new"));
    for line in ["reload --dry-run", "reload"] {
        assert_has(&lab.ok(line), &["will not run", "`dacapo start j`"]);
    }
    lab.ok("start j");
    assert_eq!(lab.await_lines("ran", 2), ["old", "new"]);
}

#[test]
fn an_image_is_pulled_with_its_pods_secrets() {
    if !have_containers() || !have(&["nginx"]) {
        return;
    }
    let (lab, registry) = lab_with("", "");
    let host = format!("127.0.0.1:{}", free_port());
    lab.write("nginx.conf", format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; proxy_buffering off;
        server {{ listen {host}; location /v2/ {{
            if ($http_authorization != 'Basic bWU6c2VzYW1l') {{ add_header WWW-Authenticate 'Basic realm=r' always; return 401; }}
            proxy_pass http://{}; }} }} }}", registry.address
    ));
    let _nginx = lab.spawn(&mut lab.program("nginx", &["-p", ".", "-e", "stderr", "-c", "nginx.conf"]));
    await_until(|| http(&host, "GET / HTTP/1.0\r\n\r\n"), Option::is_some);
    let pod = |name: &str, secrets: &str| {
        format!(
            "---\n{{kind: Pod, metadata: {{name: {name}}}, spec: {{imagePullSecrets: [{secrets}], terminationGracePeriodSeconds: 0,
              containers: [{{name: c, image: '{host}/app:v1', imagePullPolicy: Always, command: [sleep, '1000']}}]}}}}\n"
        )
    };
    let secret = |name: &str, key: &str, value: Value| {
        format!(
            "---\n{}\n",
            json!({"kind": "Secret", "metadata": {"name": name}, "stringData": {key: value.to_string()}})
        )
    };
    let yaml = [
        secret("wrong", ".dockerconfigjson", json!({"auths": {&host: {"username": "me", "password": "barley"}}})),
        secret("right", ".dockerconfigjson", json!({"auths": {&host: {"username": "me", "password": "sesame"}}})),
        secret("old", ".dockercfg", json!({format!("http://{host}/v1/"): {"auth": "bWU6c2VzYW1l"}})),
        pod("a", "{name: missing}, {name: wrong}, {name: right}"),
        pod("b", "{name: old}"),
        pod("c", "{name: wrong}"),
    ];
    lab.write("a.yaml", yaml.concat());
    let checked = lab.dacapo("check --config dacapo.toml --json");
    assert_has(&checked.err, &["there is no Secret \"missing\""]);
    let _daemon = lab.daemon();
    let pids = ["a.c", "b.c"].map(|name| lab.await_state(name, "Running")["pid"].take());
    lab.await_status("c.c", |status| status["reason"] == "ImagePullBackOff");
    let shown = checked.out + &checked.err + &lab.ok("explain c.c");
    assert!(!["sesame", "barley", "bWU6"].iter().any(|secret| shown.contains(secret)), "{shown}");

    lab.write("a.yaml", yaml.concat().replace("barley", "sesame"));
    assert!(!lab.ok("reload").contains("restart"));
    assert_eq!(["a.c", "b.c"].map(|name| lab.status(name)["pid"].take()), pids);
}
