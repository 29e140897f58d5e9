//! TCP probes, which pass if a connection is accepted.

use std::net::SocketAddr;

use super::connection::{connect, port_of};
use super::error::classify;
use crate::policy::ProbeResult;

pub async fn tcp(address: &str, resolved: &[SocketAddr]) -> ProbeResult {
    let connected = async { connect(resolved, port_of(address)?).await };
    connected.await.map_or_else(classify, |(_, peer)| ProbeResult::Passed(format!("connected to {peer}")))
}
