//! The default profile. A runtime passes over a name that its libseccomp or this processor does not have.

use serde_json::{Value, json};

const FILES: &str = "open openat openat2 creat close close_range dup dup2 dup3 fcntl fcntl64 flock ioctl lseek _llseek \
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 truncate truncate64 ftruncate ftruncate64 \
    fallocate pipe pipe2 splice tee vmsplice sendfile sendfile64 copy_file_range memfd_create memfd_secret";
const PAGE_CACHE: &str = "sync syncfs fsync fdatasync sync_file_range sync_file_range2 readahead fadvise64 \
    fadvise64_64 cachestat";
const FOLDERS: &str = "getcwd chdir fchdir getdents getdents64 readdir mkdir mkdirat rmdir mknod mknodat link linkat \
    symlink symlinkat readlink readlinkat rename renameat renameat2 unlink unlinkat name_to_handle_at";
const METADATA: &str = "stat stat64 lstat lstat64 fstat fstat64 fstatat64 newfstatat statx statfs statfs64 fstatfs \
    fstatfs64 statmount listmount access faccessat faccessat2 umask chmod fchmod fchmodat fchmodat2 chown chown32 \
    lchown lchown32 fchown fchown32 fchownat utime utimes futimesat utimensat utimensat_time64";
const ATTRIBUTES: &str = "getxattr lgetxattr fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat listxattr \
    llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat";
const EVENTS: &str = "select _newselect pselect6 pselect6_time64 poll ppoll ppoll_time64 epoll_create epoll_create1 \
    epoll_ctl epoll_ctl_old epoll_wait epoll_wait_old epoll_pwait epoll_pwait2 eventfd eventfd2 inotify_init \
    inotify_init1 inotify_add_watch inotify_rm_watch fanotify_mark io_setup io_submit io_getevents io_pgetevents \
    io_pgetevents_time64 io_cancel io_destroy";
const MEMORY: &str = "brk mmap mmap2 mremap munmap mprotect mseal msync madvise mincore remap_file_pages mlock mlock2 \
    mlockall munlock munlockall pkey_alloc pkey_mprotect pkey_free map_shadow_stack membarrier mbind get_mempolicy \
    set_mempolicy";
const PROCESSES: &str = "fork vfork execve execveat exit exit_group wait4 waitid waitpid getpid getppid gettid getpgid \
    getpgrp setpgid getsid setsid pidfd_open process_mrelease prctl getrlimit ugetrlimit setrlimit prlimit64 getrusage \
    times";
const THREADS: &str = "futex futex_time64 futex_wait futex_waitv futex_wake futex_requeue get_robust_list \
    set_robust_list get_thread_area set_thread_area set_tid_address rseq";
const SCHEDULING: &str = "sched_yield sched_getaffinity sched_setaffinity sched_getattr sched_setattr sched_getparam \
    sched_setparam sched_getscheduler sched_setscheduler sched_get_priority_min sched_get_priority_max \
    sched_rr_get_interval sched_rr_get_interval_time64 getpriority setpriority ioprio_get ioprio_set getcpu";
const SIGNALS: &str = "kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo signal sigaction \
    rt_sigaction sigprocmask rt_sigprocmask sigpending rt_sigpending sigsuspend rt_sigsuspend pause rt_sigtimedwait \
    rt_sigtimedwait_time64 sigaltstack sigreturn rt_sigreturn restart_syscall signalfd signalfd4";
const CREDENTIALS: &str = "getuid getuid32 geteuid geteuid32 getresuid getresuid32 getgid getgid32 getegid getegid32 \
    getresgid getresgid32 getgroups getgroups32 setuid setuid32 setreuid setreuid32 setresuid setresuid32 setfsuid \
    setfsuid32 setgid setgid32 setregid setregid32 setresgid setresgid32 setfsgid setfsgid32 setgroups setgroups32 \
    capget capset";
const SANDBOXES: &str = "seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self";
const DEBUGGING: &str = "ptrace process_vm_readv process_vm_writev uretprobe";
/// The calls that adjust a clock also read it, and the kernel itself asks for a capability before it adjusts.
const TIME: &str = "time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64 adjtimex \
    clock_adjtime clock_adjtime64 nanosleep clock_nanosleep clock_nanosleep_time64 alarm getitimer setitimer \
    timer_create timer_settime timer_settime64 timer_gettime timer_gettime64 timer_getoverrun timer_delete \
    timerfd_create timerfd_settime timerfd_settime64 timerfd_gettime timerfd_gettime64";
const SOCKETS: &str = "socketcall socketpair bind listen accept accept4 connect shutdown getsockname getpeername \
    getsockopt setsockopt send sendto sendmsg sendmmsg recv recvfrom recvmsg recvmmsg recvmmsg_time64";
const IPC: &str = "ipc shmget shmat shmdt shmctl semget semop semtimedop semtimedop_time64 semctl msgget msgsnd msgrcv \
    msgctl mq_open mq_timedsend mq_timedsend_time64 mq_timedreceive mq_timedreceive_time64 mq_notify mq_getsetattr \
    mq_unlink";
const SYSTEM: &str = "uname sysinfo getrandom";
const PROCESSORS: &str = "arch_prctl modify_ldt arm_fadvise64_64 arm_sync_file_range breakpoint cacheflush set_tls \
    swapcontext riscv_flush_icache riscv_hwprobe s390_pci_mmio_read s390_pci_mmio_write s390_runtime_instr";

const ALLOWED: [&str; 19] = [
    FILES,
    PAGE_CACHE,
    FOLDERS,
    METADATA,
    ATTRIBUTES,
    EVENTS,
    MEMORY,
    PROCESSES,
    THREADS,
    SCHEDULING,
    SIGNALS,
    CREDENTIALS,
    SANDBOXES,
    DEBUGGING,
    TIME,
    SOCKETS,
    IPC,
    SYSTEM,
    PROCESSORS,
];

/// Each row's calls are allowed with any one of its capabilities.
const BY_CAPABILITY: [(&str, &str); 16] = [
    ("SYS_ADMIN", "mount umount umount2 pivot_root fsopen fsconfig fsmount fspick open_tree move_mount mount_setattr"),
    ("SYS_ADMIN", "unshare setns sethostname setdomainname"),
    (
        "SYS_ADMIN",
        "quotactl quotactl_fd fanotify_init lookup_dcookie lsm_get_self_attr lsm_set_self_attr lsm_list_modules",
    ),
    ("SYS_ADMIN BPF", "bpf"),
    ("SYS_ADMIN PERFMON", "perf_event_open"),
    ("SYS_ADMIN SYSLOG", "syslog"),
    ("DAC_READ_SEARCH", "open_by_handle_at"),
    ("SYS_BOOT", "reboot"),
    ("SYS_CHROOT", "chroot"),
    ("SYS_MODULE", "init_module finit_module delete_module query_module"),
    ("SYS_NICE", "set_mempolicy_home_node"),
    ("SYS_PACCT", "acct"),
    ("SYS_PTRACE", "kcmp pidfd_getfd process_madvise"),
    ("SYS_RAWIO", "iopl ioperm"),
    ("SYS_TIME", "stime settimeofday clock_settime clock_settime64"),
    ("SYS_TTY_CONFIG", "vhangup"),
];

/// These fail with EPERM whatever the capabilities, since ENOSYS would blame the kernel.
const FORBIDDEN: &str = "add_key request_key keyctl io_uring_setup io_uring_enter io_uring_register userfaultfd \
    kexec_load kexec_file_load swapon swapoff migrate_pages move_pages uselib ustat sysfs vm86 vm86old";

const NAMESPACE_FLAGS: [i32; 7] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];
const CLONE_FLAGS_ARGUMENT: u8 = if cfg!(target_arch = "s390x") { 1 } else { 0 };

/// Linux and 32-bit Linux, each with and without UNAME26; and the value that only asks.
const PERSONALITIES: [u32; 5] = [0, 0x8, 0x2_0000, 0x2_0008, u32::MAX];

/// The kernel's ciphers are a wide surface that few programs need, and no network namespace holds back a vsock.
const FORBIDDEN_FAMILIES: [i32; 2] = [libc::AF_ALG, libc::AF_VSOCK];
/// This is AF_MCTP.
const LAST_FAMILY: i32 = 45;

pub fn filter(capabilities: &[String]) -> Value {
    let has = |name: &str| capabilities.iter().any(|had| had.strip_prefix("CAP_") == Some(name));
    let mut rules = vec![rule(&ALLOWED.join(" "), true), rule(FORBIDDEN, false)];
    rules.extend(BY_CAPABILITY.map(|(needed, calls)| rule(calls, needed.split(' ').any(has))));

    if has("SYS_ADMIN") {
        rules.push(rule("clone clone3", true));
    } else {
        // A filter cannot see the flags of clone3. It is left to fail with ENOSYS, on which a libc falls back to clone.
        let masked = |mask: i32, value: i32| json!({ "index": CLONE_FLAGS_ARGUMENT, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": value });
        rules.push(rule_if("clone", true, masked(NAMESPACE_FLAGS.iter().sum(), 0)));
        rules.extend(NAMESPACE_FLAGS.map(|flag| rule_if("clone", false, masked(flag, flag))));
    }

    let first = |op: &str, value: i64| json!({ "index": 0, "op": op, "value": value });
    rules.extend(PERSONALITIES.map(|value| rule_if("personality", true, first("SCMP_CMP_EQ", value.into()))));
    // "Greater than" would let any family through, since the kernel drops the high bits that the filter compares.
    rules.push(rule_if("socket", true, first("SCMP_CMP_LT", libc::AF_ALG.into())));
    for family in libc::AF_ALG..=LAST_FAMILY {
        rules.push(rule_if("socket", !FORBIDDEN_FAMILIES.contains(&family), first("SCMP_CMP_EQ", family.into())));
    }

    // A call that is newer than this list has to look absent, so that programs fall back to an older one.
    json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": libc::ENOSYS,
        "architectures": super::architecture::names().1,
        "syscalls": rules,
    })
}

fn rule(calls: &str, is_allowed: bool) -> Value {
    let names: Vec<_> = calls.split_whitespace().collect();
    if is_allowed {
        json!({ "names": names, "action": "SCMP_ACT_ALLOW" })
    } else {
        json!({ "names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": libc::EPERM })
    }
}

fn rule_if(call: &str, is_allowed: bool, condition: Value) -> Value {
    let mut rule = rule(call, is_allowed);
    rule["args"] = json!([condition]);
    rule
}
