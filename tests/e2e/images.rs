//! Getting images, from everywhere that they come from.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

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

fn names(lab: &Lab) -> Vec<String> {
    let tag = |image: &serde_json::Value| text(&image["name"]).rsplit(':').next().unwrap().to_owned();
    lab.json("image list").as_array().unwrap().iter().map(tag).collect()
}

#[test]
fn prune_keeps_the_images_of_live_runs_and_rollbacks_and_rm_refuses_those_in_use() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    lab.sh("for tag in v1 v2 v3 v4 v5; do umoci tag --image layout:base $tag; done");
    let configure = |tag: &str, more: &str| {
        let image = format!("image = 'oci:layout:{tag}'");
        lab.configure(&format!("process.a = {{ {image}, command = 'sleep 1000', stop.grace = 0 {more} }}"));
    };
    configure("v1", "");
    let _daemon = lab.daemon();
    let first = lab.pid("a");
    lab.ok("image pull oci:layout:base");

    // The config moves on twice to images that cannot be had, so only its run speaks for v1.
    for tag in ["absent", "missing"] {
        configure(tag, "");
        lab.dacapo("reload");
    }
    assert_eq!(lab.pid("a"), first);
    assert_has(&lab.ok("image prune --dry-run"), &["would remove oci:", ":base\nwould remove 0 layers\n"]);
    assert_has(&lab.fails("image rm oci:layout:base oci:layout:v1", 1), &["v1", "in use by a container"]);
    assert_eq!(names(&lab), ["base", "v1"]);
    lab.ok("image prune");
    assert_eq!(names(&lab), ["v1"]);

    for (tag, more) in [("v2", ""), ("v3", ""), ("v3", ", env.A = 'b'")] {
        configure(tag, more);
        lab.ok("reload --wait");
    }
    lab.ok("image prune");
    assert_eq!(names(&lab), ["v2", "v3"]);

    // After two rollouts that have failed, a rollback would still go back to v3.
    for tag in ["v4", "v5"] {
        lab.configure(&format!("process.a = {{ image = 'oci:layout:{tag}', shell = 'exit 1', stop.grace = 0 }}"));
        lab.fails("reload --rolling", 1);
    }
    lab.ok("image prune");
    assert_eq!(names(&lab), ["v3", "v4", "v5"]);
    assert_has(&lab.fails("image rm oci:layout:v3", 1), &["in use", "rollout"]);
    lab.ok("stop a");
    assert_has(&lab.fails("image rm oci:layout:v5", 1), &["in use", "config"]);
    assert_has(&lab.ok("image rm oci:layout:v4"), &[":v4\nremoved 0 layers\n"]);
    assert_has(&lab.fails("image rm oci:layout:v4", 1), &["no such image"]);
}

/// Serves `layout:base` under any name, to those who bring the token that it gives out.
#[derive(Clone)]
struct Mock {
    address: String,
    /// Each request that was not challenged, with its headers and body.
    requests: Arc<Mutex<Vec<String>>>,
    token_status: Arc<Mutex<u16>>,
    rule: Arc<Rule>,
}

/// Picks the reply to a request, which it is given with its headers and body.
type Rule = dyn Fn(&str) -> Reply + Send + Sync;

enum Reply {
    Usual,
    /// Serves the image without asking for a token.
    Serve,
    Status(u16),
    BasicChallenge,
    Redirect(String),
    HangUp,
}

fn path_of(request: &str) -> &str {
    request.split(' ').nth(1).unwrap()
}

impl Mock {
    fn start(lab: &Lab) -> Self {
        Self::with(lab, |_| Reply::Usual)
    }

    fn with(lab: &Lab, rule: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Self {
        let (listener, layout) = (TcpListener::bind("127.0.0.1:0").unwrap(), lab.path("layout"));
        let address = listener.local_addr().unwrap().to_string();
        let mock =
            Self { address, requests: Arc::default(), token_status: Arc::new(Mutex::new(200)), rule: Arc::new(rule) };
        let served = mock.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(served.answer(it, &layout))));
        mock
    }

    fn answer(&self, mut stream: std::net::TcpStream, layout: &std::path::Path) -> std::io::Result<()> {
        let (mut reader, mut request) = (BufReader::new(&stream), String::new());
        if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
            return Ok(());
        }
        while reader.read_line(&mut request)? > 2 {}
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_string(&mut request)?;
        let index: serde_json::Value = serde_json::from_slice(&std::fs::read(layout.join("index.json"))?)?;
        let path = path_of(&request);
        let empty = |status: u16, header: &str| (status, header.to_owned(), Vec::new());
        let (status, header, body) = match (self.rule)(&request) {
            Reply::HangUp => return Ok(()),
            Reply::Status(status) => empty(status, "X: y"),
            Reply::BasicChallenge => empty(401, r#"WWW-Authenticate: Basic realm="r""#),
            Reply::Redirect(to) => empty(307, &format!("Location: {to}")),
            Reply::Usual if path.starts_with("/token") => {
                (*self.token_status.lock().unwrap(), "X: y".to_owned(), br#"{"access_token": "t0k"}"#.to_vec())
            }
            Reply::Usual if !request.contains("Bearer t0k") => {
                empty(401, &format!(r#"WWW-Authenticate: Bearer realm="http://{}/token",service="s""#, self.address))
            }
            Reply::Usual | Reply::Serve => {
                let of_tag = &text(&index["manifests"][0]["digest"])["sha256:".len()..];
                let hex = path.split_once("sha256:").map_or(of_tag, |(_, hex)| hex);
                let body = std::fs::read(layout.join("blobs/sha256").join(hex))?;
                (200, format!("Docker-Content-Digest: sha256:{hex}"), body)
            }
        };
        let is_head = request.starts_with("HEAD");
        self.requests.lock().unwrap().extend((status != 401).then_some(request));
        let length = body.len();
        write!(stream, "HTTP/1.1 {status} X\r\n{header}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")?;
        stream.write_all(if is_head { &[] } else { &body })
    }

    /// Pulls with this entry as the login, and returns all that is printed.
    fn pull(&self, lab: &Lab, login: &str) -> String {
        lab.write("auth.json", format!(r#"{{"auths": {{"{}": {{ {login} }}}}}}"#, self.address));
        let mut pull = lab.command(&format!("image pull {}/app", self.address));
        let ran = run(pull.env("REGISTRY_AUTH_FILE", lab.path("auth.json")));
        ran.out + &ran.err
    }

    fn take_requests(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).concat()
    }
}

#[test]
fn an_image_that_is_here_costs_a_head_and_may_be_used_while_the_registry_is_down() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let mock = Mock::start(&lab);
    let image = format!("{}/app", mock.address);
    let pull = format!("image pull {image}");
    let first = lab.ok(&pull);
    assert_has(&mock.take_requests(), &["GET /v2/app/manifests/latest"]);
    assert_eq!(lab.ok(&pull), first);
    let requests = mock.take_requests();
    assert!(requests.contains("HEAD /v2/app/manifests/latest") && !requests.contains("GET /v2/"), "{requests}");
    add_layer(&lab, &[(EntryType::Regular, "more", "")]);
    assert_ne!(lab.ok(&pull), first);

    *mock.token_status.lock().unwrap() = 401;
    assert_has(&lab.fails(&format!("{pull} --allow-stale"), 1), &["does not authorize"]);
    *mock.token_status.lock().unwrap() = 503;
    assert_has(&lab.fails(&pull, 1), &["token server answers 503"]);
    assert_has(&lab.fails(&format!("{pull}:other --allow-stale"), 1), &["503"]);

    let process =
        format!("process.a = {{ image = '{image}', pull = 'Always', command = 'sleep 1000', stop.grace = 0 }}");
    lab.configure(&process);
    let _daemon = lab.daemon();
    lab.await_status("a", |status| status["reason"] == "ImagePullBackOff");
    lab.configure(&format!("daemon.allow_stale_images = true\n{process}"));
    lab.ok("reload");
    lab.pid("a");
    await_until(|| lab.read("daemon.log"), |log| log.contains("as it was pulled at"));
}

#[test]
fn logins_come_from_podmans_file_and_may_be_identity_tokens() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let mock = Mock::start(&lab);
    let host = &mock.address;
    let logins =
        format!(r#"{{"auths": {{"{host}/team": {{"auth": "bWU6c2VzYW1l"}}, "{host}": {{"identitytoken": "a&b"}}}}}}"#);
    lab.write("logins/containers/auth.json", logins);
    for (variable, path) in [
        ("XDG_RUNTIME_DIR", "logins"),
        ("XDG_CONFIG_HOME", "logins"),
        ("REGISTRY_AUTH_FILE", "logins/containers/auth.json"),
    ] {
        let pull = |name: &str| {
            let ran = run(lab.command(&format!("image pull {host}/{name}")).env(variable, lab.path(path)));
            assert_eq!(ran.code, 0, "{ran:#?}");
            mock.take_requests()
        };
        assert_has(&pull("team/app"), &["GET /token?", "Basic bWU6c2VzYW1l"]);
        let requests = pull("app");
        assert_has(&requests, &["POST /token", "grant_type=refresh_token", "refresh_token=a%26b", "service=s"]);
        assert!(!requests.contains("Basic"), "{requests}");
    }
}

const PASSWORD: &str = r#""auth": "bWU6c2VzYW1l""#;
const IDENTITY_TOKEN: &str = r#""identitytoken": "R""#;
const PULLED: &[&str] = &["is sha256:"];

#[test]
fn a_prune_that_waits_for_a_pull_keeps_what_the_daemon_has_come_to_need() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    lab.sh("umoci tag --image layout:base spare");
    lab.ok("image pull oci:layout:base oci:layout:spare");
    lab.configure("process.a.command = 'sleep 1000'");
    let _daemon = lab.daemon();
    lab.ok("stop a");

    let lock_of_a_pull = std::fs::File::open(lab.path("state/images")).unwrap();
    lock_of_a_pull.lock_shared().unwrap();
    let mut prune = lab.spawn(lab.command("image prune").stdout(Stdio::null()));
    let pid = format!(" {} ", prune.pid());
    let is_waiting = |locks: &String| locks.lines().any(|line| line.contains("->") && line.contains(&pid));
    await_until(|| std::fs::read_to_string("/proc/locks").unwrap(), is_waiting);
    lab.configure("process.a = { image = 'oci:layout:base', pull = 'Never', command = 'sleep 1000', stop.grace = 0 }");
    lab.ok("reload");
    lab.ok("stop a");
    drop(lock_of_a_pull);
    assert_eq!(prune.wait(), 0);
    assert_eq!(names(&lab), ["base"]);
}

#[test]
fn a_redirect_takes_no_login_to_another_origin() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let other = Mock::with(&lab, |request| match path_of(request).strip_prefix("/signed?sig=SECRET&path=") {
        Some(path) => Reply::Redirect(path.to_owned()),
        None => Reply::Serve,
    });
    let signed = format!("http://{}/signed?sig=SECRET&path=", other.address);
    let mock = Mock::with(&lab, move |request| match path_of(request) {
        _ if request.starts_with("POST") => Reply::Redirect(format!("{signed}/token")),
        "/v2/app/manifests/latest" => Reply::Redirect("/v2/moved/manifests/latest".to_owned()),
        path if path.contains("/blobs/") => Reply::Redirect(format!("{signed}{path}")),
        _ => Reply::Usual,
    });
    assert_has(&mock.pull(&lab, PASSWORD), PULLED);
    let requests = other.take_requests();
    assert_has(&requests, &["GET /signed", "GET /v2/app/blobs/"]);
    assert!(!requests.contains("authorization") && !requests.contains("referer"), "{requests}");
    assert_has(&mock.pull(&lab, IDENTITY_TOKEN), PULLED);
    assert_has(&mock.take_requests(), &["POST /token", "GET /token"]);
    assert_eq!(other.take_requests(), "");

    let endless = Mock::with(&lab, |_| Reply::Redirect("/again".to_owned()));
    assert_has(&endless.pull(&lab, PASSWORD), &["redirects more than 10 times"]);
}

#[test]
fn a_proxy_gets_its_login_after_a_redirect() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let proxy = Mock::with(&lab, |request| match path_of(request) {
        _ if request.starts_with("CONNECT") => Reply::Status(503),
        _ if !request.contains("proxy-authorization: Basic bWU6c2VzYW1l") => Reply::Status(407),
        url if url.starts_with("http://registry.test/v2/app/") => Reply::Redirect(url.replace("registry.", "cdn.")),
        _ => Reply::Serve,
    });
    let url = format!("http://me:sesame@{}", proxy.address);
    let mut pull = lab.command("image pull --insecure-registry registry.test registry.test/app");
    let ran = run(pull.env("HTTPS_PROXY", &url).env("HTTP_PROXY", &url).env("NO_PROXY", "localhost"));
    assert_eq!(ran.code, 0, "{ran:#?}");
    assert_has(&proxy.take_requests(), &["GET http://cdn.test/v2/app/blobs/"]);
}

#[test]
fn the_challenge_may_come_only_from_the_root_or_only_from_the_image() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let basic = Mock::with(&lab, |request| match path_of(request) {
        "/v2/" => Reply::BasicChallenge,
        _ if request.contains("Basic bWU6c2VzYW1l") => Reply::Serve,
        _ => Reply::Status(403),
    });
    let bearer = Mock::with(&lab, |request| {
        let is_hidden = request.contains(" /v2/app/") && !request.contains("Bearer t0k");
        if is_hidden { Reply::Status(404) } else { Reply::Usual }
    });
    let public = Mock::with(&lab, |request| if request.contains(" /v2/app/") { Reply::Serve } else { Reply::Usual });
    let late = Mock::with(&lab, |request| if path_of(request) == "/v2/" { Reply::Status(200) } else { Reply::Usual });
    for mock in [&basic, &bearer, &public, &late] {
        assert_has(&mock.pull(&lab, PASSWORD), PULLED);
        assert_has(&mock.take_requests(), &["Basic bWU6c2VzYW1l"]);
    }

    *public.token_status.lock().unwrap() = 503;
    assert_has(&public.pull(&lab, PASSWORD), PULLED);
    *bearer.token_status.lock().unwrap() = 503;
    assert_has(&bearer.pull(&lab, PASSWORD), &["token server answers 503"]);
}

#[test]
fn an_identity_token_falls_back_to_basic() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let refusing = |status| {
        Mock::with(&lab, move |request| if request.starts_with("POST") { Reply::Status(status) } else { Reply::Usual })
    };
    let basic =
        Mock::with(&lab, |request| if request.contains("Basic ") { Reply::Serve } else { Reply::BasicChallenge });
    // The second is `<token>:R`, and the `auth` without a password is `me:`.
    let (password, token) = ("Basic bWU6c2VzYW1l", "Basic PHRva2VuPjpS");
    for mock in [refusing(400), refusing(401), refusing(404), refusing(405), basic] {
        for (more, sent) in [(PASSWORD, password), (r#""auth": "bWU6""#, token), (r#""email": """#, token)] {
            assert_has(&mock.pull(&lab, &format!("{IDENTITY_TOKEN}, {more}")), PULLED);
            assert_has(&mock.take_requests(), &[sent]);
        }
    }
    assert_has(&refusing(403).pull(&lab, IDENTITY_TOKEN), &["token server answers 403"]);
}

#[test]
fn a_get_follows_a_head_that_is_dropped() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let mock = Mock::with(&lab, |request| if request.starts_with("HEAD") { Reply::HangUp } else { Reply::Usual });
    for _ in 0..2 {
        assert_has(&mock.pull(&lab, PASSWORD), PULLED);
        assert_has(&mock.take_requests(), &["GET /v2/app/manifests/latest"]);
    }
}

#[test]
fn a_registrys_certificate_is_trusted_by_certs_d_or_as_insecure() {
    if !have_containers() || !have(&["nginx", "openssl"]) {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let registry = Registry::start(&lab);
    registry.push(&lab, "base", "app", "");
    lab.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; name=subjectAltName=DNS:registry.test
        $new -subj /CN=own -addext $name -keyout own.key -out own.crt; $new -subj /CN=ca -keyout ca.key -out ca.crt
        signed=\"$new -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE\"
        $signed -subj /CN=signed -addext $name -keyout signed.key -out signed.crt
        $signed -subj /CN=client -keyout client.key -out client.cert");
    let [own, signed, mutual] = [free_port(), free_port(), free_port()];
    let server = |port: u16, name: &str, more: &str| {
        format!(
            "server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {name}.crt; ssl_certificate_key {name}.key; {more}
            location / {{ proxy_pass http://{}; }} }}",
            registry.address
        )
    };
    let asking = "ssl_client_certificate ca.crt; ssl_verify_client on;";
    let servers = [server(own, "own", ""), server(signed, "signed", ""), server(mutual, "signed", asking)].concat();
    let settings = "daemon off; master_process off; pid nginx.pid; events {}";
    lab.write("nginx.conf", format!("{settings} http {{ access_log off; proxy_buffering off; {servers} }}"));
    let _nginx =
        lab.spawn(lab.program("nginx", &["-p", ".", "-e", "stderr", "-c", "nginx.conf"]).stdout(Stdio::null()));
    await_until(|| http(&format!("127.0.0.1:{mutual}"), "GET / HTTP/1.0\r\n\r\n"), Option::is_some);

    let pull = |host: &str, files: &str, flags: &str| {
        let script = format!(
            "mount -t tmpfs none /etc; echo 127.0.0.1 registry.test other.test >/etc/hosts; echo hosts: files >/etc/nsswitch.conf
            mkdir -p /etc/docker/certs.d/{host}; for file in {files}; do cp $file /etc/docker/certs.d/{host}; done
            NO_PROXY=.test exec $DACAPO image pull {host}/app {flags}"
        );
        let ran = run(&mut lab.program("unshare", &["--mount", "sh", "-ec", &script]));
        ran.out + &ran.err
    };
    let at = |port: u16| format!("registry.test:{port}");
    for (port, right, wrong) in [(own, "own.crt", "ca.crt"), (signed, "ca.crt", "own.crt")] {
        assert_has(&pull(&at(port), wrong, ""), &["invalid peer certificate", "/etc/docker/certs.d"]);
        assert_has(&pull(&at(port), right, ""), &["is sha256:"]);
        assert_has(&pull(&format!("other.test:{port}"), right, ""), &["not valid for name"]);
        assert_has(&pull(&at(port), "", &format!("--insecure-registry {}", at(port))), &["is sha256:"]);
    }
    assert_has(&pull(&at(own), "", "--insecure-registry 127.0.0.0/24"), &["is sha256:"]);
    assert_has(&pull(&at(own), "", "--insecure-registry 127.0.1.0/24"), &["invalid peer certificate"]);
    assert_has(&pull(&at(mutual), "ca.crt", ""), &["400"]);
    assert_has(&pull(&at(mutual), "ca.crt client.cert", ""), &["cannot read", "client.key"]);
    assert_has(&pull(&at(mutual), "ca.crt client.cert client.key", ""), &["is sha256:"]);
    let closed = lab.fails(&format!("image pull 127.0.0.1:{}/app", free_port()), 1);
    assert_has(closed.split_once("plain HTTP").unwrap().0, &["https://", "refused"]);
}

#[test]
fn the_variant_is_matched_and_an_image_for_another_processor_gets_a_warning() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    lab.sh("umoci config --image layout:base --tag alien --architecture s390x");
    let (base, alien) = (lab.dacapo("image pull oci:layout:base"), lab.dacapo("image pull oci:layout:alien"));
    assert_eq!((base.err.as_str(), alien.code), ("", 0));
    assert_has(&alien.err, &["warning: ", "is for linux/s390x"]);

    let mut index: serde_json::Value = serde_json::from_str(&lab.read("layout/index.json")).unwrap();
    let entries = index["manifests"].as_array_mut().unwrap();
    entries.sort_by_key(|entry| entry["annotations"].to_string());
    let (ours, variants) = if cfg!(target_arch = "x86_64") { ("amd64", ["v4", "v1"]) } else { ("arm64", ["v9", "v8"]) };
    for (entry, variant) in entries.iter_mut().zip(variants) {
        entry["platform"] = serde_json::json!({ "os": "linux", "architecture": ours, "variant": variant });
        entry["annotations"] = serde_json::json!({ "org.opencontainers.image.ref.name": "base" });
    }
    lab.write("layout/index.json", index.to_string());
    assert_eq!(lab.ok("image pull oci:layout:base"), base.out);
}

#[test]
fn unusual_layers_are_unpacked_as_umoci_does() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    lab.sh("mkdir -p t/old/inner; printf odd >odd; echo x >t/old/inner/gone; echo x >t/marked; mknod t/zero c 0 0
        for form in 0.0 0.1 1.0; do
            truncate -s 1M t/$form; echo middle >>t/$form; truncate -s 3M t/$form
            tar --format=pax --sparse --sparse-version=$form -cf $form.tar t/$form; grep -q GNU.sparse $form.tar
            umoci raw add-layer --image layout:base $form.tar
        done");
    rustix::fs::setxattr(lab.path("t/marked"), "user.lines", b"a\n\nb", rustix::fs::XattrFlags::empty()).unwrap();
    lab.sh(
        "touch -d @1000 t/old t/old/inner; tar --format=pax --xattrs -cf more.tar t/old t/marked t/zero
        umoci raw add-layer --image layout:base more.tar
        umoci insert --image layout:base --whiteout /t/old/inner/gone; umoci insert --image layout:base odd /t/old/odd",
    );
    let seen = output_in(&lab, "oci:layout:base", "cd /t; echo * old/*; cat old/odd; stat -c \" %Y\" old old/inner");
    assert_eq!(seen, "0.0 0.1 1.0 marked old old/inner old/odd\nodd 1000\n 1000\n");
    lab.sh("for form in 0.0 0.1 1.0; do cmp t/$form state/images/layers/*/t/$form; done");
    let (marked, mut value) = (lab.sh("printf %s state/images/layers/*/t/marked"), [0; 16]);
    let length = rustix::fs::getxattr(lab.path(&marked), "user.lines", &mut value).unwrap();
    assert_eq!(&value[..length], b"a\n\nb");

    lab.sh("tar -cf - odd | head -c 514 >cut.tar; umoci raw add-layer --image layout:base cut.tar");
    assert_has(&lab.fails("image pull oci:layout:base", 1), &["middle of a file"]);
}
