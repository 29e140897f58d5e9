//! The commands for the private network.

use super::error::Error;
use crate::control::Failure;
use crate::network::host;

/// Carries out the job that the controller has put on stdin.
pub fn set_up() -> Result<(), Error> {
    let job = serde_json::from_reader(std::io::stdin().lock()).map_err(|error| Failure::new(error.to_string()))?;
    let done = host::run(&job).map_err(|error| Failure::new(error.to_string()))?;
    Ok(super::screen::print_json(&done)?)
}
