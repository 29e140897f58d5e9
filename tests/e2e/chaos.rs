//! Random commands and faults, judged from outside: no second copy, no limit exceeded, and no healthy workload disturbed.
//!
//! `CHAOS_SECONDS` sets how long it goes on and draws a new seed, and `SEED` replays the steps of an earlier run.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use dacapo::sys::process::{procfs, signal};
use fastrand::Rng;
use rustix::process::{Resource, getrlimit};

use crate::lab::*;

/// Root is exempt from the limit on pids.
const AS_USER: [&str; 4] = ["setpriv", "--reuid=61235", "--regid=61235", "--clear-groups"];
const USUAL_SEED: u64 = 2;
const HEALTHY: [&str; 2] = ["steady", "probed"];
/// Each job is allowed three restarts.
const MOST_RUNS: usize = 4;
/// This is what `timeout` exits with.
const TIMED_OUT: i32 = 124;

/// Each run holds its name's lock until its whole tree is dead, and writes down its pid.
const WORKLOAD: &str = r#"name=$1; shift
    exec 9>>"lock-$name"
    flock --nonblock --conflict-exit-code 99 9
    [ $? = 99 ] && echo "$name" >>second-copies
    echo $$ >>"runs-$name"
    exec sh -c "$*"
"#;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Nothing,
    FullDisk,
    KeeperHasNoDescriptors,
    ControllerHasNoDescriptors,
    NoPids,
}

#[derive(Debug)]
enum Step {
    /// A command is given during some trouble, which ends after a while whether or not the command has.
    Command {
        line: String,
        trouble: Trouble,
        lasts: Duration,
        kills_controller: bool,
    },
    /// This never comes during other trouble, since a second fault may lose what is only in memory.
    KillKeeper {
        with_controller: bool,
    },
    Sweep,
}

impl Step {
    fn random(rng: &mut Rng) -> Self {
        use Trouble::*;
        let verb = rng.choice(["start", "stop", "restart", "restart --rolling", "reset", "explain"]).unwrap();
        let target = rng.choice(["web", "web:1", "db", "crasher", "looper", "web db"]).unwrap();
        let line = match rng.u8(..20) {
            0 | 1 => return Step::KillKeeper { with_controller: rng.bool() },
            2 | 3 => return Step::Sweep,
            4 | 5 => "upgrade".to_owned(),
            6..12 => "reload".to_owned(),
            _ => format!("{verb} {target}"),
        };
        let troubles = [Nothing, Nothing, FullDisk, KeeperHasNoDescriptors, ControllerHasNoDescriptors, NoPids];
        let (trouble, lasts) = (rng.choice(troubles).unwrap(), Duration::from_millis(rng.u64(..1200)));
        Step::Command { line, trouble, lasts, kills_controller: rng.u8(..3) == 0 }
    }
}

/// Each generation restarts the web servers, and adds two jobs that have their limits still to spend.
fn config(generation: usize) -> String {
    let process = |name: &str, script: &str, settings: &str| {
        let lock = if settings.contains("replicas") { format!("{name}-{{replica}}") } else { name.to_owned() };
        format!("process.{name} = {{ command = ['sh', 'workload', '{lock}', '{script}'], {settings} }}\n")
    };
    let mut config = "[defaults]\n".to_owned()
        + "ready_after = '50ms'\nbackoff = { first = '100ms', max = '100ms' }\nflap.crashes = 0\nquarantine.strikes = 0\n";
    let probe = "probe.liveness = { exec = ['true'], period = '200ms', timeout = '60s', failures = 2 }";
    let web = format!("replicas = 2, after.db = 'started', env.GENERATION = '{generation}'");
    let mut processes = vec![
        process("steady", "exec sleep 100000", ""),
        process("probed", "exec sleep 100000", probe),
        process("db", "sleep 100000 & wait", ""),
        process("web", "exec sleep 100000", &web),
        process("crasher", "seq 500; sleep 0.2; false", ""),
        process("looper", "sleep 0.1", "loop.min_period = '300ms'"),
    ];
    for [failing, passing] in (0..=generation).map(jobs) {
        processes.push(process(&failing, "sleep 0.4; false", "restart = 'OnFailure', backoff_limit = 3"));
        processes.push(process(&passing, "sleep 0.4", "max_restarts = 3"));
    }
    config.insert_str(0, &processes.concat().replace(",  }", " }"));
    config
}

fn jobs(generation: usize) -> [String; 2] {
    [format!("failing{generation}"), format!("passing{generation}")]
}

/// The fields are in the order in which they have to end.
struct Chaos<'a> {
    daemon: Running,
    /// This holds the mount namespace, so that the disk outlives each keeper.
    disk: Running,
    lab: &'a Lab,
    generation: usize,
    /// The pids that each healthy workload has had. Only the death of a keeper may add one.
    healthy: [Vec<String>; 2],
}

impl<'a> Chaos<'a> {
    fn begin(lab: &'a Lab) -> Self {
        lab.write("workload", WORKLOAD);
        lab.configure(&config(0));
        lab.sh("install $DACAPO bin; mkdir disk");
        let script = "mount -t tmpfs -o size=8m none disk; ln -s /proc/$$/root$PWD/disk/state state; echo >mounted; exec sleep 100000";
        let disk = lab.spawn(&mut lab.program("unshare", &["--mount", "sh", "-ec", script]));
        lab.await_lines("mounted", 1);
        let mut chaos =
            Self { daemon: start_daemon(lab, &disk), disk, lab, generation: 0, healthy: Default::default() };
        chaos.await_healthy();
        chaos
    }

    fn await_healthy(&mut self) {
        for (name, pids) in HEALTHY.iter().zip(&mut self.healthy) {
            let pid = self.lab.pid(name).to_string();
            *pids = await_until(|| self.lab.lines(&format!("runs-{name}")), |pids| pids.last() == Some(&pid));
        }
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::Command { line, trouble, lasts, kills_controller } => {
                if line == "reload" {
                    self.generation += 1;
                    self.lab.configure(&config(self.generation));
                }
                self.set(*trouble, true);
                let arguments: Vec<&str> = ["50", DACAPO].into_iter().chain(line.split(' ')).collect();
                let mut client = self.lab.spawn(self.lab.program("timeout", &arguments).stdout(Stdio::null()));
                std::thread::sleep(*lasts / 2);
                if *kills_controller {
                    self.controller().inspect(|pid| _ = signal::kill(*pid, libc::SIGKILL));
                }
                std::thread::sleep(*lasts / 2);
                self.set(*trouble, false);
                assert_ne!(client.wait(), TIMED_OUT, "`{line}` got no answer");
            }
            Step::KillKeeper { with_controller } => {
                let controller = self.controller().filter(|_| *with_controller);
                kill(self.daemon.pid(), libc::SIGKILL);
                controller.inspect(|pid| _ = signal::kill(*pid, libc::SIGKILL));
                self.daemon.wait();
                self.daemon = start_daemon(self.lab, &self.disk);
                self.await_healthy();
            }
            // The daemon may be making files again before the last one is gone.
            Step::Sweep => _ = fs::remove_dir_all(fs::read_link(self.lab.path("state")).unwrap()),
        }
        self.await_calm();
    }

    /// The daemon itself may be in no state to say.
    fn controller(&self) -> Option<i32> {
        let is_controller =
            |pid: &i32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "dacapo-ctl\n");
        procfs::all()
            .into_iter()
            .filter(|stat| stat.parent == self.daemon.pid())
            .map(|stat| stat.pid)
            .find(is_controller)
    }

    fn set(&self, trouble: Trouble, is_on: bool) {
        let keeper = Some(self.daemon.pid());
        let (starved, resource, flag) = match trouble {
            Trouble::Nothing => return,
            Trouble::FullDisk => {
                let filler = fs::read_link(self.lab.path("state")).unwrap().with_file_name("filler");
                return if is_on {
                    assert!(fs::write(filler, vec![0; 9 << 20]).is_err())
                } else {
                    fs::remove_file(filler).unwrap()
                };
            }
            Trouble::KeeperHasNoDescriptors => (keeper, Resource::Nofile, "--nofile"),
            Trouble::ControllerHasNoDescriptors => (self.controller(), Resource::Nofile, "--nofile"),
            Trouble::NoPids => (keeper, Resource::Nproc, "--nproc"),
        };
        let limit = |pid: Option<i32>, soft: &str| {
            let Some(pid) = pid else { return };
            run(Command::new(AS_USER[0]).args(&AS_USER[1..]).args([
                "prlimit",
                &format!("--pid={pid}"),
                &format!("{flag}={soft}:"),
            ]));
        };
        if is_on {
            return limit(starved, "3");
        }
        // A controller that was forked meanwhile has the keeper's limit.
        let most = getrlimit(resource).maximum.map_or_else(|| "unlimited".to_owned(), |most| most.to_string());
        limit(keeper, &most);
        limit(self.controller(), &most);
    }

    /// Waits until the daemon answers, and all that it knows is on disk.
    fn await_calm(&mut self) {
        let look = || {
            assert_eq!(self.daemon.child.try_wait().unwrap(), None, "the daemon has ended");
            let answers = ["history steady", "status"].map(|line| self.lab.dacapo(line));
            (answers, self.lab.path("state/state.db").exists())
        };
        let is_well = |ran: &Ran| ran.code == 0 && !ran.err.contains("only in memory");
        await_until(look, |(answers, is_stored)| *is_stored && answers.iter().all(is_well));
    }

    fn judge(&self) {
        assert_eq!(self.lab.read("second-copies"), "", "these ran twice at once");
        for job in (0..=self.generation).flat_map(jobs) {
            let runs = self.lab.lines(&format!("runs-{job}")).len();
            assert!(runs <= MOST_RUNS, "{job} has run {runs} times");
        }
        for (name, pids) in HEALTHY.iter().zip(&self.healthy) {
            assert_eq!(self.lab.lines(&format!("runs-{name}")), *pids, "{name} was restarted");
            assert!(is_alive(pids.last().unwrap().parse().unwrap()), "{name} was ended");
        }
    }

    /// After all that, the daemon still has to finish its jobs, start what it is told to, and leave nothing behind.
    fn end(mut self) {
        self.lab.ok("reload");
        for job in (0..=self.generation).flat_map(jobs) {
            self.lab.await_status(&job, |status| status["state"] == "Failed" || status["state"] == "Succeeded");
        }
        self.lab.ok("restart db web");
        self.judge();
        assert_eq!(self.daemon.end(libc::SIGTERM), 0);
        self.lab.sh("for lock in lock-*; do flock --nonblock $lock true || { echo $lock is held; exit 1; }; done");
    }
}

fn start_daemon(lab: &Lab, disk: &Running) -> Running {
    let (dir, as_user) = (lab.path(""), AS_USER.join(" "));
    let script =
        format!("cd {}; exec {as_user} ./bin daemon --config dacapo.toml --state-dir disk/state", dir.display());
    let arguments = ["--mount", "--target", &disk.pid().to_string(), "sh", "-ec", &script];
    let daemon = lab.daemon_by(lab.program("nsenter", &arguments).stdout(Stdio::null()));
    // The last keeper's controller may still be answering.
    let keeper = || {
        Some(
            serde_json::from_str::<serde_json::Value>(&lab.dacapo("status --json").out).ok()?["daemon"]["keeper_pid"]
                .take(),
        )
    };
    await_until(keeper, |keeper| *keeper == Some(daemon.pid().into()));
    daemon
}

/// Prints how to do it again, if the test fails.
struct Replay {
    seed: u64,
    steps: Vec<Step>,
}

impl Drop for Replay {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- SEED={}", self.seed);
            self.steps.iter().for_each(|step| eprintln!("{step:?}"));
        }
    }
}

#[test]
fn no_mix_of_commands_and_faults_breaks_a_promise() {
    if !have(&["root", "unshare", "nsenter", "setpriv", "prlimit", "flock", "timeout"]) {
        return;
    }
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let mut replay = Replay {
        seed: variable("SEED").or(variable("CHAOS_SECONDS").map(|_| fastrand::u64(..))).unwrap_or(USUAL_SEED),
        steps: Vec::new(),
    };
    let (mut rng, lab) = (Rng::with_seed(replay.seed), Lab::new());
    let mut chaos = Chaos::begin(&lab);
    let until = Instant::now() + Duration::from_secs(variable("CHAOS_SECONDS").unwrap_or(25));
    while Instant::now() < until {
        replay.steps.push(Step::random(&mut rng));
        chaos.take(replay.steps.last().unwrap());
        chaos.judge();
    }
    chaos.end();
}
