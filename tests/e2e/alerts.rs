//! The alert rules and the dashboard, in a real Prometheus.

use serde_json::Value;

use crate::docs::page;
use crate::lab::*;

#[test]
fn every_rule_has_a_test_and_a_runbook_entry() {
    if !have(&["promtool"]) {
        return;
    }
    Lab::new().sh(&format!("cd {REPO}/packaging/prometheus; promtool test rules alerts_test.yml"));
    for name in page("packaging/prometheus/alerts.yml").lines().filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert_has(&page("docs/runbook.md"), &[&format!("## {name}\n")]);
        assert_has(&page("packaging/prometheus/alerts_test.yml"), &[name]);
    }
}

#[test]
fn a_flapper_fires_an_alert_a_clean_loop_none_and_the_dashboard_has_data() {
    if !have(&["prometheus"]) {
        return;
    }
    let lab = Lab::new();
    let _daemon = lab.daemon_by(
        &mut lab.command(&format!("daemon --config {REPO}/config/examples/three-loops.toml --listen 127.0.0.1:0")),
    );
    lab.write("prometheus.yml", format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: ['{REPO}/packaging/prometheus/alerts.yml']\n\
        scrape_configs: [{{job_name: dacapo, static_configs: [{{targets: ['{}']}}]}}]", lab.address()));
    let address = format!("127.0.0.1:{}", free_port());
    let flags =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", &format!("--web.listen-address={address}")];
    let _prometheus = lab.spawn(&mut lab.program("prometheus", &flags));
    let query = |expression: &str| {
        let encoded: String = url::form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        http(&address, &format!("GET /api/v1/query?query={encoded} HTTP/1.0\r\n\r\n")).unwrap_or_default().1
    };
    await_until(
        || query("ALERTS{alertname='DacapoFlapping', alertstate='firing'}"),
        |answer| answer.contains(r#""process":"flapper""#),
    );
    assert_has(&query("ALERTS{process='worker'}"), &[r#""result":[]"#]);

    let dashboard: Value = serde_json::from_str(&page("packaging/grafana/dashboard.json")).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression = text(&target["expr"]).replace("$instance", ".*").replace("$__rate_interval", "1m");
        // This daemon is on no cluster.
        let expected = if expression.contains("dacapo_pod_") { r#""status":"success""# } else { r#""value":"# };
        await_until(|| (query(&expression), &expression), |(answer, _)| answer.contains(expected));
    }
}
