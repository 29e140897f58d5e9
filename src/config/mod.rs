//! Turning files and flags into a validated spec, or into a report of everything that is wrong with them.
//!
//! `syntax` parses the files. `tables`, `flags` and `manifest` read them into the builders of `builder`, the first two
//! by the rows of `keys`. `input` runs these steps in order.

mod builder;
mod descheduler;
pub mod env_file;
mod files;
mod flags;
mod import;
mod input;
mod keys;
mod machine;
mod manifest;
mod schema;
mod shown;
mod syntax;
mod tables;

pub(crate) use builder::config::ConfigBuilder;
pub(crate) use builder::process::ProcessBuilder;
pub use files::is_stdin;
pub use flags::{MAIN, Setting};
pub use import::procfile;
pub use import::supervisord;
pub use import::systemd;
pub(crate) use input::Parsed;
pub use input::{DaemonPid, Input, Loaded, Origin};
pub use machine::Machine;
pub use schema::{key_paths, schema};
pub use shown::without_variables;
pub(crate) use syntax::budget;
pub use syntax::field::WHOLE_BINARY_HELP;
pub use syntax::report::{Report, ReportStyle, Source};
