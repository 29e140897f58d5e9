//! Which settings confine a service, so that the loss of one can be named as such.

/// A setting whose name begins with one of these holds a service in.
const CONFINING: &str = "Protect Private Restrict SystemCall Device IPAddress IPIngress IPEgress SocketBind Memory \
    LockPersonality NoNewPrivileges NoExecPaths ExecPaths Inaccessible ReadOnly TemporaryFileSystem Bind Root \
    CapabilityBoundingSet SecureBits AppArmor SELinux Smack DynamicUser RemoveIPC KeyringMode ProcSubset \
    NetworkNamespacePath IPCNamespacePath MountFlags TasksMax CPUQuota Limit UMask";
/// These begin in the same way, and do not.
const NOT_CONFINING: [&str; 4] = ["BindsTo", "BindIPv6Only", "MemoryAccounting", "MemoryLow"];

pub fn is_confinement(key: &str) -> bool {
    CONFINING.split(' ').any(|start| key.starts_with(start)) && !NOT_CONFINING.contains(&key)
}
