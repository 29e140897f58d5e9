//! Containers and images whose paths or content another user has a hand in.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::lab::*;
use crate::registry::*;

#[test]
fn mounts_and_roots_follow_another_users_link_only_to_what_is_theirs() {
    if !have_containers() || !have(&["crun"]) {
        return;
    }
    for runtime in ["runc", "crun"] {
        let lab = Lab::with(&format!(
            "daemon.runtime = '{runtime}'
            defaults = {{ command = 'cat /data/file', restart = 'Never', user = 'app' }}
            [process]
            good = {{ rootfs = 'own/current/root', mounts = 'own/current:/data' }}
            mount = {{ image = 'oci:layout:base', mounts = 'own/bad:/data:ro' }}
            root.rootfs = 'own/bad/root'"
        ));
        build_image(&lab);
        lab.sh(
            "mkdir -p own/1 roots; cp -a root own/1; cp -a root roots; echo theirs > own/1/file; echo no > roots/file
            ln -s 1 own/current; ln -s ../roots own/bad; chown -h nobody own own/*",
        );
        let _daemon = lab.daemon();
        lab.await_state("good", "Succeeded");
        assert_eq!(lab.ok("logs good"), "theirs\n");
        for name in ["mount", "root"] {
            assert_has(text(&lab.await_state(name, "Failed")["last_exit"]["message"]), &["belongs to uid"]);
        }
    }
}

#[test]
fn a_host_path_is_not_made_through_another_users_link() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    lab.sh("mkdir own roots; ln -s ../roots own/bad; chown -h nobody own own/bad");
    let run_with = |path: &str, kind: &str, more: &str| {
        let (image, path) = (lab.path("layout"), lab.path(path));
        lab.write(
            "pod.yaml",
            format!(
                "{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {{restartPolicy: Never, \
             volumes: [{{name: v, hostPath: {{path: {path:?}, type: {kind}}}}}], containers: [{{name: a, \
             image: 'oci:{}:base', command: ['true'], volumeMounts: [{{name: v, mountPath: /v{more}}}]}}]}}}}",
                image.display()
            ),
        );
        run(&mut lab.program("sh", &["-c", "umask 0; $DACAPO daemon --config pod.yaml --until-done; rm -r state"])).err
    };
    for kind in ["DirectoryOrCreate", "FileOrCreate"] {
        assert_has(&run_with("own/bad/new", kind, ""), &["belongs to uid"]);
        run_with(&format!("own/{kind}"), kind, "");
    }
    assert_has(&run_with("", "Directory", ", subPath: own/bad"), &["StartError"]);
    assert_eq!(lab.sh("ls roots; stat -c %a own/*OrCreate"), "755\n644\n");
}

#[test]
fn images_come_neither_from_nor_to_where_another_user_points() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    lab.sh("mkdir -m 700 roots; cp -r layout roots; tar -C layout -cf roots/a.tar .; mkdir inner theirs
        ln -s roots/layout link; ln -s roots/a.tar a.tar; ln -s ../roots/layout/index.json inner
        chown -h nobody link a.tar inner/index.json theirs");
    for image in ["oci:link:base", "oci-archive:a.tar:base", "oci:inner:base"] {
        assert_has(&lab.fails(&format!("image pull {image}"), 1), &["belongs to uid"]);
    }
    assert_has(&lab.fails("image pull oci-archive:/dev/zero", 1), &["not a regular file"]);
    lab.sh("umask 0; cat roots/a.tar | $DACAPO image pull oci-archive:/dev/stdin:base");
    assert_eq!(lab.sh("find state/images state/images/names/* -maxdepth 1 -perm /077"), "");

    lab.sh("chown nobody state/images");
    for command in ["pull oci:layout:base", "list", "prune --all"] {
        for state_dir in ["theirs", "state"] {
            assert_has(&lab.fails(&format!("image {command} --state-dir {state_dir}"), 1), &["belongs to uid"]);
        }
    }
    assert_eq!(lab.sh("ls theirs"), "");
}

fn pull_with_layer(lab: &Lab, layer: Vec<u8>) -> Ran {
    lab.write("layer.tar", layer);
    lab.sh(r#"printf '{"rootfs":{"diff_ids":["sha256:%s"]}}' $(sha256sum layer.tar | cut -c-64) > config
        echo '[{"Config":"config","Layers":["layer.tar"]}]' > manifest.json; tar -cf saved.tar manifest.json config layer.tar"#);
    run(&mut lab.program("sh", &["-c", "ulimit -n 64; exec $DACAPO image pull docker-archive:saved.tar"]))
}

fn header(kind: tar::EntryType, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_path("name").unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_size(size);
    header.set_cksum();
    header
}

#[test]
fn huge_headers_and_documents_are_refused() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    for kind in [tar::EntryType::GNULongName, tar::EntryType::XHeader] {
        let layer = [&header(kind, 1 << 32).as_bytes()[..], &vec![b'a'; 2 << 20]].concat();
        assert_has(&pull_with_layer(&lab, layer).err, &["header is larger"]);
        assert_has(&lab.fails("image pull docker-archive:layer.tar", 1), &["header is larger"]);
    }
    assert_has(
        &pull_with_layer(&lab, header(tar::EntryType::Regular, 1 << 60).as_bytes().to_vec()).err,
        &["free space"],
    );
    lab.sh("mkdir huge; truncate -s 1G huge/index.json");
    assert_has(&lab.fails("image pull oci:huge", 1), &["larger than 8 MiB"]);
    lab.write("deep/index.json", format!("{{\"manifests\":[{{\"a\":{}", "[".repeat(1 << 20)));
    assert_has(&lab.fails("image pull oci:deep", 1), &["index.json"]);
}

#[test]
fn a_layer_can_remove_a_tree_of_any_depth() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    let mut layer = tar::Builder::new(Vec::new());
    // A removal that recursed would need a descriptor for each level.
    for (kind, path) in
        [(tar::EntryType::Directory, format!("deep{}", "/d".repeat(200))), (tar::EntryType::Regular, "deep".to_owned())]
    {
        layer.append_data(&mut header(kind, 0), path, std::io::empty()).unwrap();
    }
    let ran = pull_with_layer(&lab, layer.into_inner().unwrap());
    assert_eq!(ran.code, 0, "{ran:?}");
    lab.sh("test -f state/images/layers/*/deep");
}

#[test]
fn a_layer_that_is_nested_too_deep_is_refused() {
    if !have_containers() {
        return;
    }
    let mut direct = tar::Builder::new(Vec::new());
    direct.append_data(&mut header(tar::EntryType::Directory, 0), "d/".repeat(600), std::io::empty()).unwrap();
    // No path here is deep, but each begins with a link to the end of the one before.
    let mut linked = tar::Builder::new(Vec::new());
    for step in 0..30 {
        let path = format!("{step}{}", "/d".repeat(300));
        linked.append_data(&mut header(tar::EntryType::Directory, 0), &path, std::io::empty()).unwrap();
        linked.append_link(&mut header(tar::EntryType::Symlink, 0), (step + 1).to_string(), &path).unwrap();
    }
    for layer in [direct, linked] {
        assert_has(&pull_with_layer(&Lab::new(), layer.into_inner().unwrap()).err, &["nested more than 512 deep"]);
    }
}

#[test]
fn a_registry_whose_manifest_has_no_end_is_refused() {
    if !have(&["root"]) {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = client.read(&mut request).unwrap_or(0);
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
            if String::from_utf8_lossy(&request[..length]).contains("/manifests/") {
                let _ = (0..4096).try_for_each(|_| client.write_all(&[b' '; 64 << 10]));
            }
        }
    });
    assert_has(&Lab::new().fails(&format!("image pull {address}/a"), 1), &["answer is larger"]);
}
