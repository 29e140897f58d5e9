//! The names that profiles have for this processor.

/// This processor as a profile's `arches` name it, and then as libseccomp does, with the others whose programs it runs.
pub fn names() -> (&'static str, &'static [&'static str]) {
    match std::env::consts::ARCH {
        "x86_64" => ("amd64", &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"]),
        "x86" => ("x86", &["SCMP_ARCH_X86"]),
        "aarch64" => ("arm64", &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"]),
        "arm" => ("arm", &["SCMP_ARCH_ARM"]),
        "s390x" => ("s390x", &["SCMP_ARCH_S390X", "SCMP_ARCH_S390"]),
        "powerpc64" if cfg!(target_endian = "little") => ("ppc64le", &["SCMP_ARCH_PPC64LE"]),
        // With no list, a runtime filters its own architecture and refuses the others.
        "powerpc64" => ("ppc64", &[]),
        "loongarch64" => ("loong64", &[]),
        other => (other, &[]),
    }
}
