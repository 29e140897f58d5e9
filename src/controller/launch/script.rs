//! Telling a missing program from a script with CRLF line ends. The kernel gives one error for both.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use super::context::Context;
use super::lookups::Lookups;
use crate::controller::driver::RunReport;
use crate::host_check::script::has_crlf_shebang;
use crate::keeper::protocol::{Progress, RunEnd};
use crate::spec::{Exec, RunSettings, Spec};
use crate::sys::spawn::{SpawnError, SpawnStep};

/// The core hears of the run's end no later than this, with or without the cause.
const PATIENCE: Duration = Duration::from_secs(2);
const NOT_FOUND: RunEnd = RunEnd::NotStarted(SpawnError { step: SpawnStep::Exec, errno: libc::ENOENT });

pub struct Scripts {
    context: Rc<Context>,
    readings: JoinSet<(RunReport, Option<String>)>,
}

impl Scripts {
    pub fn new(context: Rc<Context>) -> Self {
        Self { context, readings: JoinSet::new() }
    }

    /// Returns the report, unless its program has to be read first. Then it comes from [`Self::next_examined`].
    pub fn examine(&mut self, report: RunReport, spec: &Spec) -> Option<RunReport> {
        if !matches!(report.state.progress, Progress::Ended { end, .. } if end == NOT_FOUND) {
            return Some(report);
        }
        let Some(process) = spec.processes.get(&report.name).filter(|it| it.exec.container.is_none()) else {
            return Some(report);
        };
        let (context, process) = (self.context.clone(), process.clone());
        self.readings.spawn_local(async move {
            (report, timeout(PATIENCE, blame_line_ends(&context, &process.exec)).await.unwrap_or_default())
        });
        None
    }

    /// Returns a report that was held back, with the message for its failure if line ends are the cause.
    pub async fn next_examined(&mut self) -> Option<(RunReport, Option<String>)> {
        self.readings.join_next().await?.ok()
    }
}

async fn blame_line_ends(context: &Context, exec: &Exec) -> Option<String> {
    // An env file may set the PATH in which the program was looked for.
    let settings = RunSettings::new(exec, &Lookups::make(exec, &context.lookups).await.ok()?.from_env_files);
    let paths = context.inherited.program(&settings, None, None, &Vec::new()).ok()?.paths;
    let (program, dir) = (exec.command.first()?, settings.dir.unwrap_or_default());
    let queue = context.lookups.of(format!("the program {program} in {}", dir.display()));
    let read = move || paths.iter().any(|path| has_crlf_shebang(&dir.join(OsStr::from_bytes(path.as_bytes()))));
    queue.run(PATIENCE, read).await.ok()?.then(|| {
        format!("cannot execute {program}: its #! line ends in CRLF (give it Unix line ends, as dos2unix does)")
    })
}
