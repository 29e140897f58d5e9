//! A short run of each fuzz target, on mutated samples. `SEED=N` replays a run, and `ROUNDS=N` makes it N times as long.

mod targets;

use dacapo::keeper::handover::Handover;
use fastrand::Rng;

/// These mean something to one parser or another, or to a terminal.
const PIECES: &str = "\n|\n---\n| |\t|\r|\0|\u{9b}|\u{1b}|\u{202e}|é|\"|'|\\|[|]|{|}|,|.|:|=|#|-|/|*|&a |*a|<<: |$(|)|%(|%|\
    {replica}|{replica+4294967295}|0|-1|7|99|4294967295|18446744073709551616|1e308|nan|L|W";

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().unwrap())
}

fn mutate(bytes: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let start = rng.usize(..=bytes.len());
    let end = bytes.len().min(start + rng.usize(..8));
    let from = rng.usize(..=other.len());
    let piece = rng.choice(PIECES.split('|').collect::<Vec<_>>()).unwrap().bytes();
    match rng.u8(..6) {
        0 => drop(bytes.drain(start..end)),
        1 => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte = rng.u8(..)),
        2 => drop(bytes.splice(start..start, other[from..].iter().copied().take(rng.usize(..60)))),
        3 => drop(bytes.splice(start..start, piece)),
        // Replacing a whole word keeps the syntax, and so reaches the code behind the parser.
        _ => {
            let length = bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
            let before = bytes[..start].iter().rev().take_while(|byte| byte.is_ascii_alphanumeric()).count();
            bytes.splice(start - before..start + length, piece);
        }
    }
}

fn fuzz(rounds: u64, samples: &[impl AsRef<[u8]>], target: fn(&[u8])) {
    let seed = setting("SEED").unwrap_or(1);
    let mut rng = Rng::with_seed(seed);
    for _ in 0..rounds * setting("ROUNDS").unwrap_or(1) {
        let mut bytes = rng.choice(samples).unwrap().as_ref().to_vec();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut bytes, rng.choice(samples).unwrap().as_ref(), &mut rng);
        }
        let outcome = std::panic::catch_unwind(|| target(&bytes));
        assert!(outcome.is_ok(), "SEED={seed} made b\"{}\"", bytes.escape_ascii());
    }
}

#[test]
fn config() {
    let pod = r#"
        defaults = { command = "sleep '1' $A", env.A = "{replica+1}", backoff = { max = "1m", factor = 2.0 } }
        pod.p = { init = ["a", "s"], sidecars = ["s"], main = ["b"], replicas = 2, schedule.cron = "*/5 * * * 1/2" }
        process.a = { rules = [{ codes = [1], action = "fail" }], rlimits.nofile = 64, resources.memory = "1MiB" }
        process.s = { image = "redis:7", mounts = ["./a:/b:ro"], probe.liveness = { http = "http://a:1/", period = 1 } }
        process.b = { hooks.pre_stop = "true", umask = "022", stop.signal = "INT", probe.readiness.tcp = 80 }
        process.c = { after = { p = "started" }, log.path = "c.log" }
    "#;
    fuzz(400, &[pod, include_str!("../../config/examples/three-loops.toml")], targets::config);
}

#[test]
fn manifests() {
    let job = r#"
{kind: Secret, metadata: {name: s}, data: {A: c2VzYW1l}, stringData: {B: "b"}}
---
kind: Job
metadata: &m {name: j}
spec:
  completions: 2
  template:
    metadata: {<<: *m, labels: {a: b}}
    spec:
      restartPolicy: Never
      volumes: [{name: v, secret: {secretName: s, defaultMode: 0400}}]
      containers:
      - name: c
        image: busybox
        args: ["$(A) $$ $(C)"]
        envFrom: [{secretRef: {name: s}}]
        env: [{name: C, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}]
        volumeMounts: [{name: v, mountPath: /v, subPathExpr: $(B)}]
        livenessProbe: {httpGet: {port: 80}, periodSeconds: 5}
"#;
    fuzz(400, &[job, job, include_str!("../fixtures/kubectl-get-all.yaml")], targets::manifests);
}

#[test]
fn supervisord() {
    let programs = "[supervisord]\nenvironment=A=\"b\"\n[DEFAULT]\numask=022\n[group:g]\nprograms=a\n[program:a]\n\
        command=echo '%(process_num)02d' %(ENV_A)s\n  %(here)s ; why\nnumprocs=2\nnumprocs_start=1\n\
        [program:b]\ncommand=true\npriority=5\nexitcodes=0,2\nstdout_logfile=/a\nstdout_logfile_maxbytes=1MB\n";
    fuzz(300, &[programs, include_str!("../fixtures/supervisord/conf.d/back.conf")], targets::supervisord);
}

#[test]
fn units() {
    let service = "[Unit]\nDescription=%I é\nAfter=a@z.service\nRequires=a@z.service\nConditionPathExists=!/%f\n\
        [Service]\nType=notify\nEnvironment=\"A=b c\" D=\\x41\nEnvironmentFile=-/nowhere\nUser=x\nUMask=027\n\
        ExecStartPre=+-/bin/a ; b \\\n \\;\nExecStart=@/bin/a b $A ${D}x $$ '%i'\nExecReload=kill -HUP $MAINPID\n\
        ExecStop=-a\nRestart=on-abnormal\nRestartSec=1.5s\nSuccessExitStatus=3 USR1\nLimitNOFILE=1K:infinity\n\
        RuntimeDirectory=a/b\nProtectSystem=full\nReadWritePaths=-/a\nCapabilityBoundingSet=~CAP_KILL\n\
        StandardOutput=append:/a\nStandardError=file:/b\nMemoryMax=1G\nWatchdogSec=3\n";
    let job = "[Service]\nType=oneshot\nExecStart=+a\nExecStart=-b\nExecStart=c\nTimeoutSec=1min 2s\n\
        [Timer]\nOnCalendar=Mon..Fri *-*-* 1,2:0/15 UTC\nOnUnitActiveSec=1h\nOnBootSec=3\n\
        [Socket]\nListenStream=/run/%i\nListenStream=[::]:80\nListenDatagram=0.0.0.0:53\nSocketUser=a\nBacklog=5\n";
    fuzz(500, &[service, job], targets::units);
}

#[test]
fn env_files() {
    fuzz(3000, &["# note\nexport A = b # why\nB=\"one\\n\ntwo\"\nC='x'\n"], targets::env_files);
}

#[test]
fn cron() {
    let samples = ["*/5 1-3,7 * jan-jun 1/2", "30 2 29 2 *", "0 0 L * *", "0 0 * 2 5#5", "0 0 15W * ?", "@every 1h30m"];
    fuzz(2000, &samples, targets::cron);
}

#[test]
fn durations() {
    fuzz(3000, &["1m30s", "250ms", "1.5", "3650d", "SIGRTMIN+3", "1@2s*3,0"], targets::durations);
}

#[test]
fn messages_and_logs() {
    let status = dacapo::control::Request::Status { targets: Default::default() };
    fuzz(1000, &[serde_json::to_vec(&status).unwrap()], targets::control_messages);
    fuzz(500, &[Handover::SPECIMEN.as_bytes(), b"\x02\0\0\0\x01\x01"], targets::keeper_messages);
    fuzz(300, &["2026-01-01T00:00:00Z stdout F one\ntwo\r\nthree"], targets::log_lines);
}

#[cfg(feature = "containers")]
#[test]
fn layers() {
    use std::io::Write;

    use tar::EntryType::{Directory, Fifo, Link, Regular, Symlink};

    if !rustix::process::geteuid().is_root() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs root");
        // The harness would swallow an `eprintln`.
        return writeln!(std::io::stderr(), "skipped layers: it needs root").unwrap();
    }

    /// Makes a layer with an entry for each line, since a mutated tar would mostly fail at a checksum.
    fn layer(listing: &[u8]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for line in listing.split(|byte| *byte == b'\n') {
            let (mut words, mut header) = (line.split(|byte| *byte == b' '), tar::Header::new_gnu());
            header.set_entry_type(tar::EntryType::new(words.next().and_then(|it| it.first().copied()).unwrap_or(0)));
            let old = header.as_old_mut();
            for (field, word) in [&mut old.name, &mut old.linkname].into_iter().zip(words) {
                field.iter_mut().zip(word).for_each(|(to, from)| *to = *from);
            }
            header.set_mode(0o755);
            header.set_size(line.len() as u64);
            header.set_cksum();
            tar.append(&header, line).unwrap();
        }
        tar.into_inner().unwrap()
    }
    let entries = [
        (Directory, "a"),
        (Regular, "a/f"),
        (Symlink, "up ../.."),
        (Regular, "up/g"),
        (Link, "h a/f"),
        (Fifo, "p"),
        (Regular, "a/.wh..wh..opq"),
        (Regular, ".wh.x"),
    ];
    let listing = entries.map(|(kind, names)| format!("{} {names}", char::from(kind.as_byte()))).join("\n");
    let whole = layer(listing.as_bytes());
    targets::unpack(&whole).unwrap();
    fuzz(60, &[listing], |listing| targets::layers(&layer(listing)));
    fuzz(20, &[whole], targets::layers);
}
