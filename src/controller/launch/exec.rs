//! Preparing the command of a `dacapo exec`: a probe's program, with streams of its own and the run's limits.
//!
//! The streams are never the caller's, so nothing that a workload keeps hold of leads to the caller's terminal or files.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::pipe::{PipeFlags, pipe_with};

use super::context::Context;
use super::error::StartError;
use super::lookups::Owner;
use crate::container::shim::{self, ClientCommand, ClientFiles};
use crate::control::exec::{End, Stdio};
use crate::keeper::protocol::{Descriptor, Descriptors, RunId, Spawn, StopPlan, Stream};
use crate::spec::{Exec, Text};
use crate::sys::files::mount;
use crate::sys::spawn::Program;
use crate::sys::stdio::pty;
use crate::sys::{cgroup, descriptors};

pub struct PreparedExec {
    pub spawn: Spawn,
    pub descriptors: Descriptors,
    pub for_client: BTreeMap<End, OwnedFd>,
}

impl PreparedExec {
    pub(super) fn on_host(id: &RunId, program: Program, stdio: &Stdio, owner: Option<Owner>) -> io::Result<Self> {
        let mut prepared = Self::new(id, program);
        match stdio {
            Stdio::Terminal { size, .. } => {
                let (master, slave) = pty::open_with(*size)?;
                descriptors::check_outside_reserve(&slave)?;
                prepared.for_client.insert(End::Terminal, master);
                prepared.descriptors.insert(Descriptor::Stdin, slave);
                prepared.spawn.stdio = [Stream::Given(Descriptor::Stdin); 3];
                prepared.spawn.program.takes_terminal = true;
            }
            Stdio::Pipes | Stdio::SharedOutput => prepared.add_pipes(stdio)?,
        }
        if let Some(Owner { uid, gid }) = owner {
            for stream in prepared.descriptors.values() {
                // Only opening `/dev/stdout` again depends on this.
                let _ = std::os::unix::fs::fchown(stream, Some(uid), Some(gid));
            }
        }
        Ok(prepared)
    }

    pub(super) fn in_container(
        context: &Context,
        name: &str,
        id: &RunId,
        exec: &Exec,
        stdio: &Stdio,
    ) -> Result<Self, StartError> {
        let (shim, pid_file) = context.shim(name, id, shim::Task::ExecForClient)?;
        let (mut prepared, files) = (Self::new(id, Program { nice: exec.nice, ..shim }), ClientFiles(&pid_file));
        let mut command = ClientCommand { command: Text::expose_all(&exec.command), terminal: None, term: None };
        match stdio {
            Stdio::Terminal { size, term } => {
                (command.terminal, command.term) = (Some(*size), term.clone());
                prepared.for_client.insert(End::ConsoleSocket, listen(&files.console_socket())?);
                prepared.spawn.stdio[2] = prepared.add_output(End::Stderr, Descriptor::Stderr)?;
            }
            Stdio::Pipes | Stdio::SharedOutput => prepared.add_pipes(stdio)?,
        }
        files.write(&command)?;
        prepared.spawn.pid_file = Some(pid_file);
        Ok(prepared)
    }

    fn new(id: &RunId, program: Program) -> Self {
        let spawn = Spawn {
            id: id.clone(),
            program,
            stdio: [Stream::Null; 3],
            last_resort: StopPlan { signal: libc::SIGKILL, group: true, grace: Duration::ZERO },
            time_limit: None,
            oom: None,
            meter: None,
            pid_file: None,
            named_by: None,
            fence: None,
        };
        Self { spawn, descriptors: Descriptors::new(), for_client: BTreeMap::new() }
    }

    fn add_pipes(&mut self, stdio: &Stdio) -> io::Result<()> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        self.descriptors.insert(Descriptor::Stdin, reader);
        self.for_client.insert(End::Stdin, writer);
        let stdout = self.add_output(End::Stdout, Descriptor::Stdout)?;
        let is_shared = matches!(stdio, Stdio::SharedOutput);
        let stderr = if is_shared { stdout } else { self.add_output(End::Stderr, Descriptor::Stderr)? };
        self.spawn.stdio = [Stream::Given(Descriptor::Stdin), stdout, stderr];
        Ok(())
    }

    fn add_output(&mut self, end: End, descriptor: Descriptor) -> io::Result<Stream> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        descriptors::check_outside_reserve(&writer)?;
        self.for_client.insert(end, reader);
        self.descriptors.insert(descriptor, writer);
        Ok(Stream::Given(descriptor))
    }
}

/// The socket is bound by way of its folder's descriptor, since the whole path may be too long for an address.
fn listen(path: &Path) -> io::Result<OwnedFd> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = fs::File::open(folder)?;
    Ok(UnixListener::bind(mount::path_of(&folder).join(name))?.into())
}

/// Removes what the command has had to itself.
pub(super) fn clear(context: &Context, name: &str, id: &RunId) {
    for path in context.cgroups.of_exec(name, &id.slot) {
        cgroup::remove(&path);
    }
    if let Some(bundle) = context.folders.containers().ok().and_then(|folders| folders.memory.existing(name)) {
        ClientFiles(&super::context::pid_file(&bundle, id)).remove();
    }
}
