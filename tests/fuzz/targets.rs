//! What must hold of each parser, for any input. The targets in `.fuzz` call these functions too.

use std::time::Duration;

use dacapo::config::{Input, Origin, ReportStyle, Source, env_file, supervisord, systemd};
use dacapo::control::Request;
use dacapo::keeper::protocol;
use dacapo::logs::line::{CriLine, Cut, Splitter, cri_tag};
use dacapo::policy::{Core, Mode, Now, Resume};
use dacapo::spec::{Overlap, Schedule, Signal, Slots, Spec, duration};
use dacapo::sys::channel::Frames;

fn assert_is_text(report: &str) {
    assert!(!report.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{report:?}");
}

/// Any text is a spec, or a report that can be shown.
fn load(path: &str, text: &str) {
    let source = Source { path: path.into(), text: text.to_owned() };
    let loaded = Input::new(Origin::Files { path: path.into(), sources: vec![source], is_pid_one: false }).replay();
    let report = loaded.report.render(ReportStyle::Plain);
    assert_is_text(&report);
    match loaded.spec {
        Some(spec) => assert!(serde_json::to_vec(&spec).is_ok()),
        None => assert!(report.contains("error")),
    }
}

pub fn config(bytes: &[u8]) {
    load("/fuzz.toml", &String::from_utf8_lossy(bytes));
}

pub fn manifests(bytes: &[u8]) {
    load("/fuzz.yaml", &String::from_utf8_lossy(bytes));
}

/// What is imported is TOML.
pub fn supervisord(bytes: &[u8]) {
    // An include would make the result depend on this machine's files.
    if String::from_utf8_lossy(bytes).contains("[include]") {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (imported, report) = supervisord::import(file.path());
    assert_is_text(&report.render(ReportStyle::Plain));
    match imported {
        Some(text) => load("/imported.toml", &text),
        None => assert!(report.has_errors()),
    }
}

/// What is imported loads. The same text is a service, its timer and its socket, each of which reads its own section.
pub fn units(bytes: &[u8]) {
    // A pattern in `EnvironmentFile=` could walk through all of this machine's files.
    let searches = |line: &str| line.contains("EnvironmentFile") && line.contains(['*', '?', '[']);
    if String::from_utf8_lossy(bytes).lines().any(searches) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for name in ["a@.service", "a@.timer", "a@.socket"] {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let (imported, report) = systemd::import(&["a@x-y.service", "a@z.service"].map(|name| folder.path().join(name)));
    assert_is_text(&report.render(ReportStyle::Plain));
    let Some(text) = imported else { return assert!(report.has_errors()) };
    let source = Source { path: "/imported.toml".into(), text };
    let loaded =
        Input::new(Origin::Files { path: source.path.clone(), sources: vec![source], is_pid_one: false }).replay();
    assert!(loaded.spec.is_some(), "{}", loaded.report.render(ReportStyle::Plain));
}

/// What an env file gives can be put in an environment.
pub fn env_files(bytes: &[u8]) {
    for (name, value) in env_file::parse(&String::from_utf8_lossy(bytes)).unwrap_or_default() {
        assert!(!name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
    }
}

/// A schedule that parses has a next slot, which is the latest one once it has come.
pub fn cron(bytes: &[u8]) {
    let Ok(cron) = Slots::parse(&String::from_utf8_lossy(bytes)) else { return };
    let zone = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let schedule = Schedule { cron, zone, overlap: Overlap::Forbid, deadline: None };
    let now: jiff::Timestamp = "2026-03-29T00:59Z".parse().unwrap();
    let next = schedule.after(now).unwrap();
    assert!(next > now);
    assert_eq!(schedule.latest(next + Duration::from_millis(500)), Some(next));
}

/// A duration that parses is in range, and what is shown of it parses too.
pub fn durations(bytes: &[u8]) {
    let text = &String::from_utf8_lossy(bytes);
    if let Ok(parsed) = duration::parse(text) {
        assert!(parsed <= duration::LONGEST);
        duration::parse(&duration::show(parsed)).unwrap();
    }
    let _ = Signal::parse(text);
    let _ = dacapo::policy::simulate::parse_exits(text);
}

/// A layer is unpacked or refused, and makes nothing beside its own folder. This needs root.
#[cfg(feature = "containers")]
pub fn layers(bytes: &[u8]) {
    assert!(rustix::process::geteuid().is_root());
    let _ = unpack(bytes);
}

/// Unpacks in a thread whose root is a small file system of its own, so that no fault can reach this machine's files.
#[cfg(feature = "containers")]
pub fn unpack(bytes: &[u8]) -> std::io::Result<()> {
    let jail = tempfile::tempdir().unwrap();
    let work = || {
        dacapo::sys::files::mount::go_private().unwrap();
        rustix::mount::mount("tmpfs", jail.path(), "tmpfs", rustix::mount::MountFlags::NODEV, c"size=8m").unwrap();
        std::os::unix::fs::chroot(jail.path()).unwrap();
        std::env::set_current_dir("/").unwrap();
        std::fs::create_dir("/layer").unwrap();
        // The overlay names its folder by a descriptor, and a real `/proc` would be a way out.
        std::fs::create_dir_all("/proc/thread-self/fd").unwrap();
        for fd in 0..128 {
            std::os::unix::fs::symlink("/layer", format!("/proc/thread-self/fd/{fd}")).unwrap();
        }
        let mut tar = dacapo::layer::decompress(bytes)?;
        let unpacked = dacapo::layer::apply("/".as_ref(), &[], "/layer".as_ref(), &mut tar);
        assert_eq!(std::fs::read_dir("/").unwrap().count(), 2);
        unpacked
    };
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap()
}

/// A request that parses can be written again, and its patterns can be matched.
pub fn control_messages(bytes: &[u8]) {
    let Ok(request) = serde_json::from_slice::<Request>(bytes) else { return };
    serde_json::from_slice::<Request>(&serde_json::to_vec(&request).unwrap()).unwrap();
    if let Request::Status { targets } = request {
        let spec = Spec { processes: [("web:0".into(), Default::default())].into(), ..Spec::default() };
        let (core, _) = Core::resume(Now::default(), Resume::fresh(spec.into(), Mode::Daemon));
        let _ = targets.resolve(&core);
    }
}

/// Any bytes, in any chunks, are messages or an error.
pub fn keeper_messages(bytes: &[u8]) {
    let (mut requests, mut reports) = (Frames::default(), Frames::default());
    for chunk in bytes.chunks(1 + bytes.len() % 37) {
        requests.extend(chunk);
        reports.extend(chunk);
        while let Ok(Some(_)) = requests.take::<protocol::Request>() {}
        while let Ok(Some(_)) = reports.take::<protocol::Report>() {}
    }
    let _ = dacapo::keeper::handover::Handover::parse(bytes);
}

/// Any output comes back whole from the CRI format.
pub fn log_lines(bytes: &[u8]) {
    let _ = CriLine::parse(bytes);
    let output = bytes.repeat(1 + usize::from(bytes.first().copied().unwrap_or_default()));
    let (mut splitter, mut read_back) = (Splitter::default(), Vec::new());
    let mut emit = |text: &[u8], cut| {
        let written = [b"TIME stdout ", cri_tag(cut), text, b"\n"].concat();
        read_back.extend_from_slice(CriLine::parse(&written).unwrap().text);
        read_back.extend((cut == Cut::Newline).then_some(b'\n'));
    };
    output.chunks(1 + bytes.len() * 7).for_each(|chunk| splitter.feed(chunk, &mut emit));
    splitter.flush(Cut::EndOfOutput, &mut emit);
    assert_eq!(read_back, output);
}
