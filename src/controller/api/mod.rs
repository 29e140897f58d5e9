//! The daemon's two interfaces: the control socket, and HTTP.

mod accept;
mod control;
mod env_files;
mod event_patterns;
mod events;
mod exec;
mod http;
mod operations;
mod process_reloads;
mod queries;
mod requests;
mod scrapes;
mod seats;
mod users;

pub use control::ControlServer;
pub use events::RecentEvents;
pub use exec::Execs;
pub use http::HttpServer;
pub use process_reloads::ProcessReloads;
pub use queries::View;
pub use requests::Session;
