"""The chart against a real kube-apiserver. There is no kubelet, so objects are admitted but no pod runs."""

import secrets
import ssl
from types import SimpleNamespace

import httpx
import pytest
import yaml

from tests.deploy.programs import (
    CHART,
    VALUE_SETS,
    find_program,
    iter_pod_templates,
    make_bearer_header,
    run_command,
    run_helm,
    run_server,
)
from tests.support.servers import find_free_port, wait_until


def make_object_schema(**properties):
    return {"type": "object", "properties": properties}


def make_array_schema(**properties):
    return {"type": "array", "items": make_object_schema(**properties)}


TEXT = {"type": "string"}
LABELS = {"type": "object", "additionalProperties": TEXT}
# Stand-ins for the Prometheus Operator's definitions, with only the fields that the chart uses.
OPERATOR_KINDS = {
    "ServiceMonitor": make_object_schema(
        selector=make_object_schema(matchLabels=LABELS),
        endpoints=make_array_schema(
            port=TEXT, path=TEXT, interval=TEXT, authorization=make_object_schema(credentials=LABELS)
        ),
    ),
    "PrometheusRule": make_object_schema(
        groups=make_array_schema(
            name=TEXT,
            interval=TEXT,
            rules=make_array_schema(
                record=TEXT, alert=TEXT, expr=TEXT, labels=LABELS, annotations=LABELS, **{"for": TEXT}
            ),
        )
    ),
}


def define_resource(api, kind, spec):
    plural = f"{kind.lower()}s"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": make_object_schema(spec=spec)},
    }
    names = {"kind": kind, "plural": plural}
    definition = {
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": names, "versions": [version]},
    }
    api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition).raise_for_status()
    wait_until(lambda: api.get(f"/apis/monitoring.coreos.com/v1/{plural}").is_success)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    store, peers, port = (
        f"http://127.0.0.1:{find_free_port()}",
        f"http://127.0.0.1:{find_free_port()}",
        find_free_port(),
    )
    server, key, certificate = f"https://127.0.0.1:{port}", directory / "key.pem", directory / "certificate.pem"
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    run_command(
        find_program("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-keyout",
        key,
        "-out",
        certificate,
    )
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    kubeconfig = directory / "kubeconfig"
    kubeconfig.touch(0o600)
    access = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": str(certificate)}}],
        "users": [{"name": "admin", "user": {"token": token}}],
    }
    kubeconfig.write_text(yaml.safe_dump(access))
    etcd = (
        find_program("etcd"),
        f"--data-dir={directory / 'etcd'}",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    )
    apiserver = (
        find_program("kube-apiserver"),
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={directory / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={server}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        # A range for documentation, only ever written into Services.
        "--service-cluster-ip-range=192.0.2.0/24",
    )
    trusted = ssl.create_default_context(cafile=certificate)
    with (
        httpx.Client(base_url=server, headers=make_bearer_header(token), verify=trusted, timeout=60) as api,
        run_server(*etcd, log=directory / "etcd.log", ready_url=f"{store}/health"),
        run_server(*apiserver, log=directory / "apiserver.log", ready_url="/readyz", client=api),
    ):
        for kind, spec in OPERATOR_KINDS.items():
            define_resource(api, kind, spec)
        runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        api.post("/apis/node.k8s.io/v1/runtimeclasses", json=runtime).raise_for_status()

        def run_helm_in(name, *arguments):
            labels = {"pod-security.kubernetes.io/enforce": "restricted"}
            api.post("/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}})
            return run_helm(*arguments, f"--namespace={name}", kubeconfig=kubeconfig)

        yield SimpleNamespace(api=api, helm=run_helm_in)


def add_claimed_volumes(spec):
    """What a StatefulSet's controller would add to its pods."""
    for claim in spec.get("volumeClaimTemplates", ()):
        name = claim["metadata"]["name"]
        spec["template"]["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})


def admit_pod(cluster, namespace, template):
    pod = template | {"metadata": {"name": "trial"}}
    return cluster.api.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict", json=pod)


@pytest.mark.parametrize("values", [CHART / "values.yaml", *VALUE_SETS], ids=lambda path: path.stem)
def test_value_set_installs_and_its_pods_pass_restricted_security(cluster, values):
    # The longest name that Helm allows, since names with suffixes have limits of their own.
    namespace, release = values.stem, "r" * 53
    assert "STATUS: deployed" in cluster.helm(namespace, "install", release, CHART, "--values", values)
    manifest = filter(None, yaml.safe_load_all(cluster.helm(namespace, "get", "manifest", release)))
    objects = {(resource["kind"], resource["metadata"]["name"]): resource for resource in manifest}
    for resource in objects.values():
        add_claimed_volumes(resource.get("spec", {}))
    for template in iter_pod_templates(objects):
        answer = admit_pod(cluster, namespace, template)
        assert answer.status_code == 201, answer.text

    del template["spec"]["containers"][0]["securityContext"]
    assert "violates PodSecurity" in admit_pod(cluster, namespace, template).text


def test_upgrade_keeps_keys_and_uninstall_keeps_audit_volume(cluster):
    def install_chart(*options):
        values = CHART / "ci/vllm-values.yaml"
        cluster.helm("lasting", "upgrade", "--install", "evenhand", CHART, "--values", values, *options)
        return cluster.api.get("/api/v1/namespaces/lasting/secrets/evenhand").json()["data"]

    keys = install_chart()
    assert len(set(keys.values())) == 4
    assert install_chart("--set=image.tag=next,audit.shards=8,vllm.replicas=3,config.options.disclose=lead") == keys
    cluster.helm("lasting", "uninstall", "evenhand")
    claim = cluster.api.get("/api/v1/namespaces/lasting/persistentvolumeclaims/evenhand-audit").json()
    assert "deletionTimestamp" not in claim["metadata"]
