//! The built binary, on real processes.

mod commands;
mod config;
mod containers;
mod docs;
mod faults;
mod fresh;
mod hooks;
mod http;
mod images;
mod lab;
mod logs;
mod manifests;
mod pods;
mod probes;
mod registry;
mod reload;
mod resources;
mod run;
mod stack;
mod survival;
mod systemd;
mod upgrade;
