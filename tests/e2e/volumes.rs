//! Claims, the volumes that a pod makes of its own fields, and Helm's hooks.

use serde_json::json;

use crate::lab::*;
use crate::registry::*;

const DEFAULTS: &str = "include = '*.yaml'\ndefaults = { stop.grace = '100ms' }\n";

fn lab_with(config: &str, yaml: &str) -> Lab {
    let lab = Lab::new();
    build_image(&lab);
    configure(&lab, config, yaml);
    lab
}

fn configure(lab: &Lab, config: &str, yaml: &str) {
    lab.configure(&format!("{DEFAULTS}{}", config.replace("IMAGE", "image = 'oci:layout:base'")));
    lab.write("a.yaml", format!("kind: List\nitems: []\n---\n{}", yaml.replace("IMAGE", "image: 'oci:layout:base'")));
}

/// The owner, the group and the mode of a file in a claim.
fn owner(lab: &Lab, claim: &str, file: &str) -> String {
    lab.sh(&format!("stat -c '%u:%g %a' state/volumes/{claim}/data/{file}")).trim().to_owned()
}

fn remove_once_free(lab: &Lab, claim: &str) {
    await_until(|| lab.dacapo(&format!("volume rm {claim}")), |ran| ran.code == 0);
}

#[test]
fn a_claim_outlasts_runs_and_daemons_and_only_rm_deletes_it() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        "[process.db]\nIMAGE\nuser = 'app'\nshell = 'echo run >> /data/log; sleep 1000'
        mounts = [{ claim = 'db', target = '/data' }]",
        "",
    );
    assert_eq!(lab.json("volume list"), json!([]));
    assert_has(&lab.fails("volume rm db", 1), &["no volume \"db\""]);
    let (mut daemon, log) = (lab.daemon(), "state/volumes/db/data/log");
    lab.await_lines(log, 1);
    let (controller, path) = (lab.controller(), lab.path("state/volumes/db/data"));
    kill(controller, libc::SIGKILL);
    await_until(|| lab.controller(), |pid| *pid != controller);
    assert_eq!(lab.json("volume list"), json!([{"name": "db", "path": path, "used_by": ["db"]}]));
    assert_has(&lab.ok("volume list"), &["USED BY", path.to_str().unwrap()]);
    assert_eq!(lab.sh("stat -c %a state/volumes"), "700\n");
    lab.ok("stop db");
    assert_has(&lab.fails("volume rm db", 1), &["in use by db", "reload"]);
    lab.ok("start db");
    lab.await_lines(log, 2);
    assert_eq!(daemon.end(libc::SIGTERM), 0);
    let _daemon = lab.daemon();
    lab.await_lines(log, 3);

    configure(&lab, "process.other.command = 'sleep 1000'", "");
    lab.ok("reload");
    lab.ok("image prune");
    await_until(|| lab.json("volume list"), |list| list[0]["used_by"] == json!([]));
    assert_eq!(lab.lines(log).len(), 3);
    for name in ["..", ".", "db/data", "../images", "''"] {
        assert_has(&lab.fails(&format!("volume rm {name}"), 1), &["no volume"]);
    }
    lab.write("outside/kept", "kept");
    lab.sh(r#"ln -s "$PWD/outside" state/volumes/db/data/link; mkdir -p state/volumes/.removed-1/data/left
        mkdir -p "state/volumes/db/data/$(printf 'd/%.0s' $(seq 3000))""#);
    assert_eq!(lab.ok("volume rm db"), "removed db\n");
    assert_eq!((lab.sh("ls -A state/volumes"), lab.read("outside/kept")), (String::new(), "kept".to_owned()));
}

#[test]
fn a_run_keeps_its_claim_after_it_has_left_the_config_or_lost_its_daemon() {
    if !have_containers() {
        return;
    }
    let process = |name: &str| {
        format!(
            "[process.{name}]\nIMAGE\nstop.grace = '1h'\nmounts = [{{ claim = '{name}', target = '/data' }}]
            shell = 'echo up > /data/up; until test -e /data/end; do sleep 0.05; done'\n"
        )
    };
    let lab = lab_with(&(process("leaving") + &process("orphan")), "");
    let mut daemon = lab.daemon();
    lab.await_lines("state/volumes/leaving/data/up", 1);
    lab.await_lines("state/volumes/orphan/data/up", 1);
    configure(&lab, &process("orphan"), "");
    let _reload = lab.spawn(&mut lab.command("reload"));
    lab.await_state("leaving", "Stopping");
    assert_has(&lab.fails("volume rm leaving", 1), &["in use by a run of leaving"]);
    lab.write("state/volumes/leaving/data/end", "");
    remove_once_free(&lab, "leaving");

    // Either half of the daemon would clear up after the other, so neither may run once the other is dead.
    let controller = lab.controller();
    kill(daemon.pid(), libc::SIGSTOP);
    kill(controller, libc::SIGKILL);
    daemon.end(libc::SIGKILL);
    await_until(|| lab.fails("volume rm orphan", 1), |error| error.contains("its daemon was killed"));
    lab.write("state/volumes/orphan/data/end", "");
    configure(&lab, "process.other.command = 'sleep 1000'", "");
    let _daemon = lab.daemon();
    remove_once_free(&lab, "orphan");
}

#[test]
fn a_run_from_before_a_power_cut_keeps_no_claim() {
    let lab = Lab::new();
    lab.write("state/volumes/db/data/file", "");
    lab.write("state/containers-1-2-3/db/claims", "another-boot\ndb\n");
    assert_eq!(lab.ok("volume rm db"), "removed db\n");
}

#[test]
fn a_start_that_meets_a_removal_gets_a_whole_new_claim() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        "[process.db]\nIMAGE\nrestart = 'Never'\ncommand = 'touch /data/new'\nmounts = [{ claim = 'db', target = '/data' }]",
        "",
    );
    lab.write("state/volumes/db/data/old", "");
    // This stands for a removal that has found no user, and is about to rename the claim.
    let removal = std::fs::File::open(lab.path("state/volumes/db")).unwrap();
    removal.lock().unwrap();
    let _daemon = lab.daemon();
    let held =
        format!("ls -l /proc/[0-9]*/fd 2>/dev/null | grep -c '{}$' || true", lab.path("state/volumes/db").display());
    await_until(|| lab.sh(&held), |count| count == "2\n");
    lab.sh("test -s state/containers-*/db/claims; mv state/volumes/db state/volumes/.removed-1");
    drop(removal);
    lab.await_state("db", "Succeeded");
    assert_eq!(lab.sh("ls state/volumes/db/data; ls state/volumes/.removed-1/data"), "new\nold\n");
}

#[test]
fn a_claim_is_owned_as_the_image_or_fs_group_asks() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        "[process]
        image = { IMAGE, restart = 'Never', command = 'true', mounts = [{ claim = 'image', target = '/home/app' }] }
        user = { IMAGE, restart = 'Never', command = 'touch /d/f', user = '5:6', mounts = [{ claim = 'user', target = '/d' }] }
        used = { IMAGE, restart = 'Never', command = 'true', user = '5:6', mounts = [{ claim = 'used', target = '/d' }] }",
        "
kind: Pod
metadata: {name: p}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 5, runAsGroup: 6, fsGroup: 70}
  volumes:
  - {name: new, persistentVolumeClaim: {claimName: new}}
  - {name: old, persistentVolumeClaim: {claimName: old}}
  - {name: used, persistentVolumeClaim: {claimName: used, readOnly: true}}
  containers:
  - name: c
    IMAGE
    command: [sh, -ec, 'touch /new/f /sub/f; echo more >> /old/a/b/f; ! touch /used/f']
    volumeMounts:
    - {name: new, mountPath: /new}
    - {name: new, mountPath: /sub, subPath: a/b}
    - {name: old, mountPath: /old}
    - {name: used, mountPath: /used}",
    );
    for file in ["state/volumes/old/data/a/b/f", "state/volumes/used/data/f", "outside/f"] {
        lab.write(file, "");
    }
    lab.sh(
        r#"chmod -R u=rwX,go= outside state/volumes; ln -s "$PWD/outside" "$PWD/outside/f" state/volumes/old/data/a"#,
    );
    let _daemon = lab.daemon();
    for name in ["image", "user", "used", "p.c"] {
        lab.await_state(name, "Succeeded");
    }
    for (claim, file, expected) in [
        ("image", "", "1234:99 755"),
        ("user", "", "5:6 755"),
        ("used", "", "0:0 700"),
        ("new", "", "5:70 2775"),
        ("new", "a/b", "5:70 2775"),
        ("new", "a/b/f", "5:70 644"),
        ("old", "", "0:70 2770"),
        ("old", "a/b/f", "0:70 660"),
    ] {
        assert_eq!(owner(&lab, claim, file), expected, "{claim}/{file}");
    }
    assert_eq!(lab.sh("stat -c '%g %a' outside outside/f"), "0 700\n0 600\n");
}

#[test]
fn each_replica_has_a_claim_of_its_own() {
    if !have_containers() {
        return;
    }
    let set = |name: &str, replicas: &str| {
        format!(
            "---
kind: StatefulSet
metadata: {{name: {name}}}
spec:
  {replicas}
  volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {{accessModes: [ReadWriteOnce]}}}}]
  template:
    spec:
      containers:
      - {{name: c, IMAGE, command: [sh, -c, 'hostname > /d/name; sleep 1000'], volumeMounts: [{{name: data, mountPath: /d}}]}}
"
        )
    };
    let lab = lab_with(
        "[process.w]\nIMAGE\nreplicas = 2\nshell = 'echo {replica} > /d/name; sleep 1000'
        mounts = [{ claim = 'w-{replica}', target = '/d' }]",
        &(set("db", "replicas: 2") + &set("one", "")),
    );
    let _daemon = lab.daemon();
    for (claim, name) in
        [("data-db-0", "db-0"), ("data-db-1", "db-1"), ("data-one-0", "one"), ("w-0", "0"), ("w-1", "1")]
    {
        assert_eq!(lab.await_lines(&format!("state/volumes/{claim}/data/name"), 1), [name]);
    }
    configure(&lab, "", &set("db", "replicas: 1"));
    lab.ok("reload");
    remove_once_free(&lab, "data-db-1");
    assert_has(&lab.fails("volume rm data-db-0", 1), &["in use by db.c:0"]);
}

#[test]
fn a_claim_that_cannot_be_kept_is_a_start_error() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        "[process.db]\nIMAGE\nrestart = 'Never'\ncommand = 'true'\nmounts = [{ claim = 'db', target = '/d' }]",
        "",
    );
    let mounts = r#"--set 'mounts=[{ claim = "db", target = "/d" }]'"#;
    let mut command = lab.command(&format!("run --set restart=Never --set rootfs=root {mounts} -- true"));
    let ran = run(command.env_remove("DACAPO_STATE_DIR"));
    assert_ne!(ran.code, 0);
    assert_has(&ran.err, &["no state directory"]);

    lab.sh(r#"mkdir -p state/volumes outside; ln -s "$PWD/outside" state/volumes/db"#);
    let _daemon = lab.daemon();
    assert_has(text(&lab.await_state("db", "Failed")["last_exit"]["message"]), &["cannot mount the claim db"]);
    lab.fails("volume rm db", 1);
    assert_eq!(lab.sh("ls outside"), "");
}

#[test]
fn projected_and_downward_volumes_have_their_files() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        "",
        r#"
{kind: ConfigMap, metadata: {name: map}, data: {plain: '{replica}', both: map}}
---
{kind: Secret, metadata: {name: secret}, stringData: {key: hidden}}
---
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  template:
    metadata: {labels: {z: last, a: first}, annotations: {note: "say \"hi\"\n\e"}}
    spec:
      volumes:
      - name: all
        projected:
          defaultMode: 0440
          sources:
          - configMap: {name: map}
          - configMap: {name: absent, optional: true}
          - secret: {name: secret, items: [{key: key, path: both, mode: 0400}]}
          - downwardAPI: {items: [{path: pod/name, fieldRef: {fieldPath: metadata.name}}]}
      - name: info
        downwardAPI:
          items:
          - {path: labels, fieldRef: {fieldPath: metadata.labels}}
          - {path: notes, fieldRef: {fieldPath: metadata.annotations}}
          - {path: one, fieldRef: {fieldPath: "metadata.labels['z']"}}
          - {path: space, fieldRef: {fieldPath: metadata.namespace}}
          - {path: cpu, resourceFieldRef: {containerName: c, resource: requests.cpu, divisor: 1m}}
      containers:
      - name: c
        IMAGE
        resources: {requests: {cpu: 250m}}
        volumeMounts: [{name: all, mountPath: /all}, {name: info, mountPath: /info}]
        command: [sh, -c, 'for f in /all/both /all/plain /all/pod/name /info/*; do stat -c %a $f; cat $f; echo; done;
          touch /all/new 2>/dev/null || echo end; sleep 1000']"#,
    );
    assert!(!lab.ok("check --config dacapo.toml --json").contains("hidden"));
    let _daemon = lab.daemon();
    assert_eq!(
        await_until(|| lab.ok("logs web.c:1"), |out| out.ends_with("end\n")),
        "400\nhidden\n440\n{replica}\n440\nweb-1\n644\n250\n644\na=\"first\"\nz=\"last\"\n\
        644\nnote=\"say \\\"hi\\\"\\n\\x1b\"\n644\nlast\n644\nshop\nend\n"
    );
}

#[test]
fn volumes_that_one_host_cannot_give_are_errors() {
    let lab = Lab::new();
    let pod = |name: &str, volume: &str| {
        format!(
            "---\nkind: Pod\nmetadata: {{name: {name}, namespace: {name}}}
spec: {{volumes: [{{name: v, {volume}}}], containers: [{{name: c, image: x}}]}}\n"
        )
    };
    let used = "persistentVolumeClaim: {claimName: db}";
    let claim =
        |spec: &str| format!("---\n{{kind: PersistentVolumeClaim, metadata: {{name: db}}, spec: {{{spec}}}}}\n");
    let downward = |item: &str| pod("a", &format!("downwardAPI: {{items: [{{{item}}}]}}"));
    for (yaml, expected) in [
        (pod("a", used) + &claim("volumeMode: Block"), "spec.volumeMode"),
        (pod("a", used) + &claim("dataSource: {name: x}"), "spec.dataSource"),
        (pod("a", used) + &pod("b", used), "another namespace"),
        (pod("a", "persistentVolumeClaim: {claimName: ../x}"), "not a valid name"),
        (
            pod("a", "projected: {sources: [{clusterTrustBundle: {path: t}}]}"),
            "clusterTrustBundle: it is not supported",
        ),
        (pod("a", "cinder: {volumeID: x}"), "cinder: it is not supported"),
        (downward("path: ../x, fieldRef: {fieldPath: metadata.name}"), "relative path"),
        (downward("path: x, fieldRef: {fieldPath: status.podIP}"), "that a volume can have"),
        (downward("path: x, resourceFieldRef: {resource: limits.cpu}"), "containerName"),
        (
            "{kind: Deployment, metadata: {name: d}, spec: {volumeClaimTemplates: [{}]}}".to_owned(),
            "only a StatefulSet",
        ),
    ] {
        lab.write("a.yaml", yaml);
        assert_has(&lab.fails("check --config a.yaml", 2), &[expected]);
    }
    for (more, is_warned) in [(String::new(), true), (claim("volumeMode: Filesystem"), false)] {
        lab.write("a.yaml", pod("a", used) + &more);
        let ran = lab.dacapo("check --config a.yaml");
        assert_eq!((ran.code, ran.err.contains("no PersistentVolumeClaim")), (0, is_warned), "{ran:#?}");
    }
    for (mount, expected) in [("claim = '.x'", "not a valid name"), ("claim = 'x', volume = 'y'", "or a claim")] {
        lab.configure(&format!("process.a = {{ image = 'x', mounts = [{{ {mount}, target = '/d' }}] }}"));
        assert_has(&lab.fails("check --config dacapo.toml", 2), &[expected]);
    }
}

#[test]
fn an_empty_source_mounts_nothing() {
    let lab = Lab::new();
    let settings = |volumes: &str, mounts: &str| {
        let spec = format!("{{volumes: [{volumes}], containers: [{{name: c, image: x, volumeMounts: [{mounts}]}}]}}");
        lab.write("a.yaml", format!("{{kind: Pod, metadata: {{name: p}}, spec: {spec}}}"));
        lab.json("check --config a.yaml")
    };
    for source in ["persistentVolumeClaim", "downwardAPI", "projected"] {
        assert_eq!(settings(&format!("{{name: v, {source}: {{}}}}"), "{name: v, mountPath: /v}"), settings("", ""));
    }
}

#[test]
fn a_claim_that_has_filled_its_disk_can_be_removed() {
    if !have(&["root"]) {
        return;
    }
    let lab = Lab::new();
    lab.write(
        "script",
        r#"mkdir state; mount -t tmpfs -o size=64k,mode=711 none state; mkdir -p state/volumes/db/data state/volumes/lost+found
        cat /dev/zero > state/volumes/db/data/file || true
        "$DACAPO" volume rm db; "$DACAPO" volume list --json; echo room > state/file"#,
    );
    assert_eq!(lab.sh("unshare --mount sh -e script"), "removed db\n[]\n");
}

#[test]
fn only_helms_install_hooks_are_loaded() {
    let lab = Lab::new();
    let hooks = [
        ("first", "pre-install", true),
        ("second", "pre-upgrade, Post-Install", true),
        ("wipe", "post-delete", false),
        ("trial", "test", false),
        ("migrate", "pre-upgrade,pre-rollback", false),
    ];
    let job = |(name, hook, _): (&str, &str, bool)| {
        format!(
            "---\nkind: Job\nmetadata: {{name: {name}, annotations: {{helm.sh/hook: '{hook}'}}}}
spec: {{template: {{spec: {{restartPolicy: Never, containers: [{{name: c, image: x}}]}}}}}}\n"
        )
    };
    lab.write("a.yaml", hooks.map(job).concat());
    let ran = lab.dacapo("check --config a.yaml --json");
    assert_eq!(ran.code, 0, "{ran:#?}");
    for (name, _, is_loaded) in hooks {
        assert_eq!(ran.out.contains(&format!("\"{name}.c\"")), is_loaded, "{name}");
        let note = format!("Job \"{name}\": metadata.annotations.helm.sh/hook: it lists no install hook");
        assert_eq!(ran.err.contains(&note), !is_loaded, "{}", ran.err);
    }
}

fn pod_with(metadata: &str, volume: &str) -> String {
    format!(
        "---\n{{kind: Pod, metadata: {{{metadata}}}, spec: {{volumes: [{volume}], containers: [{{name: c, image: x}}]}}}}\n"
    )
}

fn stateful_set(metadata: &str, spec: &str) -> String {
    let template = "template: {spec: {containers: [{name: c, image: x}]}}";
    format!("---\n{{kind: StatefulSet, metadata: {{{metadata}}}, spec: {{{spec}, {template}}}}}\n")
}

#[test]
fn unused_claims_and_empty_templates_are_not_checked() {
    let lab = Lab::new();
    let claim = |rest: &str| format!("---\n{{kind: PersistentVolumeClaim, {rest}}}\n");
    let odd = claim("metadata: {name: db, odd: 1}");
    for yaml in [
        odd.clone(),
        claim("spec: {}"),
        claim("metadata: {name: [x]}"),
        claim("metadata: {name: x, namespace: [x]}, odd: 1"),
        stateful_set("name: db", "volumeClaimTemplates: {}"),
    ] {
        lab.write("a.yaml", pod_with("name: p", "") + &yaml);
        lab.ok("check --config a.yaml");
    }
    lab.write("a.yaml", pod_with("name: p", "{name: v, persistentVolumeClaim: {claimName: db}}") + &odd);
    assert_has(&lab.fails("check --config a.yaml", 2), &["unknown field metadata.odd"]);
}

#[test]
fn a_hooks_data_is_used_if_there_is_no_other() {
    let lab = Lab::new();
    let map = |more: &str, value: &str| {
        format!("---\n{{kind: ConfigMap, metadata: {{name: m, {more}}}, data: {{K: {value}}}}}\n")
    };
    let (hook, ordinary) = (map("annotations: {helm.sh/hook: pre-upgrade}", "of-hook"), map("", "of-chart"));
    let pod = "---\n{kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: x, envFrom: [{configMapRef: {name: m}}]}]}}\n";
    for (yaml, expected) in
        [(hook.clone(), "of-hook"), (hook.clone() + &ordinary, "of-chart"), (ordinary + &hook, "of-chart")]
    {
        lab.write("a.yaml", yaml + pod);
        assert_has(&lab.ok("check --config a.yaml --json"), &[expected]);
    }
}

#[test]
fn the_pod_of_a_hook_is_passed_over_with_it() {
    let lab = Lab::new();
    let hook = "{kind: Job, metadata: {name: wipe, annotations: {helm.sh/hook: post-delete}}}\n".to_owned();
    let owned = pod_with("name: wipe-1, ownerReferences: [{kind: Job, name: wipe}]", "");
    lab.write("a.yaml", hook + &owned + &pod_with("name: kept", ""));
    let settings = lab.ok("check --config a.yaml --json");
    assert!(settings.contains("\"kept.c\"") && !settings.contains("wipe-1.c"), "{settings}");
}

#[test]
fn fs_group_is_applied_once_for_each_launch() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        "",
        "
kind: Pod
metadata: {name: p}
spec:
  restartPolicy: OnFailure
  securityContext: {fsGroup: 70}
  volumes: [{name: d, persistentVolumeClaim: {claimName: d}}]
  initContainers:
  - name: i
    IMAGE
    command: [sh, -ec, 'stat -c %g:%a /d/pg >> /d/seen; chmod 00700 /d/pg; chown -R 1234:99 /d']
    volumeMounts: [{name: d, mountPath: /d}]
  containers:
  - name: c
    IMAGE
    command: [sh, -ec, 'stat -c %g:%a /pg >> /d/seen; test -e /d/again || { touch /d/again; exit 1; }']
    volumeMounts: [{name: d, mountPath: /pg, subPath: pg, readOnly: true}, {name: d, mountPath: /d}]",
    );
    lab.write("state/volumes/d/data/pg/file", "");
    lab.sh("chmod -R u=rwX,go= state/volumes; chgrp 70 state/volumes/d/data");
    let (_daemon, seen) = (lab.daemon(), "state/volumes/d/data/seen");
    lab.await_state("p.c", "Succeeded");
    assert_eq!(lab.lines(seen), ["70:2770", "99:700", "99:700"]);
    lab.ok("start p");
    assert_eq!(lab.await_lines(seen, 5)[3..], ["70:2770", "99:700"]);
}

#[test]
fn a_claim_that_is_mounted_by_its_path_is_in_use() {
    if !have_containers() {
        return;
    }
    let lab = lab_with("", "");
    lab.write("state/volumes/old/data/file", "");
    lab.sh("ln -s state/volumes/old/data link");
    let process = |name: &str, path: &str| {
        let source = lab.path(path);
        format!(
            "[process.{name}]\nIMAGE\nshell = 'echo up >> /d/up; sleep 1000'\nmounts = ['{}:/d']\n",
            source.display()
        )
    };
    configure(&lab, &(process("a", "state/volumes/old/data") + &process("b", "link")), "");
    let _daemon = lab.daemon();
    lab.await_lines("state/volumes/old/data/up", 2);
    assert_has(&lab.fails("volume rm old", 1), &["in use by a run of a, b"]);
    lab.ok("stop a b");
    remove_once_free(&lab, "old");
}

#[test]
fn a_claim_with_a_mount_point_is_left_whole() {
    if !have(&["root"]) {
        return;
    }
    let lab = Lab::new();
    lab.write("state/volumes/db/data/below/file", "");
    lab.write(
        "script",
        r#"for point in db/data db/data/below; do
            mount -t tmpfs none state/volumes/$point
            "$DACAPO" volume rm db 2>&1 | grep -c "$point is a mount point"
            umount state/volumes/$point
        done
        ls -A state/volumes; ls state/volumes/db/data/below"#,
    );
    assert_eq!(lab.sh("unshare --mount sh -e script"), "1\n1\ndb\nfile\n");
}

#[test]
fn namespaces_share_no_claim() {
    let lab = Lab::new();
    let set =
        stateful_set("name: db, namespace: prod", "replicas: 2, volumeClaimTemplates: [{metadata: {name: data}}]");
    let user = |namespace: &str, claim: &str| {
        let volume = format!("{{name: v, persistentVolumeClaim: {{claimName: {claim}}}}}");
        pod_with(&format!("name: p, namespace: {namespace}"), &volume)
    };
    for yaml in [set.clone() + &user("test", "data-db-0"), user("test", "data-db-1") + &set] {
        lab.write("a.yaml", yaml);
        assert_has(&lab.fails("check --config a.yaml", 2), &["another namespace"]);
    }
    let block = "---\n{kind: PersistentVolumeClaim, metadata: {name: x, namespace: prod}, spec: {volumeMode: Block}}\n";
    for yaml in [set + &user("prod", "data-db-0"), user("test", "x") + block] {
        lab.write("a.yaml", yaml);
        let ran = lab.dacapo("check --config a.yaml");
        assert!(ran.code == 0 && ran.err.contains("no PersistentVolumeClaim"), "{ran:#?}");
    }
}

#[test]
fn a_sub_path_leaves_no_folder_that_the_user_cannot_write() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        "",
        "
kind: Pod
metadata: {name: p}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1234}
  volumes: [{name: a, persistentVolumeClaim: {claimName: a}}, {name: b, persistentVolumeClaim: {claimName: b}}]
  containers:
  - name: c
    IMAGE
    command: [touch, /a/f, /a/conf/f, /a/later/f, /logs/f, /app/f]
    volumeMounts:
    - {name: a, mountPath: /conf, subPath: conf, readOnly: true}
    - {name: a, mountPath: /a}
    - {name: a, mountPath: /later, subPath: later, readOnly: true}
    - {name: b, mountPath: /logs, subPath: app/logs}
    - {name: b, mountPath: /app, subPath: app}",
    );
    let _daemon = lab.daemon();
    lab.await_state("p.c", "Succeeded");
    assert_eq!(lab.sh("find state/volumes/*/data ! -uid 1234"), "");
}

#[test]
fn a_claim_for_each_replica_needs_replicas() {
    let lab = Lab::new();
    lab.configure("process.a = { image = 'x', mounts = [{ claim = 'lit-{replica}', target = '/d' }] }");
    lab.write(
        "a.yaml",
        pod_with("name: p", "{name: v, persistentVolumeClaim: {claimName: 'lit-{replica}'}}")
            .replace("image: x", "image: x, volumeMounts: [{name: v, mountPath: /d}]"),
    );
    for config in ["dacapo.toml", "a.yaml"] {
        assert_has(&lab.fails(&format!("check --config {config}"), 2), &["only in a process that has replicas"]);
    }
}
