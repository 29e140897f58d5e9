//! Writing series in Prometheus's text format.

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

/// Makes a series that serves as a counter or as a gauge, whichever its family is.
pub fn series(labels: &[(&str, &str)], value: f64) -> Metric {
    let pair = |(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).to_owned());
        pair.set_value((*value).to_owned());
        pair
    };
    let (mut counter, mut gauge) = (proto::Counter::default(), proto::Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    let mut metric = Metric::from_label(labels.iter().map(pair).collect());
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

/// Appends a family of series to `text`.
pub fn family(text: &mut String, name: &str, kind: MetricType, help: &str, metrics: Vec<Metric>) {
    let mut family = MetricFamily::default();
    family.set_name(name.to_owned());
    family.set_help(help.to_owned());
    family.set_field_type(kind);
    family.set_metric(metrics);
    // The encoder refuses only a family with no series, which is rightly left out.
    let _ = TextEncoder::new().encode_utf8(&[family], text);
}
