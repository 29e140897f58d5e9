//! Writing series in Prometheus's text format.
//!
//! The client libraries first build every series of a family in memory, which is megabytes for a thousand processes.

use std::fmt::Write;

use crate::spec::words::words;

words! {
    pub enum Kind { Counter = "counter", Gauge = "gauge", Histogram = "histogram" }
}

/// A series as it is written, from the end of its name on.
pub struct Series(String);

pub fn series(labels: &[(&str, &str)], value: f64) -> Series {
    let mut text = String::new();
    write_series(&mut text, labels.iter().copied(), value);
    Series(text)
}

/// Appends a family to `text`, unless it has no series.
pub fn family(text: &mut String, name: &str, kind: Kind, help: &str, series: Vec<Series>) {
    if !series.is_empty() {
        text.push_str(&header(name, kind, help));
    }
    for Series(rest) in &series {
        text.extend([name, rest]);
    }
}

pub fn header(name: &str, kind: Kind, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

/// Appends what follows a series's name.
pub fn write_series<'a>(text: &mut String, labels: impl Iterator<Item = (&'a str, &'a str)>, value: f64) {
    let mut separator = "{";
    for (name, value) in labels {
        text.extend([separator, name, "=\""]);
        write_escaped(text, value);
        text.push('"');
        separator = ",";
    }
    if separator == "," {
        text.push('}');
    }
    // Writing to a string cannot fail.
    let _ = writeln!(text, " {value}");
}

fn write_escaped(text: &mut String, mut value: &str) {
    while let Some(at) = value.bytes().position(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
        let special = &value[at..=at];
        text.extend([&value[..at], "\\", if special == "\n" { "n" } else { special }]);
        value = &value[at + 1..];
    }
    text.push_str(value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_series() {
        let mut text = String::new();
        family(&mut text, "none", Kind::Gauge, "Left out.", Vec::new());
        family(
            &mut text,
            "m",
            Kind::Counter,
            "Help.",
            vec![series(&[("a", "é\"\n\\"), ("b", "")], 0.5), series(&[], 2.0)],
        );
        assert_eq!(text, "# HELP m Help.\n# TYPE m counter\nm{a=\"é\\\"\\n\\\\\",b=\"\"} 0.5\nm 2\n");
    }
}
