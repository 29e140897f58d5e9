//! Having a child of the keeper change the host's links and rules.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use super::error::NetworkError;
use crate::controller::keeper::HelperOutput;
use crate::controller::launch::Helpers;
use crate::keeper::protocol::RunEnd;
use crate::network::host::{self, Done, Job, Task};
use crate::spec::Subnet;
use crate::spec::duration::show;

/// A plugin may have to wait for the lock of iptables, and a job may have many pods to take away.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Jobs {
    pub helpers: Helpers,
    pub state_dir: Option<PathBuf>,
    /// A reload may change `daemon.cni_plugins`.
    pub plugins: Rc<RefCell<Option<PathBuf>>>,
}

impl Jobs {
    /// Jobs for the rules have a slot of their own, so that a slow plugin keeps no pod in a Service.
    pub async fn run(&self, subnet: Subnet, task: Task) -> Result<Done, NetworkError> {
        let slot = if matches!(task, Task::Apply(_) | Task::Repair(_)) { "network-rules" } else { "network-links" };
        let job = Job { subnet, plugins: self.plugins.borrow().clone(), state_dir: self.state_dir.clone(), task };
        let input = serde_json::to_vec(&job).map_err(|error| NetworkError::Job(error.to_string()))?;
        let HelperOutput { end, timed_out, text, .. } =
            self.helpers.run_own(slot, &[host::COMMAND.to_owned()], input, PATIENCE).await?;
        let cause = match end {
            RunEnd::Code(0) => match serde_json::from_str::<Done>(&text) {
                Ok(done) => {
                    done.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                    return Ok(done);
                }
                Err(_) => text,
            },
            _ if timed_out => format!("a plugin, nft or iptables has not finished within {}", show(PATIENCE)),
            RunEnd::NotStarted(error) => {
                format!(
                    "cannot make a process: {}",
                    crate::sys::describe(&std::io::Error::from_raw_os_error(error.errno))
                )
            }
            _ if text.is_empty() => "the process that sets it up was killed".to_owned(),
            _ => text.strip_prefix("error: ").unwrap_or(&text).to_owned(),
        };
        Err(NetworkError::Job(cause))
    }
}
