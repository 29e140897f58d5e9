//! Getting images, from everywhere that they come from.

use std::process::Stdio;

use tar::EntryType;

use crate::lab::*;
use crate::registry::*;

/// Adds a layer to `layout:base`. An entry is a kind, a path, and its content or target.
fn add_layer(lab: &Lab, entries: &[(EntryType, &str, &str)]) {
    let mut tar = tar::Builder::new(Vec::new());
    for (kind, path, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o4750);
        header.set_uid(1234);
        header.set_gid(99);
        header.set_link_name_literal(content).unwrap();
        let content = if kind.is_file() { content } else { "" };
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    lab.write("layer.tar", tar.into_inner().unwrap());
    lab.sh("umoci raw add-layer --image layout:base layer.tar");
}

#[track_caller]
fn output_in(lab: &Lab, image: &str, script: &str) -> String {
    lab.ok(&format!("run --state-dir state --restart Never --set image={image} -- sh -c '{script}'"))
}

fn count(lab: &Lab, folder: &str) -> usize {
    std::fs::read_dir(lab.path("state/images").join(folder)).unwrap().count()
}

#[test]
fn layers_are_applied_rightly_and_write_nothing_outside() {
    use EntryType::{Directory, Fifo, Link, Regular, Symlink};
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let outside = lab.path("outside");
    let outside = outside.to_str().unwrap();
    lab.write("outside/kept", "");
    add_layer(
        &lab,
        &[
            (Regular, "t/gone", ""),
            (Regular, "t/opaque/old", ""),
            (Regular, "t/opaque/deep/old", ""),
            (Regular, "t/first", "one"),
            (Directory, "t/real", ""),
            (Symlink, "t/link", "real"),
            (Regular, "t/turned/old", ""),
            (Directory, outside, ""),
            (Symlink, "out", outside),
        ],
    );
    add_layer(
        &lab,
        &[
            (Regular, "t/.wh.gone", ""),
            (Regular, "t/opaque/deep/new", ""),
            (Regular, "t/opaque/.wh..wh..opq", ""),
            (Link, "t/second", "t/first"),
            (Regular, "t/link/through", ""),
            (Fifo, "t/turned", ""),
            (Regular, "out/escaped", ""),
            (Regular, "out/.wh.kept", ""),
            (Regular, "../../../t/climbed", ""),
        ],
    );
    let seen = output_in(
        &lab,
        "oci:layout:base",
        "cd /t; echo * opaque/* opaque/deep/* real/*; cat second; stat -c \" %a %u:%g %h\" second; stat -c %F turned",
    );
    assert_eq!(
        seen,
        "climbed first link opaque real second turned opaque/deep opaque/deep/new real/through\none 4750 1234:99 2\nfifo\n"
    );
    assert_eq!(lab.sh("ls outside"), "kept\n");
}

#[test]
fn every_form_of_an_image_gives_the_same_layers() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let registry = Registry::start(&lab);
    lab.sh("copy='skopeo --insecure-policy copy -q oci:layout:base'; $copy oci-archive:oci.tar:v1
        $copy docker-archive:saved.tar:app:v1; gzip -k saved.tar; $copy --dest-compress-format zstd oci:zstd:base");
    assert_has(&lab.sh("cat zstd/blobs/sha256/* | grep -ao 'tar+zstd'"), &["zstd"]);

    // An index whose first entry is for another processor.
    lab.sh("umoci new --image layout:alien; umoci config --image layout:alien --architecture s390x");
    let mut index: serde_json::Value = serde_json::from_str(&lab.read("layout/index.json")).unwrap();
    let mut entries = index["manifests"].as_array().unwrap().clone();
    entries.sort_by_key(|entry| entry["annotations"].to_string());
    let ours = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
    for (entry, architecture) in entries.iter_mut().zip(["s390x", ours]) {
        entry["platform"] = serde_json::json!({ "os": "linux", "architecture": architecture });
    }
    let media_type = "application/vnd.oci.image.index.v1+json";
    let multi = serde_json::json!({ "schemaVersion": 2, "mediaType": media_type, "manifests": entries }).to_string();
    lab.write("multi", &multi);
    let digest = lab.sh("sum=$(sha256sum multi | cut -c-64); cp multi layout/blobs/sha256/$sum; printf sha256:$sum");
    let name = serde_json::json!({ "org.opencontainers.image.ref.name": "multi" });
    let entry =
        serde_json::json!({ "mediaType": media_type, "digest": digest, "size": multi.len(), "annotations": name });
    index["manifests"].as_array_mut().unwrap().push(entry);
    lab.write("layout/index.json", index.to_string());

    let pushed =
        [registry.push(&lab, "base", "docker:v1", "--format v2s2"), registry.push(&lab, "multi", "multi", "--all")];
    let on_disk = [
        "oci:layout:multi",
        "oci:zstd",
        "oci-archive:oci.tar:v1",
        "docker-archive:saved.tar:app:v1",
        "docker-archive:saved.tar.gz",
    ];
    let names: Vec<&str> = pushed.iter().map(String::as_str).chain(on_disk).collect();
    for name in &names {
        lab.ok("image prune --all");
        assert_eq!(output_in(&lab, name, "stat -c %u /home/app"), "1234\n", "{name}");
    }
    lab.ok(&format!("image pull {}", names.join(" ")));
    assert_eq!((lab.json("image list").as_array().unwrap().len(), count(&lab, "layers")), (names.len(), 1));
    assert_has(&lab.fails("image pull oci:layout", 1), &["TAG", "alien", "base"]);
    assert_has(&lab.fails("image pull docker-archive:multi", 1), &["not a whole tar"]);
}

#[test]
fn a_damaged_layer_leaves_nothing_and_prune_keeps_what_is_needed() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let registry = Registry::start(&lab);
    let name = registry.push(&lab, "base", "app", "");
    lab.sh("cp -r layout bad; for file in $(find registry bad -type f -size +100k); do
        printf rot | dd of=$file bs=1 seek=4 conv=notrunc; done");
    for name in [&name, "oci:bad:base"] {
        assert_has(&lab.fails(&format!("image pull {name}"), 1).to_lowercase(), &["digest"]);
        assert_eq!(["layers", "names", "partial"].map(|folder| count(&lab, folder)), [0; 3]);
    }

    lab.sh("cp -r layout old");
    add_layer(&lab, &[(EntryType::Regular, "more", "")]);
    lab.write("state/images/partial/of-a-killed-pull/file", "");
    lab.ok("image pull oci:layout:base");
    assert_eq!(count(&lab, "partial"), 0);
    assert_has(&lab.fails("image prune", 1), &["--all"]);
    lab.configure("process.a = { image = 'oci:old:base', command = 'sleep 1000', stop.grace = 0 }");
    let _daemon = lab.daemon();
    lab.pid("a");
    assert_has(&lab.ok("image prune"), &["layout:base", "removed 1 layer\n"]);
    lab.ok("restart a");
}

#[test]
fn logins_come_from_dockers_config() {
    if !have_containers() || !have(&["nginx"]) {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let registry = Registry::start(&lab);
    registry.push(&lab, "base", "app", "");
    let ([basic, token], login) = ([free_port(), free_port()], "bWU6c2VzYW1l");
    let guard = |expected: &str, challenge: &str| {
        format!(
        "location /v2/ {{ if ($http_authorization != '{expected}') {{ add_header WWW-Authenticate '{challenge}' always; return 401; }}
        proxy_pass http://{}; }}", registry.address)
    };
    lab.write("nginx.conf", format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; proxy_buffering off;
        server {{ listen 127.0.0.1:{basic}; {} }}
        server {{ listen 127.0.0.1:{token}; {}
            location /token {{ if ($http_authorization != 'Basic {login}') {{ return 401; }} return 200 '{{\"token\": \"t0k\"}}'; }} }} }}",
        guard(&format!("Basic {login}"), "Basic realm=\"r\""),
        guard("Bearer t0k", &format!("Bearer realm=\"http://127.0.0.1:{token}/token\",service=\"s\"")),
    ));
    let _nginx =
        lab.spawn(lab.program("nginx", &["-p", ".", "-e", "stderr", "-c", "nginx.conf"]).stdout(Stdio::null()));
    for host in [basic, token].map(|port| format!("127.0.0.1:{port}")) {
        await_until(|| http(&host, "GET / HTTP/1.0\r\n\r\n"), Option::is_some);
        let pull = || run(lab.command(&format!("image pull {host}/app")).env("DOCKER_CONFIG", lab.path("docker")));
        assert_has(&pull().err, &["config.json"]);
        lab.write("docker/config.json", format!(r#"{{"auths": {{"{host}": {{"auth": "{login}"}}}}}}"#));
        assert_has(&pull().out, &["sha256:"]);

        // As under systemd there is no HOME, and so the login is found by the passwd entry.
        let script = format!(
            "echo root:x:0:0::$PWD/home:/bin/sh >passwd; mkdir -p home; cp -rT docker home/.docker
             mount --bind passwd /etc/passwd; exec env -u HOME -u DOCKER_CONFIG $DACAPO image pull {host}/app"
        );
        assert_has(&run(&mut lab.program("unshare", &["--mount", "sh", "-ec", &script])).out, &["sha256:"]);
        lab.ok("image prune --all");
    }
}

#[test]
fn a_pull_from_loopback_needs_no_ca_files_and_goes_through_no_proxy() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let registry = Registry::start(&lab);
    let image = registry.push(&lab, "base", "app", "");
    lab.sh("mkdir certs; touch certs.pem");
    let proxy = format!("http://127.0.0.1:{}", free_port());
    for variables in [
        [("SSL_CERT_DIR", "certs"), ("SSL_CERT_FILE", "certs.pem")],
        [("HTTPS_PROXY", &proxy), ("HTTP_PROXY", &proxy)],
        [("HTTPS_PROXY", "http://u:p#w@127.0.0.1:1"), ("NO_PROXY", "")],
    ] {
        let ran = run(lab.command(&format!("image pull {image}")).envs(variables));
        assert_eq!(ran.code, 0, "{variables:?}: {ran:#?}");
    }
}
