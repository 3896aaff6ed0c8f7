//! What each certificate says. Subjects and names are those that kubeadm would give.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value;

use super::x509::Profile;
use crate::controller::allow::AllowList;
use crate::controller::names::{AltName, admit};
use crate::controller::note::{Note, Reason};
use crate::controller::status::authority::LEAF_WARNING_DAYS;
use crate::controller::view::{Cluster, text};
use crate::format::leaves::{Ca, Leaf, PKI, Usage};

pub const DAY: Duration = Duration::from_secs(86_400);
pub const YEAR: Duration = Duration::from_secs(365 * 86_400);
pub const DECADE: Duration = Duration::from_secs(3650 * 86_400);
pub const MASTERS: &str = "system:masters";

pub fn client(name: &str, group: Option<&str>, life: Duration) -> Profile {
    let subject = group.map_or(format!("CN={name}"), |group| format!("CN={name},O={group}"));
    Profile { subject, names: Vec::new(), usage: Some(Usage::Client), is_ca: false, life }
}

pub fn kubelet(node: &str, life: Duration) -> Profile {
    client(&format!("system:node:{node}"), Some("system:nodes"), life)
}

/// `None` is the gate: a CA for clients alone, whose key lets KubeadmControlPlane into etcd.
pub fn authority((namespace, cluster): (&str, &str), ca: Option<Ca>) -> Profile {
    let name = match ca {
        Some(Ca::Cluster) => "kubernetes",
        Some(Ca::Etcd) => "etcd-ca",
        Some(Ca::FrontProxy) => "front-proxy-ca",
        None => "etcd-gate",
    };
    let (subject, usage) =
        (format!("CN={name},OU={cluster},O={namespace}"), ca.is_none().then_some(Usage::Client));
    Profile { subject, names: Vec::new(), usage, is_ca: true, life: DECADE }
}

/// It has names like a control plane's, so that constraints which would refuse those show early.
pub fn trial(ca: Ca, cluster: &str, shape: Option<&KubeadmSettings>) -> Profile {
    let client = client("bootseal-trial", None, Duration::from_secs(60));
    let names = match (ca, shape) {
        (Ca::Cluster, Some(shape)) => &shape.api_server,
        (Ca::Etcd, Some(shape)) => &shape.etcd_server,
        _ => return client,
    };
    let node = AltName::Dns(format!("{}-trial", &cluster[..cluster.floor_char_boundary(40)]));
    Profile { names: [&names[..], &[node]].concat(), usage: Some(Usage::Both), ..client }
}

fn unsupported(what: &str) -> Note {
    Note::new(Reason::Unsupported, format!("externalCA does not work with {what}"))
}

/// Renewal is replacement, since kubeadm has no key to renew with.
pub fn check_rollout(control_plane: &Value) -> Result<(), Note> {
    let before = [&control_plane["rollout"]["before"], &control_plane["rolloutBefore"]];
    let days = before.iter().find_map(|it| it["certificatesExpiryDays"].as_i64());
    let message = format!(
        "set spec.rollout.before.certificatesExpiryDays of the KubeadmControlPlane to between {} and \
         180: only a new machine gets new certificates",
        LEAF_WARNING_DAYS + 1
    );
    days.filter(|days| (LEAF_WARNING_DAYS + 1..=180).contains(days))
        .map(drop)
        .ok_or(Note::new(Reason::Unsupported, message))
}

/// A host and a port as a URL has them.
pub fn host_and_port(host: &str, port: u16) -> String {
    host.parse::<IpAddr>()
        .map_or(format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string())
}

/// What a KubeadmConfig's spec and its Cluster ask for. Every name in it is allowed.
pub struct KubeadmSettings {
    pub is_first: bool,
    pub port: u16,
    /// The host and port, once the cluster has them.
    pub endpoint: Option<String>,
    /// It takes the place of the VM's first address.
    pub advertised: Option<String>,
    pub publishes_chain: bool,
    api_server: Vec<AltName>,
    etcd_server: Vec<AltName>,
    etcd_peer: Vec<AltName>,
}

impl KubeadmSettings {
    pub fn read(
        allow: &AllowList,
        tenant: (&str, &str),
        cluster: &Cluster,
        spec: &Value,
    ) -> Result<Self, Note> {
        let config = &spec["clusterConfiguration"];
        if spec["format"] == "ignition" {
            return Err(unsupported("Ignition"));
        } else if config["etcd"]["external"].as_object().is_some_and(|it| !it.is_empty()) {
            return Err(unsupported("an external etcd"));
        } else if text(&config["certificatesDir"]).is_some_and(|it| it.trim_end_matches('/') != PKI)
        {
            return Err(unsupported("another certificatesDir"));
        }
        let (init, join) = (&spec["initConfiguration"], &spec["joinConfiguration"]);
        let is_host_name = |name: String| {
            name.starts_with("{{") && name.ends_with("}}") && name.contains("hostname")
        };
        if ![init, join]
            .iter()
            .all(|it| text(&it["nodeRegistration"]["name"]).is_none_or(is_host_name))
        {
            return Err(unsupported("a node name other than the host name"));
        }
        let is_first = join["discovery"].as_object().is_none_or(|it| it.is_empty());
        let local = &if is_first { init } else { &join["controlPlane"] }["localAPIEndpoint"];
        let port = local["bindPort"]
            .as_u64()
            .and_then(|port| port.try_into().ok())
            .filter(|&port| port > 0)
            .unwrap_or(6443);

        let given =
            text(&config["controlPlaneEndpoint"]).map(|given| match given.rsplit_once(':') {
                Some((host, port)) if !given.ends_with(']') => {
                    (host.trim_matches(['[', ']']).into(), port.parse().unwrap_or(0))
                }
                _ => (given.trim_matches(['[', ']']).to_owned(), port),
            });
        let endpoint = given.or(cluster.endpoint.clone());
        let network = &config["networking"];
        let range = text(&network["serviceSubnet"]).or(cluster.service_range.clone());
        let range = range
            .as_deref()
            .unwrap_or("10.96.0.0/12")
            .split(',')
            .next()
            .and_then(|it| it.trim().parse::<IpNet>().ok());
        let service = range.and_then(|range| range.hosts().find(|&ip| ip != range.network()));
        let service = service.ok_or_else(|| unsupported("that range of services"))?;
        let domain = text(&network["dnsDomain"])
            .or(cluster.service_domain.clone())
            .unwrap_or("cluster.local".into());

        let admitted = |fixed: &[&str], listed: &Value| {
            let listed =
                listed.as_array().into_iter().flatten().map(|it| it.as_str().unwrap_or_default());
            fixed
                .iter()
                .copied()
                .chain(listed)
                .map(|name| admit(&allow.certificate_names, tenant, name))
                .collect::<Result<Vec<_>, _>>()
        };
        let (service, qualified) =
            (service.to_string(), format!("kubernetes.default.svc.{domain}"));
        let mut of_api = vec![
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
            &qualified,
            &service,
        ];
        of_api.extend(
            [&endpoint, &cluster.endpoint].into_iter().flatten().map(|(host, _)| host.as_str()),
        );
        let (loopback, etcd) = (["localhost", "127.0.0.1", "::1"], &config["etcd"]["local"]);
        // kubeadm would pick the node's IPv6 address, and the signer knows only its first.
        if local["advertiseAddress"] == "::" {
            return Err(unsupported("the advertiseAddress `::`"));
        }
        let arguments = config["controllerManager"]["extraArgs"].to_string();
        Ok(Self {
            is_first,
            port,
            advertised: text(&local["advertiseAddress"])
                .filter(|it| it.parse::<IpAddr>().is_ok_and(|ip| !ip.is_unspecified())),
            publishes_chain: ["root-ca-file", "ca-chain.crt"]
                .iter()
                .all(|it| arguments.contains(it)),
            api_server: admitted(&of_api, &config["apiServer"]["certSANs"])?,
            etcd_server: admitted(&loopback, &etcd["serverCertSANs"])?,
            etcd_peer: admitted(&loopback, &etcd["peerCertSANs"])?,
            endpoint: endpoint.map(|(host, port)| host_and_port(&host, port)),
        })
    }

    /// `own` is the node's name and its address, and `version` the Machine's, such as `v1.34.3`.
    pub fn profile(&self, leaf: Leaf, own: &[AltName; 2], version: Option<&str>) -> Profile {
        let minor = version.and_then(|it| it.split('.').nth(1)?.parse::<u32>().ok()).unwrap_or(29);
        let admins = Some(if minor < 29 { MASTERS } else { "kubeadm:cluster-admins" });
        let node = &own[0].to_string();
        let server = |name, further: &[AltName]| {
            let names = std::collections::BTreeSet::from_iter(own.iter().chain(further).cloned());
            Profile {
                names: names.into_iter().collect(),
                usage: Some(leaf.usage()),
                ..client(name, None, YEAR)
            }
        };
        match leaf {
            Leaf::ApiServer => server("kube-apiserver", &self.api_server),
            Leaf::EtcdServer => server(node, &self.etcd_server),
            Leaf::EtcdPeer => server(node, &self.etcd_peer),
            // From 1.37 a role is bound to this name.
            Leaf::KubeletClient => {
                client("kube-apiserver-kubelet-client", admins.filter(|_| minor < 37), YEAR)
            }
            Leaf::FrontProxyClient => client("front-proxy-client", None, YEAR),
            Leaf::EtcdClient => client("kube-apiserver-etcd-client", None, YEAR),
            Leaf::EtcdHealth => client("kube-etcd-healthcheck-client", None, YEAR),
            Leaf::Admin => client("kubernetes-admin", admins, YEAR),
            Leaf::ControllerManager => client("system:kube-controller-manager", None, YEAR),
            Leaf::Scheduler => client("system:kube-scheduler", None, YEAR),
            Leaf::SuperAdmin => client("kubernetes-super-admin", Some(MASTERS), DAY),
            Leaf::Kubelet => kubelet(node, YEAR),
        }
    }
}
