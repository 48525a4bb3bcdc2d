//! Looks for what podman needs and a machine often lacks. Some of it fails only once a GPU is used,
//! or the runner is a service and nobody is logged in.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::devices::Vendor;
use super::files;
use crate::tool;

const TIMEOUT: Duration = Duration::from_secs(60);
const MIN_CDI_VERSION: [u32; 2] = [4, 1];

pub struct Setup {
    /// The output of `podman info`, or null if that failed.
    info: Value,
    has_cdi_spec: bool,
    /// Systemd would delete the user's runtime folder at the end of the last login.
    lacks_linger: bool,
}

impl Setup {
    pub async fn read(program: &str) -> Self {
        let info = tool::output(program, &["info", "--format", "json"], TIMEOUT).await;
        let user = tool::output("id", &["-un"], TIMEOUT).await;
        let linger = Path::new("/var/lib/systemd/linger").join(user.unwrap_or_default());
        let has_specs = |folder: &&str| !files::entries(Path::new(folder)).is_empty();

        Self {
            info: serde_json::from_str(&info.unwrap_or_default()).unwrap_or_default(),
            has_cdi_spec: ["/etc/cdi", "/var/run/cdi"].iter().any(has_specs),
            lacks_linger: Path::new("/run/systemd/system").exists() && !linger.is_file(),
        }
    }

    pub fn risks(&self, vendor: Option<Vendor>) -> Vec<&'static str> {
        let host = &self.info["host"];
        let is_rootless = host["security"]["rootless"] == true;
        let version = self.info["version"]["Version"].as_str().unwrap_or_default();
        let version = version
            .split('.')
            .map_while(|part| part.parse::<u32>().ok());

        let mut risks = Vec::new();
        if is_rootless && host["idMappings"]["uidmap"][1].is_null() {
            risks.push(
                "this user has no subordinate ids, so most images cannot be unpacked. Add a range \
                 to /etc/subuid and /etc/subgid, and run `podman system migrate`.",
            );
        }
        if is_rootless && self.lacks_linger {
            risks.push(
                "podman stops working in a service when this user is not logged in. Run \
                 `loginctl enable-linger` for the user.",
            );
        }
        if is_rootless && vendor == Some(Vendor::Amd) && host["ociRuntime"]["name"] != "crun" {
            risks.push("only crun keeps the groups that an AMD GPU needs. Install it.");
        }
        if vendor == Some(Vendor::Nvidia) && version.take(2).lt(MIN_CDI_VERSION) {
            risks.push("an NVIDIA GPU needs podman 4.1 or later.");
        }
        if vendor == Some(Vendor::Nvidia) && !self.has_cdi_spec {
            risks.push(
                "there is no CDI spec for the NVIDIA GPUs. Run \
                 `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.",
            );
        }
        risks
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rootless(version: &str, runtime: &str, ranges: usize, is_prepared: bool) -> Setup {
        let host = json!({
            "security": {"rootless": true},
            "ociRuntime": {"name": runtime},
            "idMappings": {"uidmap": vec![json!({"size": 1}); ranges]},
        });
        Setup {
            info: json!({"host": host, "version": {"Version": version}}),
            has_cdi_spec: is_prepared,
            lacks_linger: !is_prepared,
        }
    }

    #[test]
    fn each_vendor_has_its_own_needs_beside_those_of_a_rootless_podman() {
        let good = rootless("5.4.2", "crun", 2, true);
        let bad = rootless("3.4.4", "runc", 1, false);
        for (vendor, count) in [(None, 2), (Some(Vendor::Amd), 3), (Some(Vendor::Nvidia), 4)] {
            assert_eq!(good.risks(vendor), [""; 0]);
            assert_eq!(bad.risks(vendor).len(), count, "{vendor:?}");
        }
    }
}
