//! Held sockets, on real processes and containers.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use crate::lab::*;
use crate::registry::*;
use crate::upgrade::install;

const PYTHON: &str = "/usr/bin/python3";
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

/// Answers each client with its name, its run and the socket's name. It finishes what it has accepted before it ends.
const SERVER: &str = r#"
import os, select, signal, socket, sys
env = os.environ
if len(sys.argv) > 1:
    host, _, port = sys.argv[1].partition(':')
    own = socket.create_server((host, int(port))) if port else socket.create_server(host, family=socket.AF_UNIX)
    names = {own: 'own'}
else:
    assert env['LISTEN_PID'] == str(os.getpid())
    names = {socket.socket(fileno=3 + index): name for index, name in enumerate(env['LISTEN_FDNAMES'].split(':'))}
    assert len(names) == int(env['LISTEN_FDS'])
ends, wake = socket.socketpair()
wake.setblocking(False)
signal.set_wakeup_fd(wake.fileno())
signal.signal(signal.SIGTERM, lambda *_: None)
signal.signal(signal.SIGUSR1, lambda *_: None)
for listener in names:
    listener.setblocking(False)
while True:
    ready = select.select([ends, *names], [], [])[0][0]
    if ready is ends:
        sys.exit(ends.recv(1)[0] != signal.SIGTERM)
    answer = f"{env['DACAPO_NAME']} {env['DACAPO_RUN']} {names[ready]}".encode()
    try:
        if ready.type == socket.SOCK_DGRAM:
            ready.sendto(answer, ready.recvfrom(9)[1])
        else:
            with ready.accept()[0] as client:
                client.sendall(answer)
    except (BlockingIOError, ConnectionError):
        pass
"#;

fn config(text: &str) -> String {
    let quick = "ready_after = '200ms', backoff.max = '300ms', flap.crashes = 0";
    format!("defaults = {{ command = '{PYTHON} server.py', {quick} }}\n{text}")
}

fn lab_with(text: &str) -> Option<Lab> {
    let lab = have(&[PYTHON]).then(|| Lab::with(&config(text)))?;
    lab.write("server.py", SERVER);
    Some(lab)
}

fn free_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

fn ask(address: &str) -> Result<String, ErrorKind> {
    let mut answer = String::new();
    let asked = if address.starts_with('/') {
        UnixStream::connect(address)
            .and_then(|mut it| it.set_read_timeout(PATIENCE).and(it.read_to_string(&mut answer)))
    } else {
        TcpStream::connect(address).and_then(|mut it| it.set_read_timeout(PATIENCE).and(it.read_to_string(&mut answer)))
    };
    asked.map(|_| answer).map_err(|error| error.kind())
}

#[track_caller]
fn await_answer(address: &str, expected: &str) {
    _ = await_until(|| ask(address), |answer| answer.as_deref() == Ok(expected));
}

#[track_caller]
fn await_refusal(address: &str) {
    _ = await_until(
        || TcpStream::connect(address).map_err(|it| it.kind()),
        |it| matches!(it, Err(ErrorKind::ConnectionRefused)),
    );
}

fn path_in(lab: &Lab, name: &str) -> String {
    lab.path(name).display().to_string()
}

/// Does the steps while a client asks each address over and over. Every request must be answered.
fn under_load(addresses: &[&str], steps: impl FnOnce()) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let _end = SetOnDrop(is_over);
        for address in addresses {
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    assert_eq!(ask(address).map(|answer| answer.is_empty()), Ok(false), "{address}");
                    thread::sleep(Duration::from_millis(2));
                }
            });
        }
        steps();
    });
}

#[test]
fn no_client_is_refused_through_restarts_reloads_a_new_controller_or_an_upgrade() {
    let tcp = free_address();
    let web =
        |name, keys| format!("process.{name} = {{ sockets = ['{tcp}', 'run/web.sock'], backoff.first = 1, {keys} }}");
    let Some(lab) = lab_with(&web("web", "")) else { return };
    install(&lab, DACAPO);
    let mut daemon = lab.daemon_by(&mut lab.program("./bin", &["daemon", "--config", "dacapo.toml"]));
    let unix = path_in(&lab, "run/web.sock");
    await_answer(&unix, "web 1 web");
    under_load(&[&tcp, &unix], || {
        lab.ok("restart web");
        await_answer(&tcp, "web 2 web");
        lab.ok("signal web USR1");
        await_answer(&tcp, "web 3 web");
        assert_eq!(lab.history("web").iter().filter(|run| *run == "crash/Error").count(), 1);
        lab.configure(&config(&web("web", "env.A = 1")));
        lab.ok("reload");
        await_answer(&tcp, "web 4 web");

        let controller = lab.controller();
        kill(controller, libc::SIGKILL);
        await_until(|| !is_alive(controller) && lab.dacapo("status").code == 0, |is_replaced| *is_replaced);
        lab.ok("restart web");
        await_answer(&tcp, "web 5 web");
        lab.ok("upgrade");
        lab.ok("restart web");
        await_answer(&unix, "web 6 web");

        lab.configure(&config(&web("renamed", "replicas = 2")));
        lab.ok("reload");
        await_answer(&tcp, "renamed:0 1 renamed");
        await_answer(&tcp, "renamed:1 1 renamed");
        lab.ok("restart --rolling renamed");
        lab.ok("stop renamed:0");
        assert_eq!(ask(&unix).unwrap(), "renamed:1 2 renamed");
    });
    assert_eq!(daemon.end(libc::SIGTERM), 0);
    assert_eq!((ask(&tcp), ask(&unix)), (Err(ErrorKind::ConnectionRefused), Err(ErrorKind::NotFound)));
}

#[test]
fn sockets_close_when_their_process_is_stopped_final_or_removed() {
    let tcp = free_address();
    let text = format!("process.web = {{ sockets = ['{tcp}', 'web.sock'], restart = 'Never', autostart = false }}");
    let Some(lab) = lab_with(&text) else { return };
    let _daemon = lab.daemon();
    assert_eq!(ask(&tcp), Err(ErrorKind::ConnectionRefused));
    for (run, command) in (1..).zip(["stop web", "signal web USR1", "reload"]) {
        lab.ok("start web");
        assert_eq!(ask(&tcp).unwrap(), format!("web {run} web"));
        lab.configure(&config("process.other.command = 'sleep 1000'"));
        lab.ok(command);
        await_refusal(&tcp);
        await_until(|| lab.path("web.sock").exists(), |exists| !exists);
    }
}

#[test]
fn an_address_that_is_taken_fails_its_own_process_or_refuses_the_reload() {
    let (stranger, ours) = (TcpListener::bind("127.0.0.1:0").unwrap(), free_address());
    let taken = stranger.local_addr().unwrap().to_string();
    let text = |web: &str, more: &str| format!("process.web.sockets = {web}\nprocess.late.sockets = '{taken}'\n{more}");
    let Some(lab) = lab_with(&text(&format!("'{ours}'"), "")) else { return };
    let _daemon = lab.daemon();
    let exit = lab.await_state("late", "CrashLoopBackOff")["last_exit"].take();
    assert_eq!(exit["reason"], "StartError");
    assert_eq!(exit["message"], format!("cannot listen on {taken}: address already in use"));
    await_answer(&ours, "web 1 web");

    let (listener, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (tcp, _server) = (listener.local_addr().unwrap(), UnixListener::bind(lab.path("live.sock")).unwrap());
    lab.write("file.sock", "precious");
    let spare = free_address();
    for (address, cause) in [
        (tcp.to_string(), "address already in use"),
        (format!("udp://{}", udp.local_addr().unwrap()), "address already in use"),
        (path_in(&lab, "live.sock"), "address already in use"),
        (path_in(&lab, "file.sock"), "not a socket"),
    ] {
        lab.configure(&config(&text(&format!("['{spare}', 'a.sock', '{address}']"), "")));
        for command in ["reload --dry-run", "reload", "reload --rolling"] {
            assert_has(&lab.fails(command, 1), &["nothing has changed", &address, cause]);
        }
        await_refusal(&spare);
        await_until(|| lab.path("a.sock").exists(), |exists| !exists);
    }
    assert_eq!((ask(&ours).unwrap(), lab.read("file.sock")), ("web 1 web".to_owned(), "precious".to_owned()));

    // Neither a process that is failing already nor one that will not start stands in a reload's way.
    let dormant = format!("process.dormant = {{ sockets = '{tcp}', autostart = false }}");
    lab.configure(&config(&text(&format!("'{ours}'"), &dormant)));
    lab.ok("reload");
    assert_has(&lab.fails("start dormant", 1), &[&format!("cannot listen on {tcp}")]);
    drop(stranger);
    _ = await_until(|| ask(&taken), |answer| answer.as_ref().is_ok_and(|it| it.starts_with("late")));
}

#[test]
fn a_reload_takes_over_an_address_from_the_program_that_binds_it() {
    for (address, command) in
        [(&*free_address(), "reload"), (&*free_address(), "reload --rolling"), ("./web.sock", "reload")]
    {
        let Some(lab) = lab_with(&format!("process.web.command = '{PYTHON} server.py {address}'")) else { return };
        let _daemon = lab.daemon();
        let reached = if address.starts_with('.') { path_in(&lab, address) } else { address.to_owned() };
        await_answer(&reached, "web 1 own");

        let other =
            format!("process.web.command = '{PYTHON} server.py {address}'\nprocess.other.sockets = '{address}'");
        lab.configure(&config(&other));
        assert_has(&lab.fails(command, 1), &["address already in use"]);
        lab.configure(&config(&format!("process.web.sockets = '{address}'")));
        lab.ok("reload --dry-run");
        lab.ok(command);
        await_answer(&reached, "web 2 web");
        assert_eq!(lab.history("web"), ["stopped/Reloaded"]);
    }
}

#[test]
fn replicas_move_to_an_overlapping_address_without_a_failed_start() {
    if !have(&["root", "unshare", "busybox", PYTHON]) {
        return;
    }
    // One replica is slower to end than the other, which then has to wait for the address.
    let web =
        |host| format!("process.web = {{ replicas = 2, sockets = '{host}:80', hooks.pre_stop = 'sleep {{replica}}' }}");
    let Some(lab) = lab_with(&web("127.0.0.1")) else { return };
    // A wildcard would be open to other machines, but for a network of the daemon's own.
    let script = "busybox ip link set lo up; exec $DACAPO daemon --config dacapo.toml";
    let _daemon = lab.daemon_by(&mut lab.program("unshare", &["--net", "sh", "-ec", script]));
    for (run, host) in [(2, "0.0.0.0"), (3, "*"), (4, "127.0.0.1")] {
        lab.ok("wait web --for ready");
        lab.configure(&config(&web(host)));
        assert_has(&lab.fails("reload --rolling", 1), &["nothing has changed", "reload without --rolling"]);
        lab.ok("reload");
        for name in ["web:0", "web:1"] {
            await_until(|| lab.history(name).len(), |runs| *runs >= run - 1);
            lab.await_status(name, |status| status["ready"] == true);
            assert_eq!(lab.history(name), vec!["stopped/Reloaded"; run - 1]);
        }
    }
}

#[test]
fn sockets_come_in_order_with_their_names_and_only_to_the_run() {
    let (port, udp) = (free_port(), UdpSocket::bind("127.0.0.1:0").and_then(|it| it.local_addr()).unwrap());
    let Some(lab) = lab_with(&format!(
        r#"[process.web]
        sockets = [{{ address = "localhost:{port}", name = "http", backlog = 5 }}, "udp://{udp}", {{ path = "ctl", name = "ctl" }}]
        env.LISTEN_PID = 1
        [process.each]
        replicas = 2
        sockets = "each-{{replica}}.sock"
        hooks.post_start.shell = "env >hook; ls -l /proc/$$/fd >>hook"
        [process.plain]
        shell = "env >plain; ls -l /proc/$$/fd >>plain; echo >done; exec sleep 1000""#
    )) else {
        return;
    };
    let _daemon =
        lab.daemon_by(lab.command("daemon --config dacapo.toml").env("LISTEN_FDS", "9").env("LISTEN_PID", "9"));
    await_answer(&format!("127.0.0.1:{port}"), "web 1 http");
    await_answer(&path_in(&lab, "ctl"), "web 1 ctl");
    await_answer(&path_in(&lab, "each-1.sock"), "each:1 1 each");
    let (client, mut answer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 9]);
    client.set_read_timeout(PATIENCE).and(client.send_to(b"?", udp)).and(client.recv(&mut answer)).unwrap();
    assert_eq!(&answer, b"web 1 web");

    lab.ok("wait each --for ready");
    lab.await_lines("done", 1);
    for seen in ["hook", "plain"].map(|name| lab.read(name)) {
        assert!(seen.contains("DACAPO_NAME") && !seen.contains("LISTEN_") && !seen.contains("socket:["), "{seen}");
    }
}

/// With many runs the keeper starts a child in another way.
#[test]
fn each_of_many_replicas_gets_the_shared_socket_and_its_own() {
    let lab = Lab::with(
        r#"[process.many]
        replicas = 50
        sockets = ["shared.sock", "{replica}.sock"]
        shell = "echo $(($$ - LISTEN_PID)) $(readlink /proc/$$/fd/3) $(readlink /proc/$$/fd/4) >>seen; exec sleep 1000""#,
    );
    let _daemon = lab.daemon();
    let seen = lab.await_lines("seen", 50);
    let distinct = |column| BTreeSet::from_iter(seen.iter().map(|line| line.split(' ').nth(column).unwrap())).len();
    assert!(seen.iter().all(|line| line.starts_with("0 socket:")), "{seen:?}");
    assert_eq!((distinct(1), distinct(2)), (1, 50));
}

#[test]
fn no_upgrade_leaves_a_socket_to_a_release_that_may_not_know_it() {
    let stays = "command = 'sleep 1000', hooks.pre_stop.shell = 'until test -e go; do sleep 0.02; done'";
    let lab = Lab::with(&format!("process.a = {{ {stays}, sockets = 'a.sock' }}"));
    install(&lab, DACAPO);
    let _daemon = lab.daemon_by(&mut lab.program("./bin", &["daemon", "--config", "dacapo.toml"]));
    lab.pid("a");
    lab.configure(&format!("process.a = {{ {stays} }}"));
    kill(number(&lab.json("status")["daemon"]["keeper_pid"]) as i32, libc::SIGHUP);
    lab.await_state("a", "Stopping");
    assert_has(&lab.fails("upgrade", 1), &["nothing has changed", "a.sock"]);
    lab.write("go", "");
    await_until(|| lab.dacapo("upgrade"), |ran| ran.code == 0);
}

#[test]
fn a_run_cannot_spoil_a_socket_for_the_next() {
    let Some(lab) = lab_with("") else { return };
    lab.write(
        "spoil.py",
        "import os, socket, sys
sockets = [socket.socket(fileno=fd) for fd in range(3, 3 + int(os.environ['LISTEN_FDS']))]
assert all(os.get_blocking(it.fileno()) for it in sockets) and os.environ['LISTEN_PID'] == str(os.getpid())
assert socket.create_connection(sockets[0].getsockname()) and sockets[0].accept()
for it, path in zip(sockets[1:], ['1.sock', '2.sock']):
    client = socket.socket(socket.AF_UNIX)
    client.connect(path)
    it.accept()
print(len(sockets))
sockets[0].shutdown(socket.SHUT_RDWR), sockets[1].shutdown(socket.SHUT_RDWR), os.unlink('2.sock')
[it.setblocking(False) for it in sockets]",
    );
    let paths: String = (1..64).map(|number| format!(",'{number}.sock'")).collect();
    let sockets = format!("sockets=['{}'{paths}]", free_address());
    let flags = "--set max_restarts=2 --set loop.min_period=0";
    assert_eq!(lab.ok(&format!("run {flags} --set \"{sockets}\" -- {PYTHON} spoil.py")), "64\n64\n64\n");
    assert!(!lab.path("1.sock").exists());
}

#[test]
fn a_unix_socket_has_its_mode_and_owner_and_goes_only_where_a_links_owner_could() {
    let web = |keys: &str| {
        format!(
            "process.web.sockets = ['stale.sock', {{ address = 'theirs/a.sock', {keys} }}]\nprocess.led.sockets = 'link/b.sock'"
        )
    };
    let Some(lab) = have(&["root"]).then(|| lab_with(&web("owner = '1234:99'"))).flatten() else { return };
    drop(UnixListener::bind(lab.path("stale.sock")).unwrap());
    lab.sh("mkdir theirs; chown 1234 theirs; mkdir -m 700 private");
    symlink(lab.path("private"), lab.path("link")).and(lchown(lab.path("link"), Some(1234), None)).unwrap();
    let _daemon = lab.daemon();
    let permissions = |name| fs::metadata(lab.path(name)).map(|it| (it.mode() & 0o7777, it.uid(), it.gid())).unwrap();
    await_answer(&path_in(&lab, "stale.sock"), "web 1 web");
    assert_eq!([permissions("stale.sock"), permissions("theirs/a.sock")], [(0o666, 0, 0), (0o660, 1234, 99)]);
    assert_has(text(&lab.await_state("led", "CrashLoopBackOff")["last_exit"]["message"]), &["a link on the way"]);
    assert!(!lab.path("private/b.sock").exists());

    let unix = path_in(&lab, "theirs/a.sock");
    under_load(&[&unix], || {
        lab.configure(&config(&web("mode = '0600'")));
        lab.ok("reload");
        await_answer(&unix, "web 2 web");
    });
    assert_eq!(permissions("theirs/a.sock"), (0o600, 0, 0));
    fs::remove_file(&unix).and(fs::write(&unix, "theirs")).unwrap();
    lab.ok("stop web");
    await_until(|| lab.path("stale.sock").exists(), |exists| !exists);
    assert_eq!(lab.read("theirs/a.sock"), "theirs");
}

fn daemon_as_nobody(lab: &Lab) -> Running {
    let arguments = "--reuid=65534 --regid=65534 --groups=1234 ./bin daemon --config dacapo.toml";
    lab.daemon_by(&mut lab.program("setpriv", &Vec::from_iter(arguments.split(' '))))
}

fn lab_of_nobody(text: &str) -> Option<Lab> {
    let lab = have(&["root", "setpriv"]).then(|| lab_with(text))??;
    install(&lab, DACAPO);
    lab.sh("chown nobody . dacapo.toml");
    Some(lab)
}

#[test]
fn a_reload_to_an_owner_that_the_daemon_cannot_give_is_refused() {
    let web = |path: &str, owner: &str| format!("process.web.sockets = {{ path = '{path}', owner = '{owner}' }}");
    let Some(lab) = lab_of_nobody("process.web.sockets = 'r/w.sock'") else { return };
    let _daemon = daemon_as_nobody(&lab);
    let unix = path_in(&lab, "r/w.sock");
    await_answer(&unix, "web 1 web");
    lab.sh("ln -s r link; mkdir inherits; chown nobody:33 inherits; chmod 2755 inherits");
    for (path, owner) in [("r/w.sock", ":33"), ("r/w.sock", "0"), ("link/w.sock", ":33"), ("new.sock", ":33")] {
        lab.configure(&config(&web(path, owner)));
        for command in ["reload --dry-run", "reload", "reload --rolling"] {
            assert_has(&lab.fails(command, 1), &["nothing has changed", path, "cannot give its file to uid"]);
        }
    }
    lab.configure(&config(&web("r/w.sock", ":1234")));
    lab.ok("reload --dry-run");
    assert_eq!((ask(&unix).unwrap(), lab.sh("stat -c %a:%g r/w.sock")), ("web 1 web".into(), "666:65534\n".into()));
    lab.ok("reload");
    await_answer(&unix, "web 2 web");
    assert_eq!(lab.sh("stat -c %a:%g r/w.sock"), "660:1234\n");

    lab.configure(&config(&web("inherits/w.sock", ":33")));
    lab.ok("reload");
    await_answer(&path_in(&lab, "inherits/w.sock"), "web 3 web");
}

#[test]
fn a_mode_that_shuts_out_the_daemon_does_not_hide_whether_a_socket_is_stale() {
    let text = "process.web.sockets = { path = 'w.sock', mode = '0060' }\nprocess.late.sockets = 'live.sock'";
    let Some(lab) = lab_of_nobody(text) else { return };
    drop(UnixListener::bind(lab.path("w.sock")).unwrap());
    let _server = UnixListener::bind(lab.path("live.sock")).unwrap();
    lab.sh("chown nobody *.sock; chmod 060 *.sock; ln w.sock .w.sock.dacapo");
    let _daemon = daemon_as_nobody(&lab);
    await_answer(&path_in(&lab, "w.sock"), "web 1 web");
    let exit = lab.await_state("late", "CrashLoopBackOff")["last_exit"].take();
    assert_has(crate::lab::text(&exit["message"]), &["address already in use"]);
    lab.ok("stop late");
    await_until(|| lab.sh("stat -c %a:%h w.sock live.sock"), |modes| modes == "60:2\n60:1\n");
}

#[test]
fn a_deleted_file_comes_back_for_all_replicas_or_status_names_those_it_strands() {
    let Some(lab) = lab_with("process.web = { replicas = 2, sockets = 'r/w.sock' }") else { return };
    let mut daemon = lab.daemon();
    let unix = path_in(&lab, "r/w.sock");
    lab.ok("wait web --for ready");
    for command in ["rm r/w.sock", "$DACAPO restart web:0", "$DACAPO stop web:0"] {
        lab.sh(command);
    }
    assert_eq!(ask(&unix).unwrap(), "web:1 1 web");
    assert!(!lab.dacapo("status").err.contains("w.sock"));

    lab.sh("rm -r r; $DACAPO start web:0");
    let warning = [&*format!("no client of {unix} can reach web:1,"), "`dacapo restart web:1`"].map(str::to_owned);
    assert_has(&lab.dacapo("status").err, &[&warning[0], &warning[1]]);
    let controller = lab.controller();
    kill(controller, libc::SIGKILL);
    await_until(|| !is_alive(controller) && lab.dacapo("status").code == 0, |is_replaced| *is_replaced);
    assert_has(&lab.dacapo("status").err, &[&warning[0], &warning[1]]);
    lab.ok("restart web:1");
    assert!(!lab.dacapo("status").err.contains("w.sock"));
    await_answer(&unix, "web:1 2 web");
    assert_eq!((daemon.end(libc::SIGTERM), lab.sh("ls -A r")), (0, String::new()));
}

#[test]
fn a_path_that_is_respelled_keeps_its_socket() {
    let web = |path: &str| format!("process.web = {{ replicas = 2, sockets = '{path}' }}");
    let Some(lab) = lab_with(&web("r/w.sock")) else { return };
    let _daemon = lab.daemon();
    let unix = path_in(&lab, "r/w.sock");
    await_answer(&unix, "web:1 1 web");
    lab.sh("ln -s r link; ln -s r other");
    under_load(&[&unix], || {
        for path in ["r/w.sock", "other/w.sock"] {
            lab.configure(&config(&format!("{}\nprocess.more.sockets = 'link/w.sock'", web(path))));
            for command in ["reload --dry-run", "reload"] {
                assert_has(&lab.fails(command, 1), &["nothing has changed", "the same file as", path, "link/w.sock"]);
            }
        }
        for (run, path, command) in [(2, "link/w.sock", "reload"), (3, "r/w.sock", "reload --rolling")] {
            lab.configure(&config(&web(path)));
            lab.ok("reload --dry-run");
            lab.ok(command);
            await_answer(&unix, &format!("web:0 {run} web"));
            await_answer(&unix, &format!("web:1 {run} web"));
        }
    });
    lab.ok("stop web");
    await_until(|| lab.sh("ls -A r"), String::is_empty);
}

#[test]
fn datagrams_that_come_during_a_restart_wait_for_the_next_run() {
    let udp = UdpSocket::bind("127.0.0.1:0").and_then(|it| it.local_addr()).unwrap();
    let script = format!("until test -e go-$DACAPO_RUN; do sleep 0.02; done; exec {PYTHON} server.py");
    let text = format!("process.dns = {{ sockets = 'udp://{udp}', command = ['sh', '-c', '{script}'] }}");
    let Some(lab) = lab_with(&text) else { return };
    let _daemon = lab.daemon();
    lab.ok("wait dns --for ready");
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.set_read_timeout(PATIENCE).and(client.connect(udp)).unwrap();
    let send = || assert_eq!(client.send(b"?").unwrap(), 1);
    // The first run never reads, so a datagram that is answered has outlived it.
    send();
    lab.ok("restart dns");
    send();
    lab.write("go-2", "");
    for _ in 0..2 {
        let mut answer = [0; 9];
        client.recv(&mut answer).unwrap();
        assert_eq!(&answer, b"dns 2 dns");
    }
}

#[test]
fn a_container_gets_its_sockets_and_its_probes_do_not() {
    if !have_containers() || !have(&["crun"]) {
        return;
    }
    for runtime in ["runc", "crun"] {
        let (tcp, udp) = (free_address(), UdpSocket::bind("127.0.0.1:0").and_then(|it| it.local_addr()).unwrap());
        let lab = Lab::with(&format!(
            r#"daemon.runtime = '{runtime}'
            [process.box]
            image = 'oci:layout:base'
            user = 'app'
            stop.grace = '100ms'
            sockets = ['{tcp}', {{ address = '{udp}', protocol = 'UDP', name = 'dns' }}]
            shell = 'echo $DACAPO_RUN $$ $LISTEN_PID $LISTEN_FDS $LISTEN_FDNAMES $(readlink /proc/1/fd/3); exec busybox dd bs=99 <&4'
            probe.readiness = {{ shell = 'test -z "$LISTEN_FDS$LISTEN_PID" && ! test -S /proc/$$/fd/3', period = '1s' }}"#
        ));
        build_image(&lab);
        let _daemon = lab.daemon();
        lab.ok("wait box --for ready --timeout 60");
        let _waiting = TcpStream::connect(&tcp).unwrap();
        lab.ok("restart box");
        UdpSocket::bind("127.0.0.1:0").and_then(|client| client.send_to(b"datagram\n", udp)).unwrap();
        let log = await_until(|| lab.ok("logs box"), |log| log.contains("datagram"));
        let socket = log.lines().next().unwrap().strip_prefix("1 1 1 2 box:dns socket:").expect(&log);
        assert_has(&log, &[&format!("2 1 1 2 box:dns socket:{socket}")]);
        lab.ok("stop box");
        await_refusal(&tcp);
    }
}

#[test]
fn check_names_what_is_wrong_with_a_socket() {
    let many = format!("sockets = {:?}", Vec::from_iter(1..=65));
    for (keys, cause) in [
        ("sockets = 'example.com:80'", "not an IP address"),
        ("sockets = ''", "it is empty"),
        ("sockets = { name = 'a' }", "exactly one address"),
        ("sockets = { address = 80, name = 'a:b' }", "not a valid name"),
        ("sockets = { address = 80, mode = '0660' }", "only a socket with a path"),
        ("sockets = { address = 'a.sock', mode = 660 }", "an octal mode"),
        ("sockets = { address = 'a.sock', owner = 'nobody-at-all' }", "no user \"nobody-at-all\""),
        ("sockets = { address = 'a.sock', protocol = 'udp' }", "has no protocol"),
        ("sockets = { address = 'tcp://80', protocol = 'udp' }", "two protocols"),
        ("sockets = { address = '53/udp', backlog = 1 }", "no backlog"),
        ("sockets = [80, ':80']", "*:80 is taken by another of its sockets"),
        ("sockets = 80\n[process.b]\nsockets = '127.0.0.1:80'", "127.0.0.1:80 is taken by process \"a\", as *:80"),
        ("sockets = 80\n[daemon]\nlisten = '127.0.0.1:80'", "taken by daemon.listen"),
        ("sockets = '{replica+80}'", "only in a process that has replicas"),
        ("sockets = '{replica+65535}'\nreplicas = 9", "\"65536\": its port"),
        (&many, "at most 64"),
    ] {
        let report = Lab::with(&format!("defaults.command = 'true'\n[process.a]\n{keys}"))
            .fails("check --config dacapo.toml", 2);
        assert_has(&report, &[cause]);
        assert_eq!(report.matches("cannot load").count(), 1, "{report}");
    }

    let lab = Lab::with(
        "[process.a]\ncommand = 'true'\nsockets = ['0.0.0.0:1', '[::]:1', '[::]:2']\nprobe.readiness.tcp = 2",
    );
    assert_has(&lab.dacapo("check --config dacapo.toml").err, &["dacapo holds *:2, so probe.readiness passes"]);
    let sockets = lab.json("check --config dacapo.toml")["processes"]["a"]["sockets"].take();
    assert_eq!([0, 1, 2].map(|index| text(&sockets[index]["address"])), ["0.0.0.0:1", "[::]:1", "*:2"]);
}

#[test]
fn check_warns_once_of_a_probe_that_another_replica_may_answer() {
    for (keys, warns) in [
        ("replicas = 3\nprobe.readiness.http = 'http://127.0.0.1/healthz'", true),
        ("replicas = 2\nprobe.startup.http = 'https://localhost:80'", true),
        ("replicas = 2\nprobe.readiness.http = 'http://[::1]:80'", true),
        ("replicas = 2\nprobe.readiness.grpc = 80\nprobe.startup.grpc = 80", true),
        ("replicas = 2\nprobe.readiness.grpc = '{replica+80}'", true),
        ("probe.readiness.grpc = 80\n[pod.p]\nmain = 'a'\nreplicas = 2", true),
        ("replicas = 1\nprobe.readiness.grpc = 80", false),
        ("replicas = 2\nprobe.liveness.grpc = 80", false),
        ("replicas = 2\nprobe.readiness.http = 'http://127.0.0.1:{replica+90}'", false),
        ("replicas = 2\nprobe.readiness.http = 'https://127.0.0.1'", false),
    ] {
        let lab = Lab::with(&format!("[process.a]\ncommand = 'true'\nsockets = [80, '{{replica+90}}']\n{keys}"));
        let checked = lab.dacapo("check --config dacapo.toml");
        let warnings = checked.err.matches("its replicas share *:80, so one may answer probe.").count();
        assert_eq!((checked.code, warnings), (0, usize::from(warns)), "{keys}\n{}", checked.err);
    }
}
