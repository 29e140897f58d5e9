//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use super::passed_on::PassedOn;
use super::screen::Format;
use crate::config::{Input, Origin, Setting};
use crate::control::Targets;
use crate::policy::State;
use crate::spec::duration;
use crate::spec::words::{Word, nearest, same_word};

/// A process and container supervisor that tells a clean loop from a crash
#[derive(Parser)]
#[command(
    name = "dacapo",
    version,
    max_term_width = 110,
    after_help = "Example:\n  dacapo run -- sh -c 'echo working; sleep 0.2'"
)]
pub struct Cli {
    /// The daemon's directory [default: /var/lib/dacapo for root, else $XDG_STATE_HOME/dacapo]
    #[arg(long, global = true, value_name = "DIR", display_order = 100, long_help = STATE_DIR_HELP)]
    pub state_dir: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

const STATE_DIR_HELP: &str = "The daemon's directory. Without this flag it is $DACAPO_STATE_DIR, else /var/lib/dacapo for root and \
    $XDG_STATE_HOME/dacapo for others. Where `up` is running, commands use its directory unless one is named. \
    `run` keeps no state unless this flag is given";

#[derive(Subcommand)]
pub enum Command {
    /// Supervise one command, with no config file
    #[command(after_help = "Example:\n  dacapo run --restart OnFailure --backoff-limit 6 -- ./migrate up")]
    Run(RunArgs),
    /// Supervise the processes of a config, in the foreground
    #[command(after_help = "Example:\n  dacapo daemon --config /etc/dacapo/dacapo.toml")]
    Daemon {
        #[command(flatten)]
        config: ConfigFlag,
        /// Serve /metrics, /healthz and /readyz on this address, whatever the config says
        #[arg(long, value_name = "HOST:PORT")]
        listen: Option<String>,
        #[command(flatten)]
        network: NetworkFlag,
        /// Exit when nothing more will start by itself: with 0 if all succeeded
        #[arg(long)]
        until_done: bool,
    },
    /// Run this folder's dacapo.toml or Procfile, and show its output, until Ctrl-C
    #[command(after_help = "Example:\n  dacapo up")]
    Up {
        /// The config or Procfile [default: ./dacapo.toml, else ./Procfile]
        #[arg(short, long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Validate a config
    #[command(after_help = "Example:\n  dacapo check --config dacapo.toml --json")]
    Check {
        #[command(flatten)]
        config: ConfigFlag,
        #[command(flatten)]
        network: NetworkFlag,
        /// Print the settings in effect
        #[arg(long)]
        json: bool,
    },
    /// Show what would follow some exits, beside what the kubelet would do
    #[command(after_help = "Example:\n  dacapo simulate --exits '0@2s*3,1*8'")]
    Simulate(Simulate),
    /// Show the state of processes
    #[command(after_help = "Example:\n  dacapo status --state CrashLoopBackOff")]
    Status {
        /// Names, globs or @TAGs [default: all]
        names: Vec<String>,
        /// Only those in this state
        #[arg(long, value_parser = state)]
        state: Option<State>,
        /// Exit 1 unless each is ready, in a clean loop, succeeded or waiting for its slot
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        json: JsonFlag,
    },
    /// Watch processes live, and start, stop and restart them
    #[command(after_help = "Example:\n  dacapo top")]
    Top,
    /// List the latest runs of a process, oldest first
    #[command(after_help = "Example:\n  dacapo history worker")]
    History {
        name: String,
        #[command(flatten)]
        json: JsonFlag,
    },
    /// Say why a process is in its state, and what happens next
    #[command(after_help = "Example:\n  dacapo explain worker")]
    Explain { name: String },
    /// Print the output of processes, merged by time
    #[command(after_help = "Example:\n  dacapo logs --previous --tail 20 worker\n  dacapo logs --since 10m web worker")]
    Logs(Logs),
    /// Print the latest changes of state
    #[command(after_help = "Example:\n  dacapo events web --since 1h")]
    Events {
        /// Names, globs or @TAGs; a name may be of a process that has been removed
        names: Vec<String>,
        /// Only those since then: a duration such as 10m, or an RFC 3339 time
        #[arg(long, value_name = "TIME", value_parser = super::moment::parse)]
        since: Option<jiff::Timestamp>,
        /// Go on printing new ones
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        json: JsonFlag,
    },
    /// Start processes now, clearing their back-off and limits
    #[command(after_help = "Example:\n  dacapo start worker")]
    Start {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        no_wait: NoWaitFlag,
        #[command(flatten)]
        until_done: UntilDoneFlag,
    },
    /// Undo a stop, without running a job now
    #[command(after_help = "Example:\n  dacapo resume backup")]
    Resume {
        #[command(flatten)]
        selection: Selection,
    },
    /// Stop processes, and keep them stopped until `start` or `resume`
    #[command(after_help = "Example:\n  dacapo stop @batch")]
    Stop {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        no_wait: NoWaitFlag,
    },
    /// End the runs of processes and start new ones, clearing their back-off and limits
    #[command(after_help = "Example:\n  dacapo restart --rolling=2 'web*'")]
    Restart {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        no_wait: NoWaitFlag,
        #[command(flatten)]
        until_done: UntilDoneFlag,
        /// Take N at a time, each until it is ready, and halt at the first crash
        #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1", conflicts_with = "no-wait")]
        rolling: Option<NonZeroUsize>,
    },
    /// Clear back-off and limits, and start what was waiting or had failed
    #[command(after_help = "Example:\n  dacapo reset --state Flapping")]
    Reset {
        #[command(flatten)]
        selection: Selection,
    },
    /// Send a signal to the main process of each
    #[command(
        after_help = "Example:\n  dacapo signal web HUP",
        override_usage = "dacapo signal [OPTIONS] <NAME>... <SIGNAL>"
    )]
    Signal {
        /// Names, globs or @TAGs, and last a signal such as HUP or 10
        #[arg(required = true, value_name = "NAME... SIGNAL")]
        words: Vec<String>,
        /// Only those in this state
        #[arg(long, value_parser = state)]
        state: Option<State>,
    },
    /// Run a command as a running process's user, with its variables, and in its container if it has one
    #[command(after_help = "Example:\n  dacapo exec cache -- redis-cli ping")]
    Exec {
        /// One process, or one replica
        name: String,
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// Wait until processes are in a state, or are ready
    #[command(after_help = "Example:\n  dacapo wait migrate --for Succeeded --timeout 5m")]
    Wait {
        /// Names, globs or @TAGs
        #[arg(required = true)]
        names: Vec<String>,
        /// A state, or `ready`
        #[arg(long = "for", value_name = "STATE", value_parser = goal)]
        goal: Goal,
        /// Exit 1 after this long
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        timeout: Option<Duration>,
    },
    /// Read the config again, and touch only what has changed; or reload the processes that are named
    #[command(after_help = "Example:\n  dacapo reload --rolling --rollback\n  dacapo reload nginx")]
    Reload(ReloadArgs),
    /// Have the daemon become the binary that is installed now, restarting no workload
    #[command(after_help = "Example:\n  install dacapo /usr/bin/dacapo && dacapo upgrade")]
    Upgrade,
    /// Stop every process, and then the daemon
    #[command(after_help = "Example:\n  dacapo shutdown")]
    Shutdown,
    /// Pull, list and prune container images
    #[command(subcommand, after_help = "Example:\n  dacapo image pull nginx:1.27")]
    Image(ImageCommand),
    /// List and remove the volumes that last
    #[command(subcommand, after_help = "Example:\n  dacapo volume list")]
    Volume(VolumeCommand),
    /// Show the addresses of pods and Services on the private network
    #[command(after_help = "Example:\n  dacapo network --json")]
    Network {
        #[command(flatten)]
        json: JsonFlag,
    },
    /// Look at this node's pods, and see to nodes that are shut down
    #[command(after_help = "Example:\n  dacapo node explain worker-3")]
    Node(NodeArgs),
    /// Copy this binary, as an init container does for the container after it
    #[command(after_help = "Example:\n  dacapo install /tools/")]
    Install {
        /// Write the small static binary that has only `run`, in place of this one
        #[arg(long)]
        run_only: bool,
        /// A folder, or the copy's own path
        #[arg(value_name = "DEST")]
        destination: PathBuf,
    },
    /// Print Kubernetes manifests with their containers under `dacapo run`, so that a clean exit is no crash
    #[command(after_help = "Example:\n  dacapo inject --image registry.example/dacapo:VERSION worker.yaml")]
    Inject(InjectArgs),
    /// Print another supervisor's config as dacapo's
    #[command(subcommand, after_help = "Example:\n  dacapo import supervisord /etc/supervisor/supervisord.conf")]
    Import(Import),
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  source <(dacapo completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of the config, for editors
    #[command(after_help = "Example:\n  dacapo schema > dacapo.schema.json")]
    Schema,
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(name = crate::controller::upgrade::CHECK_COMMAND, hide = true)]
    CheckUpgrade,
    #[command(name = crate::network::host::COMMAND, hide = true)]
    SetUpNetwork,
}

#[derive(Parser)]
pub struct ShimArgs {
    pub bundle: PathBuf,
    pub pid_file: PathBuf,
    pub task: crate::container::shim::Task,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub flags: RunFlags,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

// `inject` takes these too, and passes them on.
#[derive(Args)]
pub struct RunFlags {
    #[command(flatten)]
    policy: PolicyFlags,
    /// Delete all that is in this folder between runs, but not before the first or after the last. May be repeated
    #[arg(long, value_name = "DIR")]
    pub clean: Vec<String>,
    /// Serve /metrics, /healthz and /readyz on this address
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
}

impl RunFlags {
    pub fn settings(&self) -> Vec<Setting> {
        let mut settings = self.policy.settings();
        settings.extend(self.clean.iter().map(|folder| Setting::text("--clean", "clean", folder)));
        settings
    }

    pub fn input(&self, command: Vec<String>, has_state_dir: bool) -> Input {
        let listen = self.listen.iter().map(|address| Setting::new("--listen", "listen", address));
        let origin = Origin::Command { command, settings: self.settings(), has_state_dir };
        Input { daemon_flags: listen.collect(), ..Input::new(origin) }
    }
}

#[derive(Args)]
pub struct InjectArgs {
    /// The image that has dacapo in it, as the cluster pulls it
    #[arg(long)]
    pub image: String,
    /// Wrap only the containers with this name; may be repeated
    #[arg(long, value_name = "NAME")]
    pub container: Vec<String>,
    /// In reading an image's entry point, allow any certificate and plain HTTP for this registry or subnet
    #[arg(long, value_name = "HOST:PORT")]
    pub insecure_registry: Vec<String>,
    /// The manifests, as YAML or JSON, or - for stdin
    #[arg(default_value = "-")]
    pub file: PathBuf,
    #[command(flatten)]
    pub run: PassedOn<RunFlags>,
}

#[derive(Args)]
pub struct NetworkFlag {
    /// The network of the containers that name none, `host` or `private`, whatever daemon.network says
    #[arg(long, value_name = "NETWORK")]
    network: Option<String>,
}

impl NetworkFlag {
    pub fn setting(&self) -> Option<Setting> {
        self.network.as_ref().map(|network| Setting::new("--network", "network", network))
    }
}

#[derive(Subcommand)]
pub enum Import {
    /// Convert a Procfile, with the ports and the .env that `up` gives it
    #[command(after_help = "Example:\n  dacapo import procfile > dacapo.toml")]
    Procfile {
        #[arg(default_value = crate::config::procfile::NAME)]
        file: PathBuf,
    },
    /// Convert a supervisord.conf, with what it includes. Run it with supervisord's directory and environment
    #[command(after_help = "Example:\n  dacapo import supervisord /etc/supervisor/supervisord.conf > dacapo.toml")]
    Supervisord { file: PathBuf },
    /// Convert systemd services, with their drop-ins, timers and sockets
    #[command(after_help = "Example:\n  dacapo import systemd /lib/systemd/system/nginx.service > nginx.toml")]
    Systemd {
        /// A service, timer or socket. For a template, name an instance, as in postgresql@15-main.service
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Get images from a registry, an OCI layout or an archive
    #[command(after_help = "Example:\n  dacapo image pull nginx:1.27 docker-archive:app.tar")]
    Pull {
        #[arg(required = true, value_name = "IMAGE")]
        names: Vec<String>,
        /// Allow any certificate and plain HTTP for this registry or subnet, as for loopback
        #[arg(long, value_name = "HOST:PORT")]
        insecure_registry: Vec<String>,
        /// If the registry is down and the image is here, only warn
        #[arg(long)]
        allow_stale: bool,
        /// Read a pod's imagePullSecrets from stdin, as the daemon writes them
        #[arg(long, hide = true)]
        logins_on_stdin: bool,
    },
    /// List the images that are here
    #[command(after_help = "Example:\n  dacapo image list --json")]
    List {
        #[command(flatten)]
        json: JsonFlag,
    },
    /// Remove the images and layers that the daemon does not need
    #[command(after_help = "Example:\n  dacapo image prune")]
    Prune {
        /// If no daemon is running, remove them all
        #[arg(long)]
        all: bool,
        /// Say what would be removed, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove images that are not in use
    #[command(after_help = "Example:\n  dacapo image rm nginx:1.26")]
    Rm {
        #[arg(required = true, value_name = "IMAGE")]
        names: Vec<String>,
    },
}

#[derive(Args)]
pub struct NodeArgs {
    /// Reach the cluster as this config's [kubernetes] table says [default: by $KUBECONFIG]
    #[arg(short, long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(subcommand)]
    pub command: NodeCommand,
}

#[derive(Subcommand)]
pub enum VolumeCommand {
    /// List the volumes, and the processes that use each
    #[command(after_help = "Example:\n  dacapo volume list --json")]
    List {
        #[command(flatten)]
        json: JsonFlag,
    },
    /// Delete volumes that are not in use, with all their files
    #[command(after_help = "Example:\n  dacapo volume rm data-db-2")]
    Rm {
        #[arg(required = true, value_name = "VOLUME")]
        names: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Show the restarts of this node's pods, by cause
    #[command(after_help = "Example:\n  dacapo node pods")]
    Pods {
        /// Ask the API server about this node, in place of the daemon
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        #[command(flatten)]
        json: JsonFlag,
    },
    /// Record on this host's Node that it is powering off, with no pod left on it
    #[command(after_help = "Example:\n  dacapo node announce-shutdown --config /etc/dacapo/dacapo.toml --timeout 1m")]
    AnnounceShutdown {
        /// This host's Node [default: the config's, or $NODE_NAME]
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// Wait this long for the kubelet, pods and volumes to go, the grace included [default: 0s, or with
        /// --stop-pods a minute more than the grace]
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        timeout: Option<Duration>,
        /// Once the kubelet has gone, end the processes of its pods and unmount their volumes
        #[arg(long)]
        stop_pods: bool,
        /// Give the processes of pods this long between TERM and KILL
        #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "30s")]
        #[arg(requires = "stop_pods")]
        grace: Duration,
        /// Do nothing unless systemd is powering off, and not rebooting
        #[arg(long)]
        if_powering_off: bool,
        /// The kubelet's root directory
        #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
        kubelet_dir: PathBuf,
    },
    /// Say why a node's pods are stuck
    #[command(after_help = "Example:\n  dacapo node explain worker-3")]
    Explain { node: String },
    /// Give your word that a node is off, so that its pods may run elsewhere
    ///
    /// It first watches the node's Lease for one duration, usually 40s, and refuses if that is renewed.
    #[command(after_help = "Example:\n  dacapo node confirm-down worker-3")]
    ConfirmDown {
        node: String,
        /// Withdraw the word, and remove the taint if dacapo has added it
        #[arg(long)]
        undo: bool,
    },
}

#[derive(Args)]
pub struct ConfigFlag {
    /// The config file [default: $DACAPO_CONFIG, else /etc/dacapo/dacapo.toml]
    #[arg(short = 'c', long = "config", value_name = "FILE")]
    path: Option<PathBuf>,
}

impl ConfigFlag {
    pub fn path(self) -> PathBuf {
        super::load::config_path(self.path)
    }
}

#[derive(Args)]
pub struct JsonFlag {
    /// Print JSON
    #[arg(id = "json", long)]
    on: bool,
}

impl JsonFlag {
    pub fn format(&self) -> Format {
        if self.on { Format::Json } else { Format::Text }
    }
}

#[derive(Args)]
pub struct UntilDoneFlag {
    /// Wait until each new run has ended, and fail unless it exited clean
    #[arg(id = "until-done", long, conflicts_with = "no-wait")]
    pub on: bool,
}

#[derive(Args)]
pub struct ReloadArgs {
    /// Send these processes their reload.signal, or run their reload.command, and leave the config alone
    #[arg(value_name = "NAME", conflicts_with_all = ["dry_run", "wait", "rolling", "rollback"])]
    pub names: Vec<String>,
    /// Only list what would start, stop and restart
    #[arg(long)]
    pub dry_run: bool,
    /// Wait until all that it starts is ready or has succeeded, and fail otherwise
    #[arg(long)]
    pub wait: bool,
    /// Restart those that have changed N at a time, each until it is ready, and halt at the first crash
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub rolling: Option<NonZeroUsize>,
    /// If the rollout halts, put the last good config back in force
    #[arg(long, requires = "rolling")]
    pub rollback: bool,
}

#[derive(Args)]
pub struct NoWaitFlag {
    /// Return at once, without waiting to see how it goes
    #[arg(id = "no-wait", long)]
    pub on: bool,
}

#[derive(Args)]
pub struct Selection {
    /// Names, globs or @TAGs
    #[arg(required_unless_present = "state")]
    names: Vec<String>,
    /// Only those in this state
    #[arg(long, value_parser = state)]
    state: Option<State>,
}

impl From<Selection> for Targets {
    fn from(Selection { names, state }: Selection) -> Self {
        Self { patterns: names, state }
    }
}

#[derive(Args)]
pub struct PolicyFlags {
    /// Always, OnFailure or Never [default: Always]
    #[arg(long, value_name = "POLICY")]
    restart: Option<String>,
    /// Allow this many restarts, clean ones too
    #[arg(long, value_name = "N")]
    max_restarts: Option<String>,
    /// Allow this many retries after crashes
    #[arg(long, value_name = "N")]
    backoff_limit: Option<String>,
    /// dacapo or kubelet [default: dacapo]
    #[arg(long)]
    profile: Option<String>,
    /// Set any process key, such as backoff.max=30s
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl PolicyFlags {
    pub fn settings(&self) -> Vec<Setting> {
        let named = [
            ("restart", &self.restart),
            ("max_restarts", &self.max_restarts),
            ("backoff_limit", &self.backoff_limit),
            ("profile", &self.profile),
        ];
        let named = named.into_iter().filter_map(|(key, value)| {
            Some(Setting::new(&format!("--{}", key.replace('_', "-")), key, value.as_ref()?))
        });
        named
            .chain(
                self.set.iter().map(|assignment| Setting { flag: "--set".to_owned(), assignment: assignment.clone() }),
            )
            .collect()
    }
}

#[derive(Args)]
pub struct Simulate {
    /// The exits, each as CODE[@DURATION][*COUNT], separated by commas
    #[arg(long, value_name = "LIST")]
    pub exits: String,
    /// Take the settings of the process NAME in this config
    #[arg(short, long, value_name = "FILE", requires = "name", conflicts_with = "PolicyFlags")]
    pub config: Option<PathBuf>,
    /// The process in the config, which is $DACAPO_CONFIG without --config
    #[arg(conflicts_with = "PolicyFlags")]
    pub name: Option<String>,
    #[command(flatten)]
    pub policy: PolicyFlags,
    #[command(flatten)]
    pub json: JsonFlag,
}

#[derive(Args)]
pub struct Logs {
    /// Names, globs or @TAGs
    #[arg(required = true, value_name = "NAME")]
    pub names: Vec<String>,
    /// Only lines from this time on: a duration before now, such as 10m, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = super::moment::parse)]
    pub since: Option<jiff::Timestamp>,
    /// Only lines up to this time, which is written as for --since
    #[arg(long, value_name = "TIME", value_parser = super::moment::parse)]
    pub until: Option<jiff::Timestamp>,
    /// Only the output of this run, as `history` numbers them
    #[arg(long, value_name = "N", conflicts_with = "previous", value_parser = clap::value_parser!(u64).range(1..))]
    pub run: Option<u64>,
    /// Go on printing new output, across runs and from new processes that match
    #[arg(short, long)]
    pub follow: bool,
    /// Only the output of the last run that ended
    #[arg(short, long, conflicts_with = "follow")]
    pub previous: bool,
    /// Only the last N lines of each process
    #[arg(short = 'n', long, value_name = "N")]
    pub tail: Option<usize>,
    /// Begin each line with its time
    #[arg(short, long)]
    pub timestamps: bool,
}

/// What `wait` waits for.
#[derive(Clone, Copy)]
pub enum Goal {
    Ready,
    State(State),
}

#[derive(Debug, thiserror::Error)]
enum UnknownState {
    #[error("did you mean {0}?")]
    Misspelt(String),
    #[error("the states are {}", State::spellings().join(", "))]
    Unrecognised,
}

fn goal(text: &str) -> Result<Goal, UnknownState> {
    if same_word(text, "ready") { Ok(Goal::Ready) } else { state(text).map(Goal::State) }
}

fn state(text: &str) -> Result<State, UnknownState> {
    State::parse(text).ok_or_else(|| match nearest(text, State::spellings()) {
        Some(state) => UnknownState::Misspelt(state.to_string()),
        None => UnknownState::Unrecognised,
    })
}
