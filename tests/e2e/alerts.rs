//! The alert rules and the dashboard, in a real Prometheus.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::docs::page;
use crate::lab::*;

const RULES: &str = "packaging/prometheus/alerts.yml";

const HEALTHY: &str = r#"
    daemon.listen = "127.0.0.1:0"
    [process]
    server = { command = "sleep 1000", probe.readiness = { exec = ["true"], period = "1s" } }
    short-runs = { command = "sleep 0.9", ready_after = "1m" }
    long-batch = { command = "sleep 1000", ready_after = "1h" }
    exited-once.shell = "[ $DACAPO_RUN = 1 ] || exec sleep 1000"
    frequent = { command = "true", schedule.cron = "@every 5s" }
    yearly = { command = "true", schedule.cron = "@yearly" }
    stopped = { command = "sleep 1000", autostart = false }
    roomy = { command = "sleep 1000", max_memory = "1GiB" }
"#;

/// The outages that increase a counter wait for the file `go`, so that Prometheus has seen the 0.
const OUTAGES: &str = r#"
    flapper = { command = "false", backoff.max = 0 }
    never-ready = { command = "sleep 1000", notify = true }
    no-longer-ready = { command = "sleep 1000", probe.readiness = { shell = "! test -e go", period = "1s" } }
    hung = { command = "sleep 1000", schedule.cron = "@every 2s" }
    replaced = { command = "sleep 1000", schedule = { cron = "@every 7s", overlap = "replace" } }
    late = { command = "true", schedule.cron = "@every 2s", after = { yearly = "succeeded" } }
    expired = { command = "true", schedule = { cron = "@every 4s", deadline = "1s" }, after = { stopped = "ready" } }
    failed = { command = "false", restart = "Never" }
    waiter = { command = "sleep 1000", after = { failed = "succeeded" } }
    stubborn = { shell = "trap '' TERM; touch trapped; sleep 1000", stop.grace = "100ms" }
    unlogged = { shell = "while echo line; do sleep 1; done", log.path = "/dev/full" }
    deployed = { shell = "! test -e go && exec sleep 1000", backoff.max = 0 }
    [process.leak]
    shell = "until test -e go; do sleep 1; done; (head -c 40M /dev/zero; sleep 1000) | tail"
    max_memory = "20MiB"
"#;

/// Cgroup v2 kills the whole tree and v1 only the worker, and the alert is the same.
const OOM: &str = r#"
    [process.parent]
    shell = "until test -e go; do sleep 1; done; [ $DACAPO_RUN = 1 ] && tail /dev/zero; sleep 1000"
    resources = { memory = "20MiB", cpu = 1 }
"#;

pub struct Prometheus {
    address: String,
    _server: Running,
}

impl Prometheus {
    /// Scrapes the lab's daemon, with the shipped rules but for their `for`, which is cut to seconds.
    pub fn start(lab: &Lab) -> Self {
        let rules = page(RULES);
        let shortened = rules.lines().map(|line| match line.split_once(" for: ") {
            Some((indent, "30m")) => format!("{indent} for: 5m\n"),
            Some((indent, _)) => format!("{indent} for: 5s\n"),
            None => format!("{line}\n"),
        });
        lab.write("alerts.yml", String::from_iter(shortened));
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{ "job_name": "dacapo", "static_configs": [{ "targets": [lab.address()] }] }],
        });
        lab.write("prometheus.yml", config.to_string());
        let address = format!("127.0.0.1:{}", free_port());
        let flags =
            ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", &format!("--web.listen-address={address}")];
        let prometheus = Self { _server: lab.spawn(&mut lab.program("prometheus", &flags)), address };
        prometheus.await_data("dacapo_build_info");
        prometheus
    }

    /// Returns `None` if there is no answer, or the query is refused.
    fn query(&self, expression: &str) -> Option<Vec<Value>> {
        let encoded: String = url::form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        let (_, body) = http(&self.address, &format!("GET /api/v1/query?query={encoded} HTTP/1.0\r\n\r\n"))?;
        serde_json::from_str::<Value>(&body).ok()?["data"]["result"].as_array().cloned()
    }

    pub fn await_data(&self, expression: &str) {
        await_until(|| (self.query(expression), expression), |(found, _)| found.iter().flatten().count() > 0);
    }

    /// Returns the process and the name of each alert that the expression finds.
    fn alerts(&self, expression: &str) -> BTreeSet<String> {
        let describe = |alert: &Value| {
            let labels = &alert["metric"];
            format!("{} {}", labels["process"].as_str().unwrap_or_default(), text(&labels["alertname"]))
        };
        self.query(expression).iter().flatten().map(describe).collect()
    }
}

/// Returns each selector that a rule takes an `increase` or a `rate` of.
fn counters_in_rules() -> BTreeSet<String> {
    let rules = page(RULES);
    let arguments = ["increase(", "rate("].into_iter().flat_map(|function| rules.split(function).skip(1));
    arguments.map(|rest| rest.split_once('[').unwrap().0.to_owned()).collect()
}

fn is_at_zero(metrics: &str, selector: &str) -> bool {
    let (name, labels) = selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
    let mut series = metrics.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{'));
    series.any(|rest| rest.ends_with("} 0") && labels.split(',').all(|label| rest.contains(label)))
}

#[test]
fn every_rule_has_a_test_and_a_runbook_entry() {
    if !have(&["promtool"]) {
        return;
    }
    Lab::new().sh(&format!("cd {REPO}/packaging/prometheus; promtool test rules alerts_test.yml alerts_days_test.yml"));
    for name in page(RULES).lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert_has(&page("docs/runbook.md"), &[&format!("## {name}\n")]);
        assert_has(&page("packaging/prometheus/alerts_test.yml"), &[name]);
    }
}

#[test]
fn every_counter_of_a_process_that_a_rule_watches_starts_at_zero() {
    if !have(&["root", "limits"]) {
        return;
    }
    let lab = Lab::with(
        r#"daemon.listen = "127.0.0.1:0"
        [process]
        server = { command = "sleep 1000", max_memory = "32MiB", resources.memory = "64MiB" }
        job = { command = "true", schedule.cron = "@yearly" }"#,
    );
    let _daemon = lab.daemon();
    for selector in counters_in_rules().iter().filter(|selector| !selector.starts_with("dacapo_pod_")) {
        await_until(|| (selector, lab.get("/metrics").1), |(_, metrics)| is_at_zero(metrics, selector));
    }
}

#[test]
fn every_counter_of_a_pod_that_a_rule_watches_starts_at_zero() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.add_pod("stuck", "n1", "a", json!({}));
    cluster.set_status("stuck", 0, "ImagePullBackOff", None);
    cluster.install(json!({}));
    let lab = cluster.agent("n1", cluster.port);
    let _daemon = lab.daemon();
    for selector in counters_in_rules().iter().filter(|selector| selector.starts_with("dacapo_pod_")) {
        await_until(|| (selector, lab.get("/metrics").1), |(_, metrics)| is_at_zero(metrics, selector));
    }
}

#[test]
fn each_outage_fires_one_alert_a_healthy_process_none_and_the_dashboard_has_data() {
    if !have(&["prometheus"]) {
        return;
    }
    let has_limits = have(&["root", "limits"]);
    let lab = Lab::with(&[HEALTHY, OUTAGES, if has_limits { OOM } else { "" }].concat());
    let _daemon = lab.daemon();
    let prometheus = Prometheus::start(&lab);
    prometheus.await_data("dacapo_process_ready{process='no-longer-ready'} == 1");
    await_until(|| lab.path("trapped").exists(), |is_trapped| *is_trapped);

    lab.write("go", "");
    lab.ok("restart stubborn");
    lab.fails("restart --rolling deployed", 1);
    let expected = [
        "deployed DacapoRolloutHalted",
        "expired DacapoSlotsMissed",
        "failed DacapoLimitReached",
        "flapper DacapoFlapping",
        "hung DacapoJobHung",
        "late DacapoSlotsMissed",
        "leak DacapoMemoryReached",
        "never-ready DacapoNotReady",
        "no-longer-ready DacapoNotReady",
        "replaced DacapoJobHung",
        "stubborn DacapoKilledAfterGrace",
        "unlogged DacapoLogUnwritable",
        "waiter DacapoDependencyFailed",
    ];
    let expected: BTreeSet<String> =
        expected.into_iter().chain(has_limits.then_some("parent DacapoOOMKilled")).map(str::to_owned).collect();
    await_until(|| prometheus.alerts("ALERTS{alertstate='firing'}"), |firing| *firing == expected);
    assert_eq!(prometheus.alerts("max_over_time(ALERTS{alertstate='firing'}[1h])"), expected);

    let dashboard: Value = serde_json::from_str(&page("packaging/grafana/dashboard.json")).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression = text(&target["expr"]).replace("$instance", ".*").replace("$__rate_interval", "1m");
        let needs_limits = ["_limit_", "_throttled_", "_oom_"].iter().any(|part| expression.contains(part));
        // This daemon is on no cluster.
        if expression.contains("dacapo_pod_") || needs_limits && !has_limits {
            assert!(prometheus.query(&expression).is_some(), "{expression}");
        } else {
            prometheus.await_data(&expression);
        }
    }
}
