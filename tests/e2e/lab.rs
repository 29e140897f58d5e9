//! A directory of a test's own, with a daemon in it that ends when the test does.

use std::fmt::Debug;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use dacapo::sys::process::{procfs, signal};
use serde_json::Value;

pub const DACAPO: &str = env!("CARGO_BIN_EXE_dacapo");
pub const REPO: &str = env!("CARGO_MANIFEST_DIR");
const PATIENCE: Duration = Duration::from_secs(60);

/// Looks until `done` likes what it sees, and returns that. Fails with what it saw last.
#[track_caller]
pub fn await_until<T: Debug>(mut look: impl FnMut() -> T, done: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let seen = look();
        if done(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting; last saw {seen:#?}");
        thread::sleep(Duration::from_millis(15));
    }
}

/// Whether all are there: `root`, `cgroups`, `limits`, `$VARIABLES` or programs. If not the test is skipped, except in CI.
pub fn have(needs: &[&str]) -> bool {
    let is_there = |need: &&&str| match **need {
        "root" => rustix::process::geteuid().is_root(),
        "cgroups" => dacapo::sys::cgroup::own(None)
            .is_some_and(|own| rustix::fs::access(own, rustix::fs::Access::WRITE_OK).is_ok()),
        // This holds on either version of cgroups, and on v2 also where the daemon would ask systemd for a scope.
        "limits" => {
            let flags = "--set resources.memory=64MiB --set resources.cpu=1 --set resources.pids=10";
            Lab::new().dacapo(&format!("run --restart Never {flags} -- true")).code == 0
        }
        variable if variable.starts_with('$') => std::env::var_os(&variable[1..]).is_some(),
        program => std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|dir| dir.join(program).exists()),
    };
    let missing: Vec<_> = needs.iter().filter(|need| !is_there(need)).collect();
    if !missing.is_empty() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {missing:?}");
        // Not `eprintln`, which the harness would swallow.
        let _ = writeln!(std::io::stderr(), "skipped {}: it needs {missing:?}", thread::current().name().unwrap());
    }
    missing.is_empty()
}

/// The folder of a process's cgroup, in whichever tree has the controller.
pub fn cgroup_of(pid: i32, controller: &str) -> PathBuf {
    let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let entries: Vec<Vec<&str>> = membership.lines().map(|line| line.splitn(3, ':').collect()).collect();
    let v1 = entries.iter().find(|entry| entry[1].split(',').any(|name| name == controller));
    let entry = v1.or(entries.iter().find(|entry| entry[0] == "0")).unwrap();
    let is_hybrid = entry[1].is_empty() && fs::exists("/sys/fs/cgroup/unified").unwrap();
    format!("/sys/fs/cgroup/{}{}", if is_hybrid { "unified" } else { entry[1] }, entry[2]).into()
}

pub fn is_alive(pid: i32) -> bool {
    procfs::stat(pid).is_some_and(|stat| !stat.dead)
}

#[track_caller]
pub fn kill(pid: i32, signal: i32) {
    assert!(signal::kill(pid, signal), "there is no process {pid}");
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
}

pub struct Lab {
    dir: tempfile::TempDir,
}

impl Lab {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
        Self { dir }
    }

    pub fn with(config: &str) -> Self {
        let lab = Self::new();
        lab.configure(config);
        lab
    }

    pub fn configure(&self, config: &str) {
        self.write("dacapo.toml", config);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn await_lines(&self, name: &str, count: usize) -> Vec<String> {
        await_until(|| self.lines(name), |lines| lines.len() >= count)
    }

    /// Any program, run in the lab and pointed at its state directory.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path("")).env("DACAPO_STATE_DIR", self.path("state")).env("DACAPO", DACAPO);
        command
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(DACAPO, &[]);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn dacapo(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.dacapo(line);
        assert_eq!(ran.code, 0, "dacapo {line}: {ran:#?}");
        ran.out
    }

    /// Returns its stderr.
    #[track_caller]
    pub fn fails(&self, line: &str, code: i32) -> String {
        let ran = self.dacapo(line);
        assert_eq!(ran.code, code, "dacapo {line}: {ran:#?}");
        ran.err
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Runs a script that must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let ran = run(&mut self.program("sh", &["-ec", script]));
        assert_eq!(ran.code, 0, "{script}: {ran:#?}");
        ran.out
    }

    /// Starts something in the background, with its stderr added to `daemon.log`.
    pub fn spawn(&self, command: &mut Command) -> Running {
        let log = fs::File::options().create(true).append(true).open(self.path("daemon.log")).unwrap();
        Running::new(command.stdin(Stdio::null()).stderr(log).spawn().unwrap(), self.path("daemon.log"))
    }

    #[track_caller]
    pub fn daemon(&self) -> Running {
        self.daemon_by(self.command("daemon --config dacapo.toml").stdout(Stdio::null()))
    }

    /// Returns once the daemon that `command` starts answers.
    #[track_caller]
    pub fn daemon_by(&self, command: &mut Command) -> Running {
        let mut daemon = self.spawn(command);
        let look = || {
            assert_eq!(daemon.child.try_wait().unwrap(), None, "the daemon has ended");
            self.dacapo("status")
        };
        await_until(look, |ran| ran.code == 0);
        daemon
    }

    #[track_caller]
    pub fn status(&self, name: &str) -> Value {
        self.json(&format!("status {name}"))["processes"][0].take()
    }

    #[track_caller]
    pub fn await_status(&self, name: &str, done: impl Fn(&Value) -> bool) -> Value {
        await_until(|| self.status(name), done)
    }

    #[track_caller]
    pub fn await_state(&self, name: &str, state: &str) -> Value {
        self.await_status(name, |status| status["state"] == state)
    }

    /// Waits for it to have one.
    #[track_caller]
    pub fn pid(&self, name: &str) -> i32 {
        number(&self.await_state(name, "Running")["pid"]) as i32
    }

    pub fn controller(&self) -> i32 {
        number(&self.json("status")["daemon"]["controller_pid"]) as i32
    }

    /// The outcome and reason of each run, such as `crash/Error`.
    pub fn history(&self, name: &str) -> Vec<String> {
        let runs = self.json(&format!("history {name}"));
        runs.as_array()
            .unwrap()
            .iter()
            .map(|run| format!("{}/{}", text(&run["outcome"]), text(&run["reason"])))
            .collect()
    }

    pub fn address(&self) -> String {
        self.read("state/listen").trim().to_owned()
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        http(&self.address(), &format!("GET {path} HTTP/1.0\r\n\r\n")).unwrap()
    }

    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (_, page) = self.get("/metrics");
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
    }
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The status, and the body.
pub fn http(address: &str, request: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let _ = stream.write_all(request.as_bytes());
    let mut response = String::new();
    let _ = stream.read_to_string(&mut response);
    let (head, body) = response.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

/// A port for a server that cannot be given port 0. No other test gets it, and it is below those that the kernel hands out.
pub fn free_port() -> u16 {
    static TAKEN: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let next =
        || 10_000 + (std::process::id() * 500 + TAKEN.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) % 22_000;
    std::iter::repeat_with(|| next() as u16)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub struct Running {
    pub child: Child,
    log: PathBuf,
}

impl Running {
    /// `log` is shown if the test fails.
    pub fn new(child: Child, log: PathBuf) -> Self {
        Self { child, log }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    /// Its exit code, or the negative of the signal that killed it.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        let status = await_until(|| self.child.try_wait().unwrap(), Option::is_some).unwrap();
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }

    #[track_caller]
    pub fn end(&mut self, signal: i32) -> i32 {
        kill(self.pid(), signal);
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let give_up = Instant::now() + Duration::from_secs(5);
        if self.child.try_wait().unwrap().is_none() {
            signal::kill(self.pid(), libc::SIGTERM);
        }
        while self.child.try_wait().unwrap().is_none() {
            if Instant::now() > give_up {
                // Its descendants, which it would have stopped if it could; then it can clear up.
                let tree = procfs::with_descendants(&procfs::all(), [self.pid()]);
                let is_hopeless = Instant::now() > give_up + Duration::from_secs(2);
                tree.into_iter()
                    .filter(|pid| is_hopeless || *pid != self.pid())
                    .for_each(|pid| _ = signal::kill(pid, libc::SIGKILL));
                thread::sleep(Duration::from_millis(500));
            }
            thread::sleep(Duration::from_millis(5));
        }
        if thread::panicking() {
            eprintln!("--- daemon.log\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
