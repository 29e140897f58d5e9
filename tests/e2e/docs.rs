//! The manual, held to the product.

use crate::lab::*;

pub fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{REPO}/{name}")).unwrap()
}

/// The rows of the table under a heading, without its head, and with the cells' backticks taken off.
fn table(page: &str, heading: &str) -> Vec<Vec<String>> {
    let section = page.split_once(&format!("# {heading}\n")).unwrap().1;
    let lines =
        section.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|')).skip(2);
    let rows: Vec<Vec<String>> = lines
        .map(|line| line.trim_matches('|').split('|').map(|cell| cell.trim().replace('`', "")).collect())
        .collect();
    assert!(!rows.is_empty(), "no table under {heading}");
    rows
}

#[test]
fn the_policy_table_is_what_the_core_does() {
    let lab = Lab::new();
    for row in table(&page("docs/restarts.md"), "What follows an exit") {
        let [policy, exit, ours, kubelet] = &row[..] else { panic!("{row:?}") };
        for (profile, expected) in [("dacapo", ours), ("kubelet", kubelet)] {
            let state = match exit.as_str() {
                "lost" => state_after_loss(policy, profile),
                outcome => {
                    let code = i32::from(outcome != "clean");
                    text(&lab.json(&format!("simulate --restart {policy} --profile {profile} --exits {code}"))[0]["state"]).to_owned()
                }
            };
            assert_eq!(&state, expected, "{row:?} under {profile}");
        }
    }
}

fn state_after_loss(policy: &str, profile: &str) -> String {
    let lab = Lab::with(&format!(
        "[process.a]\ncommand = 'sleep 1000'\nrestart = '{policy}'\nprofile = '{profile}'\nbackoff.first = '1m'"
    ));
    let mut first = lab.daemon();
    lab.pid("a");
    first.end(libc::SIGKILL);
    let _second = lab.daemon();
    text(&lab.status("a")["state"]).to_owned()
}

#[test]
fn the_timelines_are_what_the_core_does() {
    let lab = Lab::new();
    for row in table(&page("docs/restarts.md"), "Timelines") {
        let [_, flags, exits, waits, last_state] = &row[..] else { panic!("{row:?}") };
        let timeline = lab.json(&format!("simulate {flags} --exits '{exits}'"));
        let runs = timeline.as_array().unwrap();
        let simulated: Vec<String> =
            runs.iter().filter(|run| !run["delay"].is_null()).map(|run| run["delay"].to_string()).collect();
        assert_eq!(
            (&simulated.join(", "), text(&runs.last().unwrap()["state"])),
            (waits, last_state.as_str()),
            "{row:?}"
        );
    }
}

#[test]
fn the_reference_has_every_key_metric_state_and_reason() {
    use dacapo::policy::{Reason, State};
    use dacapo::spec::words::Word;
    let (config, metrics, restarts) = (
        ["config", "services", "containers", "confinement", "cluster", "sockets"]
            .map(|name| page(&format!("docs/{name}.md")))
            .concat(),
        page("docs/metrics.md"),
        page("docs/restarts.md"),
    );
    for key in dacapo::config::key_paths() {
        assert_has(
            &config,
            &[&format!(
                "`{}`",
                key.trim_start_matches("daemon.").trim_start_matches("pod.").trim_start_matches("kubernetes.")
            )],
        );
    }
    for word in State::spellings().into_iter().chain(Reason::spellings()) {
        assert_has(&restarts, &[&format!("`{word}`")]);
    }
    let lab = Lab::with("daemon.listen = '127.0.0.1:0'\nprocess.a.command = 'true'");
    let _daemon = lab.daemon();
    lab.await_state("a", "CleanLoop");
    for line in lab.get("/metrics").1.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        assert_has(&metrics, &[&format!("`{}`", line.split(' ').next().unwrap())]);
    }
}

#[test]
fn the_default_config_is_valid_and_its_comments_are_the_defaults() {
    let default = page("config/dacapo.toml");
    let is_setting = |line: &&str| line.split(' ').nth(2) == Some("=") && !line.contains("listen");
    let uncommented: Vec<&str> = default
        .lines()
        .map(|line| Some(line).filter(is_setting).and_then(|line| line.strip_prefix("# ")).unwrap_or(line))
        .collect();
    let lab = Lab::new();
    let settings = |config: &str| {
        lab.configure(&format!("{config}\n[process.a]\ncommand = 'true'"));
        lab.json("check --config dacapo.toml")
    };
    assert_eq!(settings(&uncommented.join("\n")), settings(&default));
}

/// The content of each fenced block in one of these languages, in the README and the manual.
fn examples(languages: &[&str]) -> Vec<String> {
    let names = std::fs::read_dir(format!("{REPO}/docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let all: String = names.chain(["README.md".to_owned()]).map(|name| page(&name)).collect();
    let blocks = all.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks.filter(|(language, _)| languages.contains(language)).map(|(_, block)| block.to_owned()).collect()
}

#[test]
fn every_config_in_the_manual_passes_check_and_the_schema() {
    if !have(&["/usr/bin/jsonschema"]) {
        return;
    }
    let lab = Lab::new();
    lab.write("schema.json", lab.ok("schema"));
    let fits_schema = |config: &str| {
        lab.write("config.json", serde_json::to_string(&toml::from_str::<toml::Table>(config).unwrap()).unwrap());
        run(&mut lab.program("/usr/bin/jsonschema", &["-i", "config.json", "schema.json"]))
    };
    let files = ["dacapo.toml", "examples/jobs.toml", "examples/three-loops.toml", "examples/stack/dacapo.toml"];
    for example in examples(&["toml"]).into_iter().chain(files.map(|name| page(&format!("config/{name}")))) {
        // Some are only the keys of a process.
        let is_whole = example.lines().any(|line| line.starts_with('['));
        let config = if is_whole { example } else { format!("[process.a]\ncommand = 'true'\n{example}") };
        lab.configure(&config);
        let checked = lab.dacapo("check --config dacapo.toml");
        assert!(checked.code == 0 || checked.err.contains("cannot be enforced"), "{config}\n{}", checked.err);
        assert_eq!(fits_schema(&config).code, 0, "{config}\n{}", fits_schema(&config).err);
    }
    assert_eq!(fits_schema("process.a.restart = 'on-failure'").code, 0);
    for wrong in ["process.a.restart = 'sometimes'", "process.a.backoff.maximum = 1", "defaults.autostart = 3"] {
        assert_eq!(fits_schema(wrong).code, 1, "{wrong}");
    }
}

#[test]
fn every_command_has_an_example_and_every_example_parses() {
    let (lab, mut unseen, mut lines) = (Lab::new(), vec![String::new()], examples(&["sh", "console"]));
    while let Some(command) = unseen.pop() {
        let help = lab.ok(&format!("{command} --help"));
        lines.push(help.split_once("Example:\n").unwrap_or_else(|| panic!("{command} has no example")).1.to_owned());
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        for name in names {
            assert_has(&page("docs/commands.md"), &[&format!("`{}", format!("{command} {name}").trim())]);
            unseen.push(format!("{command} {name}"));
        }
    }
    for line in lines
        .iter()
        .flat_map(|block| block.lines())
        .map(|line| line.trim_start_matches(['$', ' ']))
        .filter(|line| line.starts_with("dacapo "))
    {
        let words: Vec<_> = shlex::split(line)
            .unwrap()
            .into_iter()
            .take_while(|word| !["&", "&&", ">", "2>", "|"].contains(&&**word))
            .collect();
        dacapo::cli::parse_only(&words).unwrap_or_else(|error| panic!("{line}: {error}"));
    }
}

#[test]
fn the_readmes_first_example_is_what_happens() {
    let (lab, readme) = (Lab::new(), page("README.md"));
    let _daemon = lab.daemon_by(&mut lab.command(&format!("daemon --config {REPO}/config/examples/three-loops.toml")));
    for row in readme.lines().skip_while(|line| !line.starts_with("NAME")).skip(1).take(3) {
        let words: Vec<_> = row.split_whitespace().collect();
        assert_eq!(lab.await_state(words[0], words[1])["reason"], words[2]);
    }
    assert_has(&lab.ok("explain flapper"), &[readme.lines().find(|line| line.starts_with("Settings")).unwrap()]);
}

#[test]
fn every_key_in_the_schema_has_a_description() {
    fn check(path: &str, schema: &serde_json::Value) {
        for (name, key) in schema["properties"].as_object().into_iter().flatten() {
            // A table such as `backoff` only groups the keys below it.
            let is_described = key["description"].as_str().is_some_and(|text| text.ends_with('.'));
            assert!(is_described || key.get("properties").is_some(), "{path}/{name}");
        }
        for (name, inner) in schema.as_object().into_iter().flatten() {
            check(&format!("{path}/{name}"), inner);
        }
        for inner in schema.as_array().into_iter().flatten() {
            check(path, inner);
        }
    }
    check("", &dacapo::config::schema());
}
