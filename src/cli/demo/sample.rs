//! A control plane's bootstrap data as Cluster API's kubeadm provider shapes it, with throwaway keys.

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};

use crate::envelope::random;

/// A new payload. Its keys and tokens are made here, and are good for nothing.
pub fn control_plane() -> Result<String, rcgen::Error> {
    let mut files = String::new();
    let mut file = |path: &str, mode: &str, content: &str| {
        let content: String = content.lines().map(|line| format!("      {line}\n")).collect();
        files += &format!(
            "  - path: {path}\n    owner: root:root\n    permissions: '{mode}'\n    content: |\n{content}"
        );
    };
    for name in ["ca", "etcd/ca", "front-proxy-ca"] {
        let (mut authority, key) = (CertificateParams::default(), KeyPair::generate()?);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "kubernetes");
        file(
            &format!("/etc/kubernetes/pki/{name}.crt"),
            "0640",
            &authority.self_signed(&key)?.pem(),
        );
        file(&format!("/etc/kubernetes/pki/{name}.key"), "0600", &key.serialize_pem());
    }
    let signer = KeyPair::generate()?;
    file("/etc/kubernetes/pki/sa.pub", "0640", &signer.public_key_pem());
    file("/etc/kubernetes/pki/sa.key", "0600", &signer.serialize_pem());

    let cloud = serde_json::json!({
        "cloud": "AzurePublicCloud",
        "resourceGroup": "demo",
        "aadClientSecret": hex::encode(random::<20>()),
        "useInstanceMetadata": true,
    });
    file("/etc/kubernetes/azure.json", "0600", &format!("{cloud:#}"));
    let token = format!("{}.{}", hex::encode(random::<3>()), hex::encode(random::<8>()));
    file("/run/kubeadm/kubeadm.yaml", "0640", &KUBEADM.replace("@TOKEN@", &token));
    Ok(format!("## template: jinja\n#cloud-config\nwrite_files:\n{files}{REST}"))
}

const KUBEADM: &str = r#"apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: demo
controlPlaneEndpoint: demo.example.com:6443
etcd:
  local:
    dataDir: /var/lib/etcddisk/etcd
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - token: @TOKEN@
nodeRegistration:
  name: '{{ ds.meta_data["local_hostname"] }}'
"#;

const REST: &str = "\
disk_setup:
  /dev/disk/azure/scsi1/lun0: {table_type: gpt, layout: true, overwrite: false}
fs_setup:
  - {label: etcd_disk, filesystem: ext4, device: /dev/disk/azure/scsi1/lun0}
mounts:
  - [LABEL=etcd_disk, /var/lib/etcddisk]
runcmd:
  - kubeadm init --config /run/kubeadm/kubeadm.yaml
  - mkdir -p /run/cluster-api && echo success > /run/cluster-api/bootstrap-success.complete
";
