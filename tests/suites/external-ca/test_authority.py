"""A cluster's CAs, from the switch on its policy through the years."""

import base64
import json
import textwrap
import time

import pytest
from ca.company import INTERMEDIATE, certificates, expiry, public_key, shown, verify
from ca.signing import start_signer, stop_signer
from ca.tenant import PKI, STEMS
from rig.api import Refused
from rig.plane import CHART
from rig.providers import CONTROL_PLANE, payload
from rig.server import succeeds
from support.isolation import wait_for

DAY = 86400
ANY_IPV6 = {"localAPIEndpoint": {"advertiseAddress": "::"}}


def made_keys(azure):
    return len([r for r in azure.requests(status=200) if r["path"].endswith("/create")])


def admin(tenant):
    (user,) = json.loads(tenant.text("kubeconfig", "value"))["users"]
    return base64.b64decode(user["user"]["client-certificate-data"]).decode()


def test_the_secrets_are_as_cluster_api_needs_them_and_it_can_make_none(tenant, tmp_path):
    tenant.switch_on()
    for suffix in [*STEMS, "kubeconfig"]:
        secret = tenant.get("Secret", f"prod-{suffix}")
        assert (secret["type"], secret["metadata"]["ownerReferences"][0]["kind"]) == (
            "Opaque",
            "Cluster",
        )
    gate, etcd = certificates(tenant.text("etcd"))
    assert "TLS Web Client Authentication\n" in shown(gate, "-ext", "extendedKeyUsage")
    assert (
        len({public_key(it) for it in [gate, etcd, tenant.text("ca"), tenant.text("proxy")]}) == 4
    )
    verify(tmp_path, admin(tenant), tenant.text("ca"), "-purpose", "sslclient")
    assert "O = system:masters" in shown(admin(tenant), "-subject")
    for suffix in STEMS:
        with pytest.raises(Refused, match="keeps the CA keys in Key Vault"):
            tenant.theirs(suffix)


def test_a_cluster_with_cas_of_its_own_is_refused_until_the_switch_is_off(tenant, azure):
    before = made_keys(azure)
    tenant.theirs("ca", key="its own")
    tenant.switch_on(until=None)
    assert "Secret prod-ca" in tenant.await_condition("Ready", "False", "HasOwnCAs")["message"]
    tenant.machine("node-1", labels={CONTROL_PLANE: ""})
    tenant.write_until_admitted("node-1", data := payload())
    tenant.await_event("node-1", "HasOwnCAs")
    assert (made_keys(azure), tenant.value("node-1")) == (before, None)
    assert not tenant.get("Secret", "prod-etcd")

    tenant.patch("SealPolicy", "main", {"spec": {"externalCA": None}})
    assert tenant.fetch(tenant.stub("node-1")) == data
    wait_for("the record's end", lambda: not tenant.list("SealAuthority"))


def configured(**config):
    return {"kubeadmConfigSpec": {"clusterConfiguration": config}}


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        (
            configured(apiServer={"certSANs": ["login.example.com"]}),
            "NotAllowed",
            "login.example.com",
        ),
        (configured(apiServer={"certSANs": ["*.cluster.test"]}), "NotAllowed", "wildcards"),
        (configured(etcd={"local": {"peerCertSANs": ["10.9.0.1"]}}), "NotAllowed", "10.9.0.1"),
        (configured(controlPlaneEndpoint="mail.example.com:443"), "NotAllowed", "mail.example.com"),
        (configured(etcd={"external": {"endpoints": ["x"]}}), "Unsupported", "an external etcd"),
        ({"kubeadmConfigSpec": {"format": "ignition"}}, "Unsupported", "Ignition"),
        ({"rollout": None}, "Unsupported", "certificatesExpiryDays"),
        ({"kubeadmConfigSpec": {"initConfiguration": ANY_IPV6}}, "Unsupported", "`::`"),
    ],
)
def test_what_would_stop_a_control_plane_is_named_before_a_key_is_made(
    tenant, azure, spec, reason, words
):
    before = made_keys(azure)
    tenant.patch("KubeadmControlPlane", "cp", {"spec": spec})
    tenant.switch_on(until=None)
    assert words in tenant.await_condition("CAReady", "False", reason)["message"]
    assert made_keys(azure) == before


def test_a_vault_outside_allow_is_refused(tenant):
    tenant.policy(until=None, externalCA={"vault": "emulator"})
    assert "caVaults" in tenant.await_condition("Ready", "False", "NotAllowed")["message"]


def test_a_certificate_that_cannot_serve_is_named_and_one_as_people_save_it_is_taken(
    tenants, company
):
    tenant, other = tenants(), tenants()
    for each in [tenant, other]:
        each.switch_on("cluster", until=None)
    request = tenant.request()
    good = company.sign(request)
    for text, words in [
        (request, "no `-----BEGIN CERTIFICATE-----` block"),
        (company.sign(other.request()), "no certificate in it is for this CA's key"),
        (company.sign(request, extensions="basicConstraints=CA:FALSE"), "needs CA:TRUE"),
        (good[:200] + "\n-----END CERTIFICATE-----\n", "damaged"),
        (company.sign(request, days=-1), "has expired"),
        (good + company.key.read_text(), "it has a private key"),
    ]:
        tenant.supply(text)
        tenant.authority("BadCertificate", words)
        assert not tenant.get("Secret", "prod-ca")

    chain = good + company.root
    for text in [
        chain,
        company.root + good,
        good.rstrip() + "\ufeff" + company.root,
        "\ufeff" + chain.replace("\n", "\r\n"),
        textwrap.indent(chain, "  ").replace("\n", " \n\n").rstrip(),
        f"Bag Attributes\nsubject=/DC=com\n{good}{good}issuer=/DC=com\n{company.root}",
    ]:
        tenant.supply("nothing")
        tenant.authority("BadCertificate")
        tenant.patch("SealAuthority", "prod", {"spec": {"cas": {"cluster": {"accepted": None}}}})
        tenant.supply(text)
        assert tenant.authority()["spec"]["cas"]["cluster"]["accepted"] == chain
        assert tenant.text("ca") == good


def test_what_breaks_the_companys_constraints_is_never_published(tenant, company):
    tenant.switch_on("cluster", until=None)
    request = tenant.request()

    def constrained(to):
        return company.sign(request, extensions=f"{INTERMEDIATE}nameConstraints=critical,{to}\n")

    tenant.supply(constrained("permitted;DNS:cluster.test") + company.root)
    tenant.authority("BadCertificate", "NameConstraintViolation")
    tenant.supply(own := constrained("excluded;DNS:example.com,excluded;DNS:node-1"))
    tenant.authority("RootMissing")
    tenant.supply(own + company.root)
    tenant.await_condition("Ready")
    tenant.control_plane("node-1")
    tenant.give_address("node-1")
    assert "cannot certify CN=kube-apiserver" in tenant.await_event("node-1", "CertificatesRefused")
    assert not tenant.is_certified("node-1")


def test_an_intermediate_is_not_ready_while_pods_would_get_it_without_its_root(tenant, company):
    alone = [{"name": "root-ca-file", "value": f"{PKI}/ca.crt"}]
    spec = configured(controllerManager={"extraArgs": alone})
    tenant.patch("KubeadmControlPlane", "cp", {"spec": spec})
    tenant.switch_on("cluster", until=None)
    tenant.supply(company.sign(tenant.request()) + company.root)
    assert "ca-chain.crt" in tenant.await_condition("CAReady", "False", "ChainNotUsed")["message"]


def test_a_switch_that_is_taken_off_in_time_leaves_an_ordinary_cluster(tenant):
    tenant.switch_on("cluster", until=None)
    tenant.request()
    tenant.patch("SealPolicy", "main", {"spec": {"externalCA": None}})
    wait_for("Cluster API's CA", lambda: succeeds(lambda: tenant.theirs("ca", key="its own")))
    wait_for("the record's end", lambda: not tenant.list("SealAuthority"))


def test_no_key_is_made_where_nothing_would_hold_a_payload(tenant, plane, azure):
    before, others = made_keys(azure), {"matchLabels": {"another": "namespace"}}
    plane.change_webhook({"namespaceSelector": others})
    try:
        tenant.switch_on(until=None)
        tenant.await_condition("AdmissionActive", "False")
        tenant.authority("GuardInactive")
        assert (made_keys(azure), tenant.list("Secret")) == (before, [])
    finally:
        plane.change_webhook({"namespaceSelector": None})
    tenant.authority()


def test_an_endpoint_that_the_signer_cannot_reach_shows_even_without_the_switch(tenant):
    tenant.switch_on()
    tenant.control_plane("node-1")
    tenant.patch("SealPolicy", "main", {"spec": {"externalCA": None}})
    time.sleep(5)
    tenant.await_condition("CAReady")
    tenant.join("node-1")
    tenant.await_condition("CAReady", "False", "KubeletsUnserved")


def test_an_expiry_shows_with_the_signer_down_and_a_renewal_ends_it(
    tenant, company, plane, tmp_path
):
    tenant.switch_on("cluster", until=None)
    request = tenant.request()
    tenant.supply((short := company.sign(request, days=100)) + company.root)
    tenant.await_condition("Ready")
    tenant.control_plane("node-1")
    tenant.give_address("node-1")
    pairs = tenant.leaves("node-1")["pairs"]
    assert max(expiry(pair["certificate"]) for pair in pairs.values()) == expiry(short)

    stop_signer(plane)
    assert (
        "cluster-ca" in tenant.await_condition("CertificatesFresh", "False", "Expiring")["message"]
    )
    labels = f'namespace="{tenant.namespace}",cluster="prod",certificate="cluster-ca"'
    assert plane.controller.metric(f"certificate_expiry_seconds{{{labels}}}") == expiry(short)
    start_signer(plane)

    tenant.supply(company.sign(request, name="Another"))
    tenant.authority("BadCertificate", "its subject is not the one")
    assert tenant.text("ca") == short
    tenant.supply((renewed := company.sign(request)) + company.root)
    tenant.await_condition("CertificatesFresh")
    assert tenant.text("ca") == renewed
    verify(tmp_path, pairs["apiserver"]["certificate"], renewed + company.root)

    soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 29 * DAY))
    tenant.patch("Machine", "node-1/status", {"status": {"certificatesExpiryDate": soon}})
    assert "does not roll" in tenant.await_condition("CertificatesFresh", "False")["message"]


def test_a_self_signed_ca_is_renewed_under_the_same_key(tenant, tmp_path):
    tenant.switch_on()
    before, client = tenant.text("ca"), admin(tenant)
    tenant.supply(None)
    wait_for("a new certificate", lambda: tenant.text("ca") != before)
    verify(tmp_path, client, tenant.text("ca"))


@pytest.mark.parametrize("days_left", [14, -1])
def test_the_kubeconfig_is_renewed_halfway_and_after_its_end(tenant, days_left):
    tenant.switch_on()
    before = admin(tenant)
    assert 29.9 * DAY < expiry(before) - time.time() < 30.1 * DAY
    time.sleep(2.5)
    assert admin(tenant) == before
    mark = {"capi.bootseal/expires": str(int(time.time()) + days_left * DAY)}
    tenant.patch("Secret", "prod-kubeconfig", {"metadata": {"annotations": mark}})
    wait_for("a new one", lambda: admin(tenant) != before, 10)


def test_a_lost_record_or_secret_is_rebuilt_with_the_same_cas(tenant, azure):
    tenant.switch_on()
    before, keys, etcd = tenant.authority(), made_keys(azure), tenant.text("etcd")
    tenant.delete("SealAuthority", "prod")
    assert tenant.authority()["spec"] == before["spec"]
    tenant.delete("Secret", "prod-ca")
    wait_for("the Secret", lambda: tenant.get("Secret", "prod-ca"), 10)
    assert tenant.text("ca") == before["spec"]["cas"]["cluster"]["accepted"]
    assert (made_keys(azure), tenant.text("etcd")) == (keys, etcd)


def test_a_cluster_that_runs_gets_no_other_gate_and_no_other_cas(tenant, plane, azure):
    tenant.switch_on()
    tenant.control_plane("node-1")
    tenant.stub("node-1")
    keys = made_keys(azure)
    tenant.delete("Secret", "prod-etcd")
    tenant.authority("BadRecord", "the gate to etcd")
    assert not tenant.get("Secret", "prod-etcd")

    stop_signer(plane)
    for suffix in ["ca", "proxy", "kubeconfig"]:
        tenant.delete("Secret", f"prod-{suffix}")
    tenant.delete("SealAuthority", "prod")
    start_signer(plane)
    tenant.authority("BadRecord", "Secret prod-ca is lost")
    assert made_keys(azure) == keys


def test_a_dry_run_says_that_a_cluster_has_cas_of_its_own(tenant):
    tenant.machine("node-1", labels={CONTROL_PLANE: ""})
    tenant.write("node-1", data := payload())
    tenant.await_plain("node-1", data)
    tenant.switch_on(until=None, dryRun=True)
    findings = wait_for("a finding", lambda: tenant.status().get("findings"))
    assert [finding["reason"] for finding in findings] == ["HasOwnCAs"]


def test_a_new_cluster_of_an_old_name_trusts_nothing_of_the_old_one(tenant, azure):
    tenant.switch_on()
    before = tenant.text("ca")
    tenant.delete("Cluster", "prod")
    tenant.delete("KubeadmControlPlane", "cp")
    wait_for("their end", lambda: not tenant.list("SealAuthority") + tenant.list("Secret"))
    tenant.add_cluster()
    tenant.authority()
    assert public_key(tenant.text("ca")) != public_key(before)
    assert {r["method"] for r in azure.requests() if "/keys/" in r["path"]} == {"GET", "POST"}


def test_a_copy_of_another_tenants_record_signs_nothing(tenants):
    tenant, other = tenants(), tenants()
    for each in [tenant, other]:
        each.switch_on()
    own = admin(tenant)
    tenant.patch("SealAuthority", "prod", {"spec": other.authority()["spec"]})
    tenant.authority("AzureError", "404")
    assert admin(tenant) == own


def test_the_chart_refuses_a_signer_without_an_identity_of_its_own(plane):
    values = ["-f", plane.folder / "values.json", "--set=azure.clientID=shared"]
    for client in ["", "shared"]:
        helm = plane.helm("template", CHART, *values, f"--set=signer.clientID={client}")
        assert "must not be the controller's" in helm.communicate()[1]
