//! Images made of busybox, and a real registry on loopback.

use std::process::Stdio;

use crate::lab::*;

pub fn have_containers() -> bool {
    have(&["root", "cgroups", "runc", "busybox", "umoci", "skopeo", "docker-registry"])
}

/// Makes the folder `root`, and the image `oci:layout:base` of it.
pub fn build_image(lab: &Lab) {
    lab.sh("mkdir -p root/bin root/etc root/home/app; cp $(command -v busybox) root/bin/; chown 1234:99 root/home/app
        for tool in sh cat echo ls sleep touch test id pwd hostname stat grep tail true httpd mkdir readlink nc; do
            ln -s busybox root/bin/$tool
        done
        printf 'root:x:0:0::/root:/bin/sh\napp:x:1234:99::/home/app:/bin/sh\n' > root/etc/passwd
        printf 'root:x:0:\nstaff:x:99:\nextra:x:77:app\n' > root/etc/group
        umoci init --layout layout; umoci new --image layout:base
        tar -C root -cf base.tar .; umoci raw add-layer --image layout:base base.tar");
}

pub struct Registry {
    pub address: String,
    _server: Running,
}

impl Registry {
    pub fn start(lab: &Lab) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let storage = lab.path("registry");
        lab.write("registry.yml", format!("version: 0.1\nlog: {{level: error, accesslog: {{disabled: true}}}}\nstorage: {{filesystem: {{rootdirectory: {storage:?}}}}}\nhttp: {{addr: '{address}'}}"));
        let server = lab.spawn(lab.program("docker-registry", &["serve", "registry.yml"]).stdout(Stdio::null()));
        await_until(|| http(&address, "GET /v2/ HTTP/1.0\r\n\r\n"), Option::is_some);
        Self { address, _server: server }
    }

    /// Returns its full name.
    pub fn push(&self, lab: &Lab, tag: &str, name: &str, flags: &str) -> String {
        lab.sh(&format!(
            "skopeo --insecure-policy copy -q --dest-tls-verify=false {flags} oci:layout:{tag} docker://{}/{name}",
            self.address
        ));
        format!("{}/{name}", self.address)
    }
}
