//! Converting other supervisors' configs into TOML.

pub mod supervisord;
