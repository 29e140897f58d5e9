//! Reading TOML and YAML into values that know their place, and reporting what is wrong with them.

pub mod budget;
pub mod command;
pub mod expansion;
pub mod field;
pub mod manifest_field;
pub mod node;
pub mod pattern;
mod place;
mod printable;
pub mod replica;
pub mod report;
mod secrecy;
pub mod shape;
pub mod table;
pub mod text;
pub mod variables;
pub mod yaml;
