//! Getting credentials from a kubeconfig's `exec` plugin. kube would run one with no time limit, and never kill it.

use std::io::{self, IsTerminal};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode, Kubeconfig};
use serde::Deserialize;
use serde_json::json;

use crate::sys::describe;
use crate::sys::process::limited::{self, Stdin};

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// Credentials are renewed this long before they expire, so that a request which is under way still has them.
const RENEWAL_MARGIN: Duration = Duration::from_secs(30);

/// No message quotes the plugin's output, because that may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    #[error("the kubeconfig's credential plugin has no command")]
    NoCommand,
    #[error("cannot run the credential plugin {command}: {}", describe(.cause))]
    CannotRun { command: String, cause: io::Error },
    #[error("the credential plugin does not answer in {}s, and has been killed", TIME_LIMIT.as_secs())]
    TimedOut,
    #[error("the credential plugin {command} has failed ({status})")]
    Failed { command: String, status: ExitStatus },
    #[error("the credential plugin {command} has not printed an ExecCredential with a status")]
    Malformed { command: String },
}

/// The `status` of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credentials {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Puts a plugin's credentials in the plugin's place. Returns how long they may be used, if they expire.
pub fn resolve(user: &mut AuthInfo) -> Result<Option<Duration>, PluginError> {
    let has_other_credentials =
        user.token.is_some() || user.auth_provider.is_some() || (user.username.is_some() && user.password.is_some());
    let Some(plugin) = user.exec.take().filter(|_| !has_other_credentials) else { return Ok(None) };
    let credentials = run(&plugin)?;
    user.token = credentials.token.filter(|token| !token.is_empty()).map(Into::into);
    if let (Some(certificate), Some(key)) = (credentials.client_certificate_data, credentials.client_key_data)
        && !certificate.is_empty()
    {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    let lifetime = |expiry: Timestamp| Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default();
    Ok(credentials.expiration_timestamp.map(|expiry| lifetime(expiry).saturating_sub(RENEWAL_MARGIN)))
}

fn run(plugin: &ExecConfig) -> Result<Credentials, PluginError> {
    let command = plugin.command.clone().ok_or(PluginError::NoCommand)?;
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut spec = json!({ "interactive": is_interactive });
    if let Some(cluster) = &plugin.cluster {
        spec["cluster"] = json!(cluster);
    }
    let request = json!({ "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec });
    let variables = plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let mut program = Command::new(&command);
    program.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());

    match limited::output(program, if is_interactive { Stdin::Terminal } else { Stdin::Null }, TIME_LIMIT) {
        Ok((status, output)) if status.success() => parse(&output).ok_or(PluginError::Malformed { command }),
        Ok((status, _)) => Err(PluginError::Failed { command, status }),
        Err(cause) if cause.kind() == io::ErrorKind::TimedOut => Err(PluginError::TimedOut),
        Err(cause) => Err(PluginError::CannotRun { command, cause }),
    }
}

/// A plugin may print YAML as well as JSON. The parser of kubeconfigs takes both, and keeps the keys that it does not know.
fn parse(output: &[u8]) -> Option<Credentials> {
    let mut document = Kubeconfig::from_yaml(str::from_utf8(output).ok()?).ok()?;
    serde_json::from_value(document.other.remove("status")?).ok()
}
