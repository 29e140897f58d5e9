//! Parts on their own: with a core and a keeper of the test's, and no controller.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::LocalSet;

use super::api::{self, ControlServer, HttpServer};
use super::calls::{Call, Caller, Query, reply};
use super::checks::{Checks, EventHooks};
use super::images::ImagePulls;
use super::journal::WriteResult;
use super::keeper::KeeperLink;
use super::launch::{Context, Helpers, Launcher, LeaseGrant, Session};
use super::leases::Leases;
use super::lifecycle::Lifecycle;
use super::sender::{EventSender, Message};
use super::storage::Storage;
use super::thread::off_thread;
use crate::config::{Input, Origin, Source};
use crate::control::{self, client::Client};
use crate::keeper::handover::Handover;
use crate::keeper::protocol::{Descriptor, Held, Progress, Report, Request, RunEnd, RunState, Stream};
use crate::logs::Logs;
use crate::policy::*;
use crate::spec::{HookKind, Name};
use crate::store::{self, Batch};
use crate::sys::channel::Channel;
use crate::sys::files::folder::OwnFolder;
use crate::sys::runtime_paths::RuntimePaths;

struct Rig {
    core: Core,
    /// The first start that the core has asked for, if there is one.
    start: Option<Start>,
    context: Rc<Context>,
    events: EventSender,
    messages: UnboundedReceiver<Message>,
    client: super::keeper::KeeperClient,
    link: KeeperLink,
    keeper: Channel,
    dir: tempfile::TempDir,
}

impl Rig {
    fn new(toml: &str) -> Self {
        let source = Source { path: "/test.toml".into(), text: toml.to_owned() };
        let origin = Origin::Files { path: source.path.clone(), sources: vec![source], is_pid_one: false };
        let spec = Input::new(origin).replay().spec.unwrap();
        let (core, effects) = Core::resume(Now::default(), Resume::fresh(Arc::new(spec), Mode::Daemon));
        let start =
            effects.into_iter().find_map(|it| if let Effect::Act(Action::Start(it)) = it { Some(it) } else { None });

        let (dir, (ours, keeper)) = (tempfile::tempdir().unwrap(), Channel::pair().unwrap());
        let ((link, client), (events, messages)) = (KeeperLink::new(ours).unwrap(), EventSender::new());
        let info = Handover::parse(Handover::SPECIMEN.as_bytes()).unwrap().info;
        let mut paths = RuntimePaths { scratch: Some(dir.path().join("scratch")), ..RuntimePaths::default() };
        paths.containers.disk = Some(dir.path().join("disk"));
        paths.containers.memory = Some(dir.path().join("memory"));
        let context = Rc::new(Context::new(&info, &paths, Some(dir.path()), client.clone(), events.clone()));
        Self { core, start, context, events, messages, client, link, keeper, dir }
    }

    fn helpers(&self) -> Helpers {
        Helpers::new(self.context.clone())
    }

    fn requests(&mut self) -> Vec<Request> {
        self.link.flush();
        while self.keeper.fill().is_ok() {}
        std::iter::from_fn(|| Some(self.keeper.take().unwrap()?.0)).collect()
    }

    async fn next_event(&mut self) -> Event {
        loop {
            if let Message::Event(event) = self.messages.recv().await.unwrap() {
                return event;
            }
        }
    }
}

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, async { tokio::time::timeout(Duration::from_secs(60), test).await.unwrap() });
}

#[test]
fn the_launcher_sends_a_spawn_with_its_descriptors_and_a_pod_directory_that_ends_with_the_launch() {
    run(async {
        let mut rig = Rig::new("pod.p.main = 'a'\nprocess.a = { command = 'x', umask = '027', notify = true }");
        let mut launcher = Launcher::new(rig.context.clone(), Stream::Null, Session::New);
        let prepared = launcher.prepare(rig.start.take().unwrap(), None, &rig.core).unwrap();
        let mut logs = Logs::new(Some(rig.dir.path()));
        assert!(
            launcher.launch(prepared, &rig.core, LeaseGrant::default(), &mut logs).unwrap().notify_socket.is_some()
        );

        let Some(Request::Spawn(spawn, descriptors)) = rig.requests().pop() else { panic!("nothing was spawned") };
        assert_eq!(spawn.program.umask, Some(0o027));
        assert_eq!((descriptors.len(), descriptors.last()), (5, Some(&Descriptor::NotifySocket)));
        let pod_dir =
            spawn.program.env.iter().find_map(|it| it.to_str().unwrap().strip_prefix("DACAPO_POD_DIR=")).unwrap();
        assert!(std::fs::exists(pod_dir).unwrap());
        launcher.end_launch("p");
        assert!(!std::fs::exists(pod_dir).unwrap());
    });
}

#[test]
fn checks_begin_once_for_a_run_and_report_to_the_core() {
    run(async {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let mut rig = Rig::new(&format!("process.a = {{ command = 'x', probe.readiness.tcp = '{address}' }}"));
        let (name, update) = (Name::from("a"), RunUpdate::Executed(MainPid { pid: 2, born: 0 }));
        rig.core.handle(Now::default(), Event::Run { name: name.clone(), run: 1, started: Time::default(), update });
        let network = super::network::Network::new(rig.helpers(), rig.client.clone(), None, rig.core.spec().clone());
        let mut checks = Checks::new(rig.helpers(), network, rig.events.clone());
        let begun = [(); 2].map(|()| checks.sync(&name, &rig.core, Time::default()).len());
        assert_eq!(begun, [1, 0]);
        let event = rig.next_event().await;
        rig.core.handle(Now::default(), event);
        assert!(rig.core.process("a").unwrap().is_ready());
    });
}

#[test]
fn an_image_that_may_not_be_pulled_is_refused_without_asking_the_keeper() {
    run(async {
        let mut rig = Rig::new("process.a = { image = 'oci:/absent', pull = 'Never' }");
        let mut images = ImagePulls::new(rig.helpers(), rig.events.clone());
        images.get("a".into(), &rig.core);
        images.report_next().await.unwrap();
        assert!(matches!(rig.next_event().await, Event::Pulled { result: Err(PullError::Forbidden(_)), .. }));
        assert!(rig.requests().is_empty());
    });
}

#[test]
fn a_lease_that_cannot_be_asked_for_grants_nothing() {
    run(async {
        let rig = Rig::new("kubernetes = {}\nprocess.a = { command = 'x', singleton.lease = 'a' }");
        let mut leases = Leases::new(rig.client.clone(), Default::default(), rig.helpers(), rig.events.clone());
        leases.sync("a".into(), None, &rig.core);
        let event = leases.next().await.unwrap();
        let events = leases.handle(event, &rig.core);
        assert!(matches!(events[..], [Event::Lease { status: LeaseStatus::Unreachable(_), .. }]));
        assert_eq!(leases.grant(&"a".into()).fence, Duration::ZERO);
    });
}

#[test]
fn a_containers_folder_on_disk_is_made_by_a_job_and_removed_if_the_run_is_abandoned() {
    run(async {
        let mut rig = Rig::new("process.a = { rootfs = '/', command = 'x' }");
        let mut launcher = Launcher::new(rig.context.clone(), Stream::Null, Session::New);
        assert!(launcher.prepare(rig.start.take().unwrap(), None, &rig.core).is_none());
        assert!(!rig.dir.path().join("disk").exists());
        launcher.next_prepared().await.unwrap();
        assert!(rig.dir.path().join("disk/a/layers").exists());
        launcher.abandon(&"a".into(), rig.core.process("a"));
        while rig.dir.path().join("disk/a").exists() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
}

#[test]
fn an_event_hook_goes_through_the_keeper_and_its_failure_is_a_warning() {
    run(async {
        let mut rig = Rig::new("process.a = { command = 'x', hooks.on_crash = 'tell someone' }");
        let (now, update) = (
            Time::default(),
            RunUpdate::Ended { end: Termination::Code(1), at: Time::default(), used: Default::default() },
        );
        let mut hooks = EventHooks::new(rig.helpers(), rig.events.clone());
        for effect in rig.core.handle(Now::default(), Event::Run { name: "a".into(), run: 1, started: now, update }) {
            if let Effect::Act(Action::RunHook(hook, change)) = effect {
                hooks.push(hook, *change, now);
            }
        }
        hooks.start_due(&rig.core, now);
        let spawn = loop {
            tokio::task::yield_now().await;
            if let Some(Request::Spawn(spawn, _)) = rig.requests().pop() {
                break spawn;
            }
        };
        assert_eq!(spawn.program.argv, [c"tell", c"someone"].map(ToOwned::to_owned));
        assert!(!hooks.is_idle());

        let progress = Progress::Ended { at: Duration::ZERO, end: RunEnd::Code(3) };
        rig.keeper.send(&Report::Run(spawn.id, RunState::new(Duration::ZERO, progress)), Vec::new());
        rig.keeper.flush().unwrap();
        let (name, hook) = loop {
            tokio::select! {
                finished = hooks.next_finished() => break finished.unwrap(),
                reports = rig.link.next() => assert!(reports.unwrap().is_empty()),
            }
        };
        assert_eq!((&*name, hook), ("a", HookKind::OnCrash));
        let Some(Message::Warning(_, warning)) = rig.messages.recv().await else { panic!("there was no warning") };
        assert_eq!(warning, "on_crash failed: exit code 3");
        hooks.finished(name, hook, now);
        assert!(hooks.is_idle());
    });
}

#[test]
fn the_control_server_answers_a_client_from_what_the_loop_replies() {
    run(async {
        let (rig, (caller, mut calls)) = (Rig::new("process.a.image = 'oci:/wanted'"), Caller::new());
        let (keeper, events) = (rig.client.clone(), rig.events.clone());
        let lifecycle = Lifecycle::new(caller.clone(), keeper.clone(), events.clone(), rig.helpers(), "/absent".into());
        let socket = control::server::listen(&OwnFolder::open(rig.dir.path()).unwrap()).unwrap();
        let mut server = ControlServer::default();
        let reloads = api::ProcessReloads::new(caller.clone(), keeper.clone(), events.clone(), rig.helpers());
        let execs = api::Execs::new(caller.clone(), keeper.clone(), rig.helpers());
        server
            .serve(socket, api::Session::new(caller, keeper, events, lifecycle, server.steps(), execs, reloads))
            .unwrap();

        let client = Client { state_dir: rig.dir.path().to_owned(), deadline: None };
        let ask = off_thread(move || client.query::<String>(&control::Request::Images).unwrap());
        let (images, ()) = tokio::join!(ask, async {
            let Some(Call::Query(Query::ImagesToKeep(to))) = calls.recv().await else {
                panic!("the loop was not asked")
            };
            reply(to, ["oci:/wanted".to_owned()].into());
            let Some(Call::Query(Query::StoreTrouble(to))) = calls.recv().await else {
                panic!("the store was skipped")
            };
            reply(to, None);
        });
        assert_eq!(images, ["oci:/wanted"]);
        server.all_answered().await;
    });
}

#[test]
fn the_http_server_gives_its_socket_to_the_keeper_and_names_what_is_not_ready() {
    run(async {
        let (mut rig, (caller, mut calls)) = (Rig::new("process.a.command = 'x'"), Caller::new());
        let mut server = HttpServer::new(caller, rig.client.clone());
        server.serve(Some(super::http_socket::bind_http("127.0.0.1:0").unwrap())).unwrap();
        assert!(matches!(rig.requests()[..], [Request::Hold(Held::Http)]));

        let mut stream = tokio::net::TcpStream::connect(server.address().unwrap()).await.unwrap();
        stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").await.unwrap();
        let Some(Call::Query(Query::Unready(to))) = calls.recv().await else { panic!("readiness was not asked for") };
        reply(to, Some("laggard".into()));
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("laggard"), "{answer}");

        server.serve(None).unwrap();
        assert_eq!(server.address(), None);
    });
}

#[test]
fn storage_reports_a_commit_that_fails_and_the_retry_that_stores_it() {
    run(async {
        assert!(Storage::start(None).unwrap().commit(Batch::default()));

        let dir = tempfile::tempdir().unwrap();
        let obstacle = dir.path().join("state.db");
        std::fs::create_dir(&obstacle).unwrap();
        let mut storage = Storage::start(Some(dir.path())).unwrap();
        assert!(!storage.commit(Batch::default()));
        assert_eq!(storage.next_written().await, Some(WriteResult::CommitFailed));
        assert!(storage.trouble().unwrap().contains("state.db"));

        std::fs::remove_dir(obstacle).unwrap();
        while storage.next_written().await != Some(WriteResult::Retried) {}
        assert_eq!(storage.trouble(), None);
        storage.close();
        assert!(store::load(dir.path(), store::Verify::PagesRead).unwrap().keeper.is_some());
    });
}
