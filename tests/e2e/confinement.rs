//! Seccomp, devices, sysctls and privilege.

use std::os::unix::fs::MetadataExt;

use crate::lab::*;
use crate::registry::*;

/// Runs the test once for each runtime. A process runs once, unless it says otherwise.
fn with_each_runtime(config: &str, test: impl Fn(&Lab)) {
    if !have_containers() || !have(&["crun"]) {
        return;
    }
    for runtime in ["runc", "crun"] {
        println!("with {runtime}");
        let lab = Lab::with(&format!(
            "daemon = {{ runtime = '{runtime}', allow_privileged = true }}
            defaults = {{ image = 'oci:layout:base', restart = 'Never', stop.grace = '200ms' }}\n{config}"
        ));
        build_image(&lab);
        test(&lab);
    }
}

/// The output of a process, once it has succeeded.
#[track_caller]
fn output(lab: &Lab, name: &str) -> String {
    let status = lab.await_status(name, |status| !status["last_exit"].is_null());
    let logs = lab.dacapo(&format!("logs {name}")).out;
    assert_eq!(status["last_exit"]["code"], 0, "{status}\n{logs}");
    logs
}

/// Builds `tools/call`, which makes the system call that its arguments give, and prints the result or minus the errno.
fn build_caller(lab: &Lab) {
    lab.write(
        "tools/call.c",
        r#"#include <errno.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **words) {
            long n[4] = {0};
            for (int i = 1; i < count; i++) n[i - 1] = strtol(words[i], 0, 0);
            long result = syscall(n[0], n[1], n[2], n[3], 0, 0);
            printf("%ld\n", result < 0 ? -errno : result);
        }"#,
    );
    lab.sh("cc -static -o tools/call tools/call.c");
}

#[test]
fn the_default_profile_follows_the_capabilities_and_holds_for_probes_and_exec() {
    if !have(&["cc"]) {
        return;
    }
    let config = "[process]
        plain = { command = 'sleep 1000', mounts = 'tools:/tools' }
        admin = { command = 'sleep 1000', mounts = 'tools:/tools', seccomp = 'default', capabilities.add = 'SYS_ADMIN' }
        [process.held]
        shell = 'grep Seccomp: /proc/self/status; exec sleep 1000'
        mounts = 'tools:/tools'
        seccomp = 'default'
        probe.readiness = { shell = 'grep -q Seccomp:.2 /proc/self/status', period = '200ms', timeout = '20s' }";
    with_each_runtime(config, |lab| {
        build_caller(lab);
        let _daemon = lab.daemon();
        lab.await_status("held", |status| status["ready"] == true);
        await_until(|| lab.ok("logs held"), |out| out.contains("Seccomp:\t2"));
        let call = |name: &str, number: libc::c_long, arguments: &str| {
            lab.await_state(name, "Running");
            lab.ok(&format!("exec {name} -- /tools/call {number} {arguments}")).trim().parse::<i32>().unwrap()
        };
        // The kernel refuses these flags together, so a call that passes the filter makes no process.
        let flags = (libc::CLONE_NEWUSER | libc::CLONE_FS).to_string();
        for (name, number, arguments, expected) in [
            ("held", libc::SYS_unshare, "0", -libc::EPERM),
            ("plain", libc::SYS_unshare, "0", 0),
            ("admin", libc::SYS_unshare, "0", 0),
            ("held", libc::SYS_clone, &flags, -libc::EPERM),
            ("admin", libc::SYS_clone, &flags, -libc::EINVAL),
            ("held", libc::SYS_clone3, "", -libc::ENOSYS),
            ("admin", libc::SYS_clone3, "", -libc::EINVAL),
            ("admin", libc::SYS_keyctl, "", -libc::EPERM),
            ("held", libc::SYS_personality, "8", 0),
            ("held", libc::SYS_personality, "0x40000", -libc::ENOSYS),
            ("held", libc::SYS_socket, "1 1", 3),
            ("held", libc::SYS_socket, "38 5", -libc::EPERM),
            ("held", libc::SYS_socket, "40 1", -libc::EPERM),
        ] {
            assert_eq!(call(name, number, arguments), expected, "{name}: {number} {arguments}");
        }
    });
}

const PROFILE: &str = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
    {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28, "excludes": {"caps": ["CAP_NET_ADMIN"]}}]}"#;

#[test]
fn a_profile_in_a_file_is_applied() {
    let config = "[process]
        held = { shell = '! mkdir /new', seccomp = 'profile.json' }
        excused = { shell = 'mkdir /new', seccomp = 'profile.json', capabilities.add = 'NET_ADMIN' }
        missing = { command = 'true', seccomp = 'absent.json' }";
    with_each_runtime(config, |lab| {
        lab.write("profile.json", PROFILE);
        let _daemon = lab.daemon();
        assert_has(&output(lab, "held"), &["No space left"]);
        output(lab, "excused");
        assert_has(
            text(&lab.await_state("missing", "Failed")["last_exit"]["message"]),
            &["seccomp profile", "absent.json"],
        );
    });
}

#[test]
fn devices_are_given_with_their_access() {
    let config = r#"[process]
        given = { shell = 'true </dev/x && true >/dev/x && test -c /dev/all/node', devices = ['LAB/dev/node:/dev/x', 'LAB/dev:/dev/all'] }
        read = { shell = 'true </dev/x && ! true >/dev/x', devices = 'LAB/dev/node:/dev/x:r' }
        mounted = { shell = 'true </x && true >/x', mounts = 'dev/node:/x' }
        mounted-read = { shell = 'true </x && ! true >/x', mounts = 'dev/node:/x:ro' }
        elsewhere = { shell = 'true >/x && true >/v/x', user = 'app', devices = ['LAB/dev/node:/x', 'LAB/dev/node:/v/x'], mounts = [{ volume = 'v', target = '/v' }] }
        unlisted = { shell = 'test -c /node && ! true >/node && true </dev/zero', image = 'oci:layout:node' }
        file = { command = 'true', devices = 'LAB/dacapo.toml' }"#;
    with_each_runtime(config, |lab| {
        lab.write("dacapo.toml", lab.read("dacapo.toml").replace("LAB/", &lab.path("").to_string_lossy()));
        // This is /dev/kmsg, which the test opens and neither reads nor writes.
        lab.sh("mkdir dev; mknod -m 666 dev/node c 1 11
            tar -C dev -cf node.tar node; umoci raw add-layer --image layout:base --tag node node.tar");
        lab.write(
            "dacapo.toml",
            lab.read("dacapo.toml").replace("defaults = {", "defaults = { capabilities.add = 'SYSLOG',"),
        );
        let _daemon = lab.daemon();
        for name in ["given", "mounted", "elsewhere", "unlisted"] {
            output(lab, name);
        }
        for name in ["read", "mounted-read"] {
            assert_has(&output(lab, name), &["not permitted"]);
        }
        assert_has(text(&lab.await_state("file", "Failed")["last_exit"]["message"]), &["neither a device"]);
    });
}

#[test]
fn sysctls_privilege_and_the_hosts_ipc_are_as_configured() {
    let config = r#"[process]
        tuned = { shell = 'cat /proc/sys/kernel/msgmax /proc/sys/fs/mqueue/msg_max', sysctls = { kernel.msgmax = 4321, 'fs.mqueue.msg_max' = '17' } }
        strong = { shell = 'grep CapEff /proc/self/status; test -c /dev/kmsg && ! grep -e /proc/sys -e "sysfs ro" /proc/mounts', privileged = true }
        ipc = { shell = 'readlink /proc/self/ns/ipc; stat -c %d /dev/shm; ! grep " /dev/shm/.* overlay" /proc/mounts', host_ipc = true }"#;
    with_each_runtime(config, |lab| {
        let _daemon = lab.daemon();
        assert_eq!(output(lab, "tuned"), "4321\n17\n");
        assert_eq!(output(lab, "strong").trim(), lab.sh("grep CapBnd /proc/self/status").trim().replace("Bnd", "Eff"));
        assert_eq!(output(lab, "ipc").trim(), lab.sh("readlink /proc/self/ns/ipc; stat -c %d /dev/shm").trim());
    });
}

#[test]
fn a_tree_in_the_hosts_pid_namespace_ends_with_its_run() {
    if !have(&["cgroups"]) {
        return;
    }
    let config = r#"[process.a]
        host_pid = true
        mounts = 'out:/out'
        shell = '''(busybox env -i /bin/busybox setsid /bin/sh -c 'echo $$ >>/out/pids; exec /bin/sleep 1000' &)
            echo $$ >/out/main; exec sleep 1000'''"#;
    with_each_runtime(config, |lab| {
        lab.sh("mkdir out");
        let _daemon = lab.daemon();
        assert_eq!(lab.await_lines("out/main", 1), [lab.pid("a").to_string()]);
        lab.write("out/visit", "echo $$ >>/out/pids; exec sleep 1000");
        let _visitor = lab.spawn(&mut lab.command("exec a -- sh /out/visit"));
        let pids = lab.await_lines("out/pids", 2);
        kill(lab.pid("a"), libc::SIGKILL);
        lab.await_state("a", "Failed");
        for pid in pids {
            await_until(|| is_alive(pid.parse().unwrap()), |is_alive| !is_alive);
        }
    });
}

#[test]
fn mounts_propagate_as_asked_and_none_of_ours_does() {
    let config = r#"[process]
        both = { command = 'sleep 1000', privileged = true, mounts = [{ source = 'shared', target = '/v', propagation = 'Bidirectional' }, 'shared:/plain'] }
        down = { command = 'sleep 1000', privileged = true, mounts = [{ source = 'shared', target = '/v', propagation = 'HostToContainer' }] }
        private = { command = 'true', mounts = [{ source = 'private', target = '/v', propagation = 'HostToContainer' }] }
        etc = { command = 'true', privileged = true, mounts = [{ source = 'shared', target = '/etc', propagation = 'Bidirectional' }] }"#;
    with_each_runtime(config, |lab| {
        let script =
            "mkdir shared private; mount --make-rshared /; mount -t tmpfs none shared; mount -t tmpfs none private
            mount --make-private private; mkdir shared/host shared/both shared/down; cat /proc/self/mounts >before
            exec \"$0\" daemon --config dacapo.toml";
        let arguments = ["--mount", "--propagation=private", "sh", "-ec", script, env!("CARGO_BIN_EXE_dacapo")];
        let daemon = lab.daemon_by(&mut lab.program("unshare", &arguments));
        for (name, cause) in [("private", "not on a shared mount"), ("etc", "would be left on the host")] {
            assert_has(text(&lab.await_state(name, "Failed")["last_exit"]["message"]), &[cause]);
        }
        for name in ["both", "down"] {
            lab.await_state(name, "Running");
            lab.ok(&format!("exec {name} -- busybox mount -t tmpfs from-{name} /v/{name}"));
        }
        lab.sh(&format!("nsenter -t {} -m mount -t tmpfs from-host $PWD/shared/host", daemon.pid()));
        for name in ["both", "down"] {
            let mounts = lab.ok(&format!("exec {name} -- cat /proc/mounts"));
            assert_has(&mounts, &["from-host /v/host", "from-both /v/both"]);
            assert!(!mounts.contains("/plain/"), "{mounts}");
        }
        lab.ok("stop both down");
        let (before, after) = (lab.lines("before"), lab.lines(&format!("/proc/{}/mounts", daemon.pid())));
        let new = after.iter().filter(|line| !before.contains(line)).map(|line| line.split(' ').next().unwrap());
        assert_eq!(new.collect::<Vec<_>>(), ["from-both", "from-host"], "{after:#?}");
    });
}

#[test]
fn groups_keyrings_and_streams_are_each_containers_own() {
    if !have(&["cc"]) {
        return;
    }
    let ask =
        format!("/tools/call {} {} {}", libc::SYS_keyctl, libc::KEYCTL_GET_KEYRING_ID, libc::KEY_SPEC_SESSION_KEYRING);
    let config = format!(
        "[process]
        alone = {{ command = 'id -G', user = 'app' }}
        paired = {{ command = 'id -G', user = 'app:staff' }}
        loud = {{ shell = 'echo heard >/dev/stdout', user = 'app', log.to = 'inherit' }}
        ring = {{ shell = '{ask}; exec sleep 1000', mounts = 'tools:/tools', replicas = 2 }}"
    );
    with_each_runtime(&config, |lab| {
        build_caller(lab);
        let script = "exec \"$0\" daemon --config dacapo.toml >stdout";
        let _daemon = lab.daemon_by(&mut lab.program("sh", &["-c", script, env!("CARGO_BIN_EXE_dacapo")]));
        assert_eq!([output(lab, "alone"), output(lab, "paired")], ["99 77\n", "99\n"]);
        await_until(|| lab.read("stdout"), |out| out.contains("heard"));
        assert_eq!(lab.path("stdout").metadata().unwrap().uid(), 0);
        let ring = |name| await_until(|| lab.ok(&format!("logs {name}")), |out| !out.is_empty());
        assert_ne!(ring("ring:0"), ring("ring:1"));
        assert_eq!(lab.ok(&format!("exec ring:0 -- {ask}")), ring("ring:0"));
    });
}

#[test]
fn check_says_what_is_wrong_with_a_confinement() {
    let lab = Lab::new();
    lab.write("typo.json", PROFILE.replace("excludes", "exclude"));
    let both_ways = "mounts = [{ source = '/a', target = '/a', propagation = 'Bidirectional' }";
    for (is_allowed, keys, expected) in [
        (false, "privileged = true", "privileged needs daemon.allow_privileged"),
        (false, "host_pid = true", "host_pid needs daemon.allow_privileged"),
        (false, "host_ipc = true", "host_ipc needs daemon.allow_privileged"),
        (false, &format!("{both_ways}]"), "propagation needs daemon.allow_privileged"),
        (true, &format!("{both_ways}]"), "only a privileged container"),
        (true, &format!("privileged = true\n{both_ways}, '/b:/a/b']"), "left on the host"),
        (true, "host_pid = true\nsockets = '127.0.0.1:80'", "LISTEN_PID"),
        (true, "host_ipc = true\nsysctls.kernel.shmmax = 1", "IPC namespace"),
        (false, "sysctls.net.core.somaxconn = 1", "network = \"private\""),
        (false, "sysctls.vm.swappiness = 1", "\"vm.swappiness\" is not a sysctl that"),
        (false, "devices = '/dev/a:/dev/b:rx'", "/dev/TARGET:rwm"),
        (false, "seccomp = 'defualt'", "\"unconfined\" or a file"),
        (false, "seccomp = 'typo.json'", "unknown field `exclude`"),
        (false, "[process.b]\ncommand = 'true'\nseccomp = 'default'", "seccomp is for a container"),
    ] {
        lab.write("a.toml", format!("daemon.allow_privileged = {is_allowed}\n[process.a]\nimage = 'x'\n{keys}"));
        let ran = lab.dacapo("check --config a.toml");
        assert_ne!(ran.code, 0, "{keys}");
        assert_has(&ran.err, &[expected]);
    }
}

#[test]
fn a_manifests_security_contexts_become_confinement() {
    let lab = Lab::new();
    let manifest = "kind: Pod\nmetadata: {name: p}\nspec:
  hostPID: true
  hostIPC: true
  securityContext:
    seccompProfile: {type: RuntimeDefault}
    appArmorProfile: {type: RuntimeDefault}
    seLinuxOptions: {}
    supplementalGroupsPolicy: Merge
    sysctls: [{name: kernel/domainname, value: here}]
  volumes: [{name: v, hostPath: {path: /}}]
  containers:
  - {name: a, image: x, command: [a], volumeMounts: [{name: v, mountPath: /v, mountPropagation: HostToContainer}]}
  - {name: b, image: x, command: [a], securityContext: {seccompProfile: {type: Localhost, localhostProfile: my/b.json}}}
  - {name: c, image: x, command: [a], securityContext: {seccompProfile: {type: Unconfined}}}
  - {name: d, image: x, command: [a], securityContext: {privileged: true}}";
    lab.write("a.yaml", manifest);
    let fields = ["spec.hostPID", "spec.hostIPC", "securityContext.privileged", "mountPropagation"];
    let refusal = lab.dacapo("check --config a.yaml").err;
    for field in fields {
        assert_has(&refusal, &[&format!("{field}: it needs daemon.allow_privileged = true")]);
    }

    lab.write("a.toml", "include = ['a.yaml']\ndaemon.allow_privileged = true");
    assert_eq!(lab.dacapo("check --config a.toml").err.matches("applies no AppArmor profile").count(), 1);
    let spec = lab.json("check --config a.toml");
    let of = |name: &str, key: &str| spec["processes"][format!("p.{name}")][key].to_string();
    let profiles = [r#""Default""#, r#"{"File":"/var/lib/kubelet/seccomp/my/b.json"}"#, "null", "null"];
    assert_eq!(["a", "b", "c", "d"].map(|name| of(name, "seccomp")), profiles, "{spec}");
    assert_eq!(
        [of("a", "host_pid"), of("a", "host_ipc"), of("a", "privileged"), of("d", "privileged")],
        ["true", "true", "false", "true"]
    );
    assert_eq!(of("b", "sysctls"), r#"{"kernel.domainname":"here"}"#);

    lab.write("a.yaml", manifest.replace("{name: p}", "{name: p, annotations: {dacapo/runtime: host}}"));
    let refusal = lab.dacapo("check --config a.toml").err;
    for field in fields.into_iter().chain(["seccompProfile", "sysctls"]) {
        assert_has(&refusal, &[&format!("{field}: it is not supported with dacapo/runtime: host")]);
    }
}

#[test]
fn the_stdin_of_run_keeps_its_owner() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    lab.sh("echo text >input; chown 7:8 input");
    for (command, expected) in [("cat", ["text\n", "Succeeded"]), ("absent", ["StartError", "not found"])] {
        let run = "\"$DACAPO\" run --restart Never --set image=oci:layout:base --set user=app";
        assert_has(&lab.sh(&format!("{run} -- {command} <input 2>&1 || true")), &expected);
        assert_eq!(lab.sh("stat -c %u:%g input"), "7:8\n");
    }
}
