//! Converting other supervisors' configs into TOML.

pub mod supervisord;
pub mod systemd;
