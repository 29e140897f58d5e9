//! Which images this host's processor can run.

use oci_client::config::Architecture;
use oci_client::manifest::ImageIndexEntry;

/// Returns the digest of the entry of an index that suits this host best.
pub fn choose(entries: &[ImageIndexEntry]) -> Option<String> {
    let ranked = entries.iter().filter_map(|entry| {
        let platform = entry.platform.as_ref()?;
        let variant = platform.variant.as_deref().unwrap_or_default();
        Some((rank(&platform.os.to_string(), &platform.architecture.to_string(), variant)?, entry))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, entry)| entry.digest.clone())
}

/// An image for another platform is not refused, since an emulator may run it and its config may be wrong.
pub fn warning(name: &str, os: &str, architecture: &str, variant: &str) -> Option<String> {
    if os.is_empty() || architecture.is_empty() || rank(os, architecture, variant).is_some() {
        return None;
    }
    let theirs = format!("{os}/{architecture}/{variant}");
    let (theirs, ours) = (theirs.trim_end_matches('/').escape_debug(), Architecture::default());
    Some(format!("{name} is for {theirs}, which this linux/{ours} host may be unable to run"))
}

/// The lowest rank is the best, and a platform that does not run here has none.
fn rank(os: &str, architecture: &str, variant: &str) -> Option<usize> {
    if os != "linux" || architecture != Architecture::default().to_string() {
        return None;
    }
    variants().iter().position(|it| *it == variant)
}

/// The baseline comes first, so that every host of a fleet runs the same image if it can.
#[cfg(target_arch = "x86_64")]
fn variants() -> Vec<&'static str> {
    macro_rules! has {
        ($($feature:tt),+) => { $(is_x86_feature_detected!($feature))&&+ };
    }
    let levels = [
        ("v2", has!("cmpxchg16b", "popcnt", "sse3", "sse4.1", "sse4.2", "ssse3")),
        ("v3", has!("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")),
        ("v4", has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")),
    ];
    let higher = levels.into_iter().map_while(|(level, is_met)| is_met.then_some(level));
    ["", "v1"].into_iter().chain(higher).collect()
}

#[cfg(not(target_arch = "x86_64"))]
fn variants() -> Vec<&'static str> {
    match (std::env::consts::ARCH, rustix::system::uname().machine().to_bytes()) {
        ("aarch64", _) => vec!["", "v8", "8", "v8.0"],
        ("arm", [b'a', b'r', b'm', b'v', b'5', ..]) => vec!["v5"],
        ("arm", [b'a', b'r', b'm', b'v', b'6', ..]) => vec!["v6", "v5"],
        ("arm", _) => vec!["v7", "", "v6", "v5"],
        _ => vec!["", "power8", "rva20u64"],
    }
}
