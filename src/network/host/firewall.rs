//! Gets the pods' traffic through the host's own firewall, where an accept in our table counts for nothing.

use serde_json::Value;

use super::error::Error;
use super::job::Rules;
use super::programs::{Program, change_iptables, iptables};
use crate::spec::Subnet;

const HOOKS: [&str; 2] = ["FORWARD", "INPUT"];
/// Docker gives this chain to the operator, whose rules in it should hold for our pods too.
const OPERATORS_JUMP: &str = "-j DOCKER-USER";

/// Adds our chains to iptables, and returns whether anything was missing. That is done even where nothing is dropped yet,
/// since Docker or ufw may start later.
pub fn open(subnet: Subnet, rules: &Rules) -> Result<bool, Error> {
    let (bridge, gateway) = (subnet.bridge(), subnet.gateway());
    let forward = [
        format!("-i {bridge} -j ACCEPT"),
        format!("-o {bridge} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT"),
    ];
    let input = [("udp", rules.dns_udp_port), ("tcp", rules.dns_tcp_port)].map(|(protocol, port)| {
        format!("-d {gateway}/32 -i {bridge} -p {protocol} -m {protocol} --dport {port} -j ACCEPT")
    });
    let (listing, mut changes) = (iptables("-S")?, Vec::new());
    for (hook, wanted) in HOOKS.into_iter().zip([forward, input]) {
        let chain = chain_for(subnet, hook);
        let present = rules_of(&listing, &chain);
        // Some versions list a rule in other words than it was given in.
        let has = |rule: &String| present.contains(&rule.as_str()) || iptables(&format!("-C {chain} {rule}")).is_ok();
        if present.len() != wanted.len() || !wanted.iter().all(has) {
            // This makes the chain, or empties it.
            changes.push(format!(":{chain} - [0:0]"));
            changes.extend(wanted.iter().map(|rule| format!("-A {chain} {rule}")));
        }
        let jumps = rules_of(&listing, hook);
        if !jumps.contains(&format!("-j {chain}").as_str()) {
            let place = jumps.iter().position(|rule| *rule == OPERATORS_JUMP).map_or(1, |index| index + 2);
            changes.push(format!("-I {hook} {place} -j {chain}"));
        }
    }
    change_iptables("filter", &changes)?;
    Ok(!changes.is_empty())
}

pub fn remove(subnet: Subnet) -> Result<(), Error> {
    // A host on which iptables does not work has none of these rules.
    let Ok(listing) = iptables("-S") else { return Ok(()) };
    let mut changes = Vec::new();
    for hook in HOOKS {
        let chain = chain_for(subnet, hook);
        let jumps = rules_of(&listing, hook).into_iter().filter(|rule| *rule == format!("-j {chain}"));
        changes.extend(jumps.map(|rule| format!("-D {hook} {rule}")));
        if listing.lines().any(|line| line == format!("-N {chain}")) {
            changes.extend([format!("-F {chain}"), format!("-X {chain}")]);
        }
    }
    change_iptables("filter", &changes)
}

/// Returns a warning for each chain in nftables that drops what it has not been told of, and that we cannot add to.
pub fn warnings(subnet: Subnet) -> Vec<String> {
    let bridge = subnet.bridge();
    let listing = Program::NFT.run("--json --terse list ruleset", "").unwrap_or_default();
    let listing: Value = serde_json::from_str(&listing).unwrap_or_default();
    let all = |kind| listing["nftables"].as_array().into_iter().flatten().filter_map(move |it| it.get(kind));
    let warning = |chain: &Value| {
        let (family, table, name) = (chain["family"].as_str()?, chain["table"].as_str()?, chain["name"].as_str()?);
        let is_handled =
            family == "ip" && (table.starts_with("dacapo") || (table == "filter" && HOOKS.contains(&name)));
        let (loss, cure) = match chain["hook"].as_str().filter(|_| ["ip", "inet"].contains(&family) && !is_handled)? {
            "forward" => {
                ("the pods' traffic", format!("`iifname \"{bridge}\" accept` and `oifname \"{bridge}\" accept`"))
            }
            "input" => ("the pods' name lookups", format!("`iifname \"{bridge}\" ct status dnat accept`")),
            _ => return None,
        };
        let in_table = || all("rule").filter(|rule| rule["family"] == family && rule["table"] == table);
        let rules: Vec<_> = in_table().filter(|rule| rule["chain"] == name).collect();
        let drops = chain["policy"] == "drop" || rules.iter().any(|rule| drops_all(rule));
        // A rule for the bridge shows that the operator has seen to it. It may be in any chain but another hook's.
        let has_other_hook = |rule: &Value| {
            let is_its = |it: &&Value| it["family"] == family && it["table"] == table && it["name"] == rule["chain"];
            all("chain").find(is_its).is_some_and(|it| it["hook"].is_string() && it["name"] != name)
        };
        let names_bridge = |rule: &Value| [&bridge, "dacapo*"].iter().any(|it| rule["expr"].to_string().contains(it));
        (drops && !in_table().any(|rule| names_bridge(rule) && !has_other_hook(rule))).then(|| {
            format!("the chain {name} of the nftables table {family} {table} may drop {loss}\nhelp: add {cure} to it")
        })
    };
    all("chain").filter_map(warning).collect()
}

/// firewalld ends its chains with such a rule, and leaves their policy at accept.
fn drops_all(rule: &Value) -> bool {
    let is = |step: &Value, kinds: [&str; 2]| kinds.iter().any(|kind| step.get(kind).is_some());
    let mut steps = rule["expr"].as_array().into_iter().flatten();
    steps.find(|step| !is(step, ["counter", "log"])).is_some_and(|step| is(step, ["drop", "reject"]))
}

fn chain_for(subnet: Subnet, hook: &str) -> String {
    format!("{}-{hook}", subnet.bridge().to_uppercase())
}

fn rules_of<'a>(listing: &'a str, chain: &str) -> Vec<&'a str> {
    let start = format!("-A {chain} ");
    listing.lines().filter_map(|line| line.strip_prefix(&start)).collect()
}
