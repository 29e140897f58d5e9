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
