//! The proxy, if any, through which the API server is reached.

use std::net::IpAddr;

use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// The message leaves out the setting's value, because that may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {setting}: it is not an http:// or https:// URL")]
pub struct ProxyError {
    setting: &'static str,
}

/// `configured` is a kubeconfig's `proxy-url`. As with kubectl, it comes before both variables.
pub fn choose(server: &Uri, configured: Option<&str>) -> Result<Option<Uri>, ProxyError> {
    if server.host().is_none_or(is_loopback) {
        return Ok(None);
    }
    if let Some(proxy) = configured.filter(|proxy| !proxy.is_empty()) {
        return parse(proxy, "proxy-url").map(Some);
    }
    match variable("HTTPS_PROXY") {
        Some(proxy) if server.scheme_str() == Some("https") && !is_exempt(server) => {
            parse(&proxy, "HTTPS_PROXY").map(Some)
        }
        _ => Ok(None),
    }
}

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
}

fn parse(proxy: &str, setting: &'static str) -> Result<Uri, ProxyError> {
    let url = if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") };
    let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    uri.ok_or(ProxyError { setting })
}

fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next().is_some_and(|it| it.eq_ignore_ascii_case("localhost")),
    }
}

fn is_exempt(server: &Uri) -> bool {
    let (no_proxy, port) = (variable("NO_PROXY").unwrap_or_default(), format!(":{}", server.port_u16().unwrap_or(443)));
    let entries = || no_proxy.split(',').map(str::trim);
    // The matcher knows neither ports nor `*.DOMAIN`, and applies `*` only to names; kubectl takes all three.
    let hosts: Vec<&str> = entries()
        .map(|entry| entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*').trim_matches(['[', ']']))
        .collect();
    // The matcher matches only if it has a proxy, and which one does not matter.
    let matcher = Matcher::builder().https("http://proxy.invalid").no(hosts.join(",")).build();
    entries().any(|entry| entry == "*") || matcher.intercept(server).is_none()
}
