//! Parts on their own: with a core and a keeper of the test's, and no controller.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::LocalSet;

use super::checks::Checks;
use super::images::ImagePulls;
use super::keeper::KeeperLink;
use super::launch::{Context, Helpers, Launcher, LeaseGrant};
use super::leases::Leases;
use super::sender::{EventSender, Message};
use crate::config::{Input, Origin, Source};
use crate::keeper::handover::Handover;
use crate::keeper::protocol::{Descriptor, Request, Stream};
use crate::logs::Logs;
use crate::policy::*;
use crate::spec::Name;
use crate::sys::channel::Channel;
use crate::sys::runtime_paths::RuntimePaths;

struct Rig {
    core: Core,
    /// This is the first start that the core has asked for, if it has.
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
        let paths = RuntimePaths { scratch: Some(dir.path().join("scratch")), ..RuntimePaths::default() };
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
        let mut launcher = Launcher::new(rig.context.clone(), Stream::Null, false);
        let prepared = launcher.prepare(rig.start.take().unwrap()).unwrap();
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
        let mut checks = Checks::new(rig.helpers(), rig.events.clone());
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
        ImagePulls::new(rig.helpers(), rig.events.clone()).get("a".into(), &rig.core);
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
