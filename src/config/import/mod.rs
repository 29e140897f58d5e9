//! Converting other supervisors' configs into TOML.

pub mod procfile;
pub mod supervisord;
pub mod systemd;
mod toml_text;
