//! The built binary, on real processes.

mod commands;
mod config;
mod docs;
mod faults;
mod fresh;
mod http;
mod lab;
mod logs;
mod reload;
mod run;
mod survival;
mod systemd;
mod upgrade;
