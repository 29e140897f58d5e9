//! The Prometheus metrics. They are worked out from the records at each scrape, so they survive whatever those do.

mod cluster;
pub mod http;

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

use crate::policy::{Counter, Counters, Outcome, Process, RUN_LENGTH_BUCKETS, Reason, State};
use crate::spec::Name;
use crate::spec::words::Word;

/// A copy of what a scrape needs, so that the text can be made away from the controller's thread.
pub struct Snapshot {
    pub processes: Vec<Sample>,
    pub store_healthy: bool,
    pub controller_restarts: u64,
    pub last_reload_ok: bool,
    pub cluster: crate::policy::node_pods::PodSummary,
}

pub struct Sample {
    name: Name,
    state: State,
    ready: bool,
    backoff: f64,
    last_code: Option<i32>,
    started_at: Option<jiff::Timestamp>,
    last_clean_at: Option<jiff::Timestamp>,
    counters: Counters,
}

impl From<&Process> for Sample {
    fn from(process: &Process) -> Self {
        let record = &process.record;
        Self {
            name: process.name.clone(),
            state: process.state(),
            ready: process.is_ready(),
            backoff: process.backoff().as_secs_f64(),
            last_code: record.last_exit.as_ref().and_then(|exit| exit.code),
            started_at: record.started_at,
            last_clean_at: record.last_clean_at,
            counters: record.counters.clone(),
        }
    }
}

impl Sample {
    fn series(&self, labels: &[(&str, &str)], value: f64) -> Metric {
        series(&[&[("process", &*self.name)], labels].concat(), value)
    }

    fn count(&self, counter: Counter) -> f64 {
        self.counters.get(counter) as f64
    }

    fn restarts(&self) -> Vec<Metric> {
        let cause = |outcome: Outcome| if outcome == Outcome::Stopped { "requested" } else { outcome.as_str() };
        Outcome::ALL
            .iter()
            .map(|outcome| self.series(&[("cause", cause(*outcome))], self.count(Counter::Restarts(*outcome))))
            .collect()
    }

    fn exits(&self) -> Vec<Metric> {
        let counts = Reason::ALL.iter().map(|reason| (*reason, self.count(Counter::Exits(*reason))));
        let shown =
            counts.filter(|(reason, count)| *count > 0.0 || matches!(reason, Reason::Completed | Reason::Error));
        shown
            .map(|(reason, count)| {
                self.series(&[("outcome", reason.outcome().as_str()), ("reason", reason.as_str())], count)
            })
            .collect()
    }

    fn states(&self) -> Vec<Metric> {
        State::ALL
            .iter()
            .map(|state| self.series(&[("state", state.as_str())], f64::from(*state == self.state)))
            .collect()
    }

    fn run_lengths(&self) -> Vec<Metric> {
        let mut runs = 0;
        let bucket = |(index, bound): (usize, &f64)| {
            runs += self.counters.get(Counter::RunsInBucket(index as u8));
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(*bound);
            bucket.set_cumulative_count(runs);
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(RUN_LENGTH_BUCKETS.iter().enumerate().map(bucket).collect());
        histogram.set_sample_count(Reason::ALL.iter().map(|reason| self.counters.get(Counter::Exits(*reason))).sum());
        histogram.set_sample_sum(self.count(Counter::RunMicros) / 1e6);
        let mut metric = self.series(&[], 0.0);
        metric.set_histogram(histogram);
        vec![metric]
    }
}

impl Snapshot {
    pub fn render(&self) -> String {
        use MetricType::{COUNTER, GAUGE, HISTOGRAM};
        let mut text = String::new();
        let each = |series: &dyn Fn(&Sample) -> Vec<Metric>| self.processes.iter().flat_map(series).collect();
        let one = |value: &dyn Fn(&Sample) -> Option<f64>| {
            each(&|it| Vec::from_iter(value(it).map(|value| it.series(&[], value))))
        };
        let total = |counter| one(&|it| Some(it.count(counter)));
        let seconds = |time: Option<jiff::Timestamp>| time.map(|time| time.as_millisecond() as f64 / 1e3);
        let node = |value: f64| vec![series(&[], value)];
        let mut add = |name, kind, help, metrics| family(&mut text, name, kind, help, metrics);

        add(
            "dacapo_restarts_total",
            COUNTER,
            "Starts after the first, by how the run before ended.",
            each(&Sample::restarts),
        );
        add("dacapo_exits_total", COUNTER, "Runs that have ended, by outcome and reason.", each(&Sample::exits));
        add(
            "dacapo_process_state",
            GAUGE,
            "1 for the state that the process is in, 0 for the others.",
            each(&Sample::states),
        );
        add(
            "dacapo_backoff_seconds",
            GAUGE,
            "The full length of the back-off or cooldown under way, else 0.",
            one(&|it| Some(it.backoff)),
        );
        add("dacapo_process_ready", GAUGE, "1 if the process is ready.", one(&|it| Some(it.ready.into())));
        add(
            "dacapo_last_exit_code",
            GAUGE,
            "The code of the last exit, if it had one.",
            one(&|it| it.last_code.map(f64::from)),
        );
        add(
            "dacapo_process_start_timestamp_seconds",
            GAUGE,
            "When the latest run started.",
            one(&|it| seconds(it.started_at)),
        );
        add(
            "dacapo_last_clean_exit_timestamp_seconds",
            GAUGE,
            "When a run last ended clean.",
            one(&|it| seconds(it.last_clean_at)),
        );
        add("dacapo_run_duration_seconds", HISTOGRAM, "How long runs lasted.", each(&Sample::run_lengths));
        add("dacapo_flap_trips_total", COUNTER, "Times that the flap cap has tripped.", total(Counter::FlapTrips));
        add(
            "dacapo_loop_paced_total",
            COUNTER,
            "Clean runs that were shorter than loop.min_period.",
            total(Counter::Paced),
        );
        add(
            "dacapo_log_dropped_bytes_total",
            COUNTER,
            "Bytes of output that were not kept.",
            total(Counter::DroppedBytes),
        );
        add("dacapo_store_healthy", GAUGE, "0 while the state cannot be written.", node(self.store_healthy.into()));
        add(
            "dacapo_controller_restarts_total",
            COUNTER,
            "Controllers that died or hung, and were replaced.",
            node(self.controller_restarts as f64),
        );
        add(
            "dacapo_config_last_reload_successful",
            GAUGE,
            "0 if the last reload was refused, or the daemon runs on a fallback.",
            node(self.last_reload_ok.into()),
        );
        add(
            "dacapo_build_info",
            GAUGE,
            "Always 1, with the version as a label.",
            vec![series(&[("version", crate::VERSION)], 1.0)],
        );
        cluster::render(&self.cluster, &mut text);
        text
    }
}

/// A series that serves as a counter or as a gauge, whichever its family is.
fn series(labels: &[(&str, &str)], value: f64) -> Metric {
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

fn family(text: &mut String, name: &str, kind: MetricType, help: &str, metrics: Vec<Metric>) {
    let mut family = MetricFamily::default();
    family.set_name(name.to_owned());
    family.set_help(help.to_owned());
    family.set_field_type(kind);
    family.set_metric(metrics);
    // It refuses only a family with no series, which is rightly left out.
    let _ = TextEncoder::new().encode_utf8(&[family], text);
}
