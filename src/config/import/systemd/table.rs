//! The lines of one `[process.NAME]`.

use std::time::Duration;

use toml::Value;

use super::unit::values;
use crate::config::import::toml_text::line;

#[derive(Default)]
pub struct Table {
    pub lines: String,
    /// Whether it cannot run as it did until somebody has mended it, and so waits for `dacapo start`.
    pub is_held: bool,
}

impl Table {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.lines += &line(key, value, "");
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    pub fn set_duration(&mut self, key: &str, span: Duration) {
        self.lines += &line(key, values::show(span), if span == values::INFINITY { "no limit" } else { "" });
    }

    /// Writes a list with a line for each table, unless it is empty.
    pub fn set_tables(&mut self, key: &str, tables: Vec<toml::Table>) {
        if !tables.is_empty() {
            let items: String = tables.into_iter().map(|table| format!("  {},\n", Value::Table(table))).collect();
            self.lines += &format!("{key} = [\n{items}]\n");
        }
    }
}

pub fn inline<const N: usize>(pairs: [(&str, Value); N]) -> toml::Table {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
