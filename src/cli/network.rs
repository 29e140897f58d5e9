//! The commands for the private network.

use std::io::{self, Write};

use super::error::Error;
use super::screen::{Format, or_dash, print_json, print_table};
use crate::control::client::Client;
use crate::control::{Failure, NetworkOverview, PodAddress, Request};
use crate::network::{LivePort, LiveService, host};
use crate::spec::ServiceKind;

/// Fails if the network is not as the config says.
pub fn show(client: &Client, format: Format) -> Result<(), Error> {
    for overview in client.query::<NetworkOverview>(&Request::Network)? {
        match format {
            Format::Json => print_json(&overview)?,
            Format::Text => {
                print_table(&["POD", "ADDRESS", "PUBLISHED"], overview.pods.iter().map(pod_row))?;
                writeln!(io::stdout())?;
                let header = ["SERVICE", "NAMESPACE", "ADDRESS", "PORTS", "PUBLISHED", "PODS"];
                print_table(&header, overview.services.iter().map(service_row))?;
            }
        }
        if !overview.troubles.is_empty() {
            return Err(Failure::new(overview.troubles.join("; ")).into());
        }
    }
    Ok(())
}

fn pod_row(PodAddress { name, address, ports }: &PodAddress) -> Vec<String> {
    let ports = ports.iter().map(|port| format!("{} to {}", port.host, port.container_port));
    vec![name.to_string(), address.to_string(), list(ports)]
}

fn service_row(service: &LiveService) -> Vec<String> {
    let each = |port: &LivePort| format!("{}/{}", port.port, port.protocol);
    let (address, ports) = match &service.kind {
        ServiceKind::ClusterIp | ServiceKind::Headless => {
            (or_dash(service.address), list(service.ports.iter().map(each)))
        }
        ServiceKind::AllPorts => (or_dash(service.address), "all".to_owned()),
        ServiceKind::ExternalName(name) => (name.clone(), list([])),
    };
    let published =
        service.ports.iter().flat_map(|it| it.published.iter().map(|host| format!("{host} to {}", it.port)));
    let pods = service.endpoints.iter().map(|endpoint| endpoint.pod.to_string());
    vec![service.name.clone(), service.namespace.clone(), address, ports, list(published), list(pods)]
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    or_dash(Some(Vec::from_iter(items).join(", ")).filter(|text| !text.is_empty()))
}

/// Carries out the job that the controller has put on stdin.
pub fn set_up() -> Result<(), Error> {
    let job = serde_json::from_reader(io::stdin().lock()).map_err(|error| Failure::new(error.to_string()))?;
    let done = host::run(&job).map_err(|error| Failure::new(error.to_string()))?;
    Ok(super::screen::print_json(&done)?)
}
