//! One config under supervisord and under dacapo, through the same faults; and the manual's cut-over.

use std::collections::BTreeMap;
use std::process::Stdio;

use crate::docs::page;
use crate::lab::*;

const CONTROL: &str = "\
[unix_http_server]
file = %(here)s/control.sock
[supervisorctl]
serverurl = unix://%(here)s/control.sock
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[supervisord]
nodaemon = true
childlogdir = %(here)s
";

/// Each program notes its starts in a file that has its name. `startsecs` leaves room for a slow machine.
const PROGRAMS: [(&str, &str, &str); 9] = [
    ("db", "test ! -e outage && exec sleep 1000", "priority = 1\nstartretries = 1"),
    ("web", "exec sleep 1000", "priority = 2\nautorestart = true"),
    ("reader", "exec cat", ""),
    ("quick", "exit 0", "autorestart = false\nstartretries = 1"),
    ("once", "exec sleep 1000", "autorestart = false"),
    ("job", "exit 2", "startsecs = 0\nexitcodes = 0,2"),
    ("manual", "exec sleep 1000", "autostart = false"),
    // Every other start fails, so only a count that a good start clears stays within one retry.
    ("shaky", "test $(($(wc -l < shaky) %% 2)) = 0 && exec sleep 1000", "startretries = 1"),
    ("crasher", "test $(wc -l < crasher) -gt 11 && exec sleep 1000", "startsecs = 0"),
];

enum Supervisor {
    Supervisord,
    Dacapo,
}

struct Site {
    lab: Lab,
    supervisor: Supervisor,
}

impl Site {
    fn new(supervisor: Supervisor) -> Self {
        let lab = Lab::new();
        let programs = PROGRAMS.map(|(name, script, options)| {
            let startsecs = if options.contains("startsecs") { "" } else { "startsecs = 3" };
            format!("[program:{name}]\ncommand = sh -c 'echo $$ >> {name}; {script}'\n{startsecs}\n{options}\n")
        });
        lab.write("supervisord.conf", CONTROL.to_owned() + &programs.concat());
        lab.configure(&lab.ok("import supervisord supervisord.conf"));
        Self { lab, supervisor }
    }

    fn start(&self) -> Running {
        match self.supervisor {
            Supervisor::Supervisord => start_supervisord(&self.lab),
            Supervisor::Dacapo => self.lab.daemon(),
        }
    }

    /// The state of each program, in supervisord's words.
    fn states(&self) -> BTreeMap<String, String> {
        match self.supervisor {
            Supervisor::Supervisord => {
                let status = run(&mut self.lab.program("supervisorctl", &["-c", "supervisord.conf", "status"])).out;
                let rows = status.lines().map(|line| line.split_whitespace().map(str::to_owned));
                rows.filter_map(|mut words| words.next().zip(words.next())).collect()
            }
            Supervisor::Dacapo => {
                let status = self.lab.json("status");
                let translated = status["processes"].as_array().unwrap().iter().map(|process| {
                    let state = match text(&process["state"]) {
                        "Running" if process["ready"] == true => "RUNNING",
                        "Failed" if process["reason"] == "BackoffLimitExceeded" => "FATAL",
                        "Failed" | "Succeeded" => "EXITED",
                        "Stopped" => "STOPPED",
                        other => other,
                    };
                    (text(&process["name"]).to_owned(), state.to_owned())
                });
                translated.collect()
            }
        }
    }

    /// Awaits the state of each program and the number of its starts so far, in the order of `PROGRAMS`.
    #[track_caller]
    fn settles_at(&self, expected: &str) {
        // supervisorctl is slow, so it is asked only once the starts are there.
        let starts = expected.split(' ').map(|word| word.split_once('/').unwrap().1.parse().unwrap());
        for ((name, ..), count) in PROGRAMS.iter().zip(starts) {
            self.lab.await_lines(name, count);
        }
        let look = || {
            let states = self.states();
            let state = |name: &str| states.get(name).map_or("?", String::as_str);
            PROGRAMS.map(|(name, ..)| format!("{}/{}", state(name), self.lab.lines(name).len())).join(" ")
        };
        await_until(look, |found| found == expected);
    }

    fn crash(&self, names: &[&str]) {
        for name in names {
            kill(self.lab.lines(name).last().unwrap().parse().unwrap(), libc::SIGKILL);
        }
    }

    fn goes_through_the_faults(&self) {
        let mut daemon = self.start();
        self.settles_at("RUNNING/1 RUNNING/1 RUNNING/1 FATAL/2 RUNNING/1 EXITED/1 STOPPED/0 RUNNING/2 RUNNING/12");

        self.lab.write("outage", "");
        self.crash(&["db", "once", "shaky"]);
        self.settles_at("FATAL/3 RUNNING/1 RUNNING/1 FATAL/2 EXITED/1 EXITED/1 STOPPED/0 RUNNING/4 RUNNING/12");
        self.crash(&["web", "shaky"]);
        self.settles_at("FATAL/3 RUNNING/2 RUNNING/1 FATAL/2 EXITED/1 EXITED/1 STOPPED/0 RUNNING/6 RUNNING/12");

        daemon.end(libc::SIGTERM);
        daemon = self.start();
        self.settles_at("FATAL/5 RUNNING/3 RUNNING/2 FATAL/4 RUNNING/2 EXITED/2 STOPPED/0 RUNNING/8 RUNNING/13");

        daemon.end(libc::SIGTERM);
        self.lab.sh("rm outage");
        daemon = self.start();
        self.settles_at("RUNNING/6 RUNNING/4 RUNNING/3 FATAL/6 RUNNING/3 EXITED/3 STOPPED/0 RUNNING/10 RUNNING/14");

        // A power cut ends the daemon and its programs together.
        daemon.end(libc::SIGKILL);
        if let Supervisor::Supervisord = self.supervisor {
            // `reader` ends by itself, with its stdin.
            self.crash(&["db", "web", "once", "shaky", "crasher"]);
        }
        daemon = self.start();
        self.settles_at("RUNNING/7 RUNNING/5 RUNNING/4 FATAL/8 RUNNING/4 EXITED/4 STOPPED/0 RUNNING/12 RUNNING/15");
        daemon.end(libc::SIGTERM);
    }
}

fn start_supervisord(lab: &Lab) -> Running {
    lab.spawn(lab.program("supervisord", &["-c", "supervisord.conf"]).stdout(Stdio::null()))
}

#[test]
fn the_same_faults_and_restarts_of_the_daemon_end_in_the_same_states() {
    if !have(&["supervisord"]) {
        return;
    }
    std::thread::scope(|scope| {
        scope.spawn(|| Site::new(Supervisor::Supervisord).goes_through_the_faults());
        Site::new(Supervisor::Dacapo).goes_through_the_faults();
    });
}

#[test]
fn the_cut_over_keeps_the_config_runs_one_copy_and_stops_at_a_failure() {
    if !have(&["supervisord", "flock"]) {
        return;
    }
    let (lab, packaged) = (Lab::new(), page("config/dacapo.toml"));
    lab.configure(&packaged);
    lab.write("conf.d/own.toml", "process.own.command = 'sleep 1000'");
    let good = format!(
        "{CONTROL}[program:web]\ndirectory = %(here)s\n\
         command = sh -c 'exec 9> lock; flock -n 9 || echo twice >> starts; echo once >> starts; exec sleep 1000'\n"
    );
    lab.write("supervisord.conf", &good);
    let (_daemon, mut supervisord) = (lab.daemon(), start_supervisord(&lab));
    lab.await_lines("starts", 1);
    let own = lab.pid("own");

    let here = lab.path("").display().to_string();
    let steps = page("docs/supervisord.md").split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap().to_owned();
    let steps = steps.replace("/etc/dacapo/", &here).replace("/etc/supervisor/", &here);
    let real_supervisorctl = lab.sh("command -v supervisorctl");
    let supervisorctl = format!("{} -c {here}supervisord.conf", real_supervisorctl.trim());
    lab.write("bin/supervisorctl", format!("#!/bin/sh\nexec {supervisorctl} \"$@\""));
    lab.write("bin/systemctl", format!("#!/bin/sh\necho \"$@\" >> {here}systemctl; exec {supervisorctl} shutdown"));
    lab.sh("chmod +x bin/*; ln -s $DACAPO bin/dacapo");
    let path = format!("{here}bin:{}", std::env::var("PATH").unwrap());
    let cut_over = || run(lab.program("sh", &["-c", &steps]).env("PATH", &path).env("ONLY_IN_THE_SHELL", "1"));

    for fault in ["autorestart = maybe", "environment = A=%(ENV_ONLY_IN_THE_SHELL)s", "[program:own]\ncommand = true"] {
        lab.write("supervisord.conf", format!("{good}{fault}"));
        assert_ne!(cut_over().code, 0, "{fault}");
        assert_eq!((lab.sh("ls conf.d").trim(), &*lab.read("systemctl")), ("own.toml", ""), "{fault}");
        lab.sh(&format!("{supervisorctl} pid web"));
    }

    lab.write("supervisord.conf", &good);
    let ran = cut_over();
    assert_eq!(ran.code, 0, "{ran:#?}");
    supervisord.wait();
    lab.await_status("web", |status| status["ready"] == true);
    assert_eq!(lab.await_lines("starts", 2), ["once", "once"]);
    assert_eq!(lab.lines("systemctl"), ["disable --now supervisor"]);
    assert_eq!((lab.read("dacapo.toml"), lab.pid("own")), (packaged, own));
    assert_ne!(cut_over().code, 0, "a second cut-over would overwrite the file");
}
