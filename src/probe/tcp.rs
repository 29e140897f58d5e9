//! TCP probes, which pass if a connection is accepted.

use super::connection::connect;
use crate::policy::Answer;

pub async fn tcp(address: &str) -> Answer {
    connect(address).await.map(|_| format!("connected to {address}")).map_err(|error| error.to_string())
}
