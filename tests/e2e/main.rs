//! The built binary, on real processes.

mod commands;
mod config;
mod docs;
mod faults;
mod fresh;
mod hooks;
mod http;
mod lab;
mod logs;
mod pods;
mod probes;
mod reload;
mod resources;
mod run;
mod stack;
mod survival;
mod systemd;
mod upgrade;
