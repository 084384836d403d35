"""A real API server judges the chart, with strict validation and warnings as errors."""

import base64
import shutil
import sys

import pytest

from exitgate.config import keys
from exitgate.config.state import State
from tests.support.apiserver import ApiServer
from tests.support.chart import IMAGE_ONLY, find, helm, of_kind, pod_of, render
from tests.support.gate import clean_environment
from tests.support.programs import run

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(300)]

MONITORING = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
FIXED = {"replicas": 1, "autoscaling": {"enabled": False}}
PLACED = {
    "podLabels": {"example.test/tier": "edge"},
    "priorityClassName": "system-cluster-critical",
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack", "labelSelector": {}}]
        }
    },
}
SIDECAR = {
    "name": "extra",
    "image": "example.test/extra",
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
CONFIGURATIONS = {
    "default": {},
    "image only": IMAGE_ONLY,
    "relay and overrides": {
        "ipv6": True,
        "commonLabels": {"example.test/team": "security"},
        "proxy": PLACED
        | {
            "clusterIP": "",
            "serviceAccount": {
                "create": True,
                "annotations": {"example.test/role": "gate"},
                "mountToken": True,
            },
            "envFrom": [{"secretRef": {"name": "tokens"}}],
            "extraContainers": [SIDECAR],
            "extraInitContainers": [SIDECAR | {"name": "first"}],
        },
        "worker": PLACED | {"extraContainers": [SIDECAR], "serviceAccountName": "worker"},
        "store": {"bundled": PLACED},
        "sandbox": PLACED
        | {
            "relay": {"enabled": True, "tokenAudience": "exitgate"},
            "serviceAccountName": "builder",
            "env": [{"name": "HOME", "value": "/work"}],
            "volumes": [{"name": "work", "emptyDir": {}}],
            "volumeMounts": [{"name": "work", "mountPath": "/work"}],
            "extraContainers": [SIDECAR],
        },
    },
    "one node": {"proxy": FIXED, "worker": FIXED, "log": {"volume": {"accessMode": "ReadWriteOnce"}}},
    "own secrets, policy and store": {
        "keysSecret": "keys",
        "policyConfigMap": "policy",
        "log": {"stdout": True, "volume": {"enabled": False}},
        "store": {"passwordSecret": "passwords", "external": {"host": "store.test", "caSecret": "store-ca"}},
    },
    "store by name, parent proxy": {
        "store": {
            "address": "",
            "workerDNS": True,
            "passwordSecret": "passwords",
            "external": {"host": "store.test", "peers": [{"ipBlock": {"cidr": "10.30.0.0/24"}}]},
        },
        "proxy": {"env": [{"name": "EXITGATE_UPSTREAM_PROXY", "value": "http://10.20.0.1:8080"}]},
        "networkPolicy": {"public": False, "except": [{"cidr": "10.20.0.1/32", "ports": [8080]}]},
        "log": {"volume": {"existingClaim": "logs"}},
    },
    "every extra": {
        "image": {"digest": "sha256:" + "0" * 64, "pullSecrets": ["pull"]},
        "proxy": {
            "volumes": [{"name": "terms", "secret": {"secretName": "terms"}}],
            "volumeMounts": [{"name": "terms", "mountPath": "/run/terms"}],
            "podAnnotations": {"example.test/team": "security"},
            "nodeSelector": {"example.test/egress": "true"},
            "tolerations": [{"key": "egress", "operator": "Exists"}],
        },
        "worker": {"env": [{"name": "EXITGATE_PAGE_TIMEOUT", "value": "10s"}]},
        "log": {"volume": {"storageClass": "shared"}},
        "store": {"bundled": {"storageClass": "fast"}},
        "sandbox": {
            "namespaces": ["sandboxes", "more"],
            "grantSecret": "",
            "extraCanaries": ["10.20.0.2:80"],
        },
        "networkPolicy": {"adminFrom": [MONITORING], "notPublic": ["198.18.0.0/16", "2001:db8:1::/48"]},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    },
}
# Only the name of the Prometheus operator's resource. Its fields are not checked.
SERVICE_MONITOR = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    with ApiServer(tmp_path_factory.mktemp("api")) as server:
        server.start()
        namespaces = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
            for name in ("exitgate", "sandboxes", "more")
        ]
        server.create([*namespaces, SERVICE_MONITOR])
        server.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield server


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_the_objects_and_the_pods_that_they_make_are_accepted(api, name):
    objects = render(CONFIGURATIONS[name], "--is-upgrade")
    objects += map(pod_of, of_kind(objects, "Deployment", "StatefulSet", "Job", "PodTemplate"))
    assert api.create(objects, "--dry-run=server").stdout.count(" created") == len(objects)


def test_a_breach_of_pod_security_would_be_noticed(api):
    deployment = find(render({}), "Deployment", "proxy")
    del deployment["spec"]["template"]["spec"]["containers"][0]["securityContext"]
    done = api.create([deployment], "--dry-run=server", check=False)
    assert done.returncode
    assert "PodSecurity" in done.stderr


def test_uninstalling_leaves_the_sandboxes_closed_and_the_log(api):
    helm("install", {}, "--no-hooks", env=api.env)
    helm("upgrade", {"policy": {"allow": ["ok.test"]}}, "--no-hooks", env=api.env)
    assert "ok.test" in api.get("-n", "exitgate", "configmap/exitgate-policy")["data"]["policy.yaml"]
    run("helm", "uninstall", "exitgate", "--namespace=exitgate", "--no-hooks", env=api.env)
    left = api.get("--all-namespaces", "networkpolicies,pvc,deployments")["items"]
    try:
        assert [each["metadata"]["name"] for each in left] == ["exitgate-sandbox", "exitgate-log"]
        assert not any("deletionTimestamp" in each["metadata"] for each in left)
    finally:
        api.kubectl("-n", "sandboxes", "delete", "networkpolicy/exitgate-sandbox")
        api.kubectl("-n", "exitgate", "patch", "pvc/exitgate-log", "-p", '{"metadata":{"finalizers":null}}')
        api.kubectl("-n", "exitgate", "delete", "pvc/exitgate-log")


def run_hook(api, job, folder, **variables):
    """Run a hook's script under its own account."""
    spec = pod_of(job)["spec"]
    token = api.kubectl("-n", "exitgate", "create", "token", spec["serviceAccountName"]).stdout
    (folder / "token").write_text(token)
    shutil.copy(api.authority.cert, folder / "ca.crt")
    [container] = spec["containers"]
    environment = clean_environment(**{each["name"]: each["value"] for each in container["env"]})
    environment |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(api.port)}
    run(sys.executable, *container["command"][1:], env=environment | {"ACCOUNT_DIR": str(folder)} | variables)


def test_sandboxes_are_told_the_address_that_the_cluster_chose(api, tmp_path):
    values = IMAGE_ONLY | {
        "sandbox": {"namespaces": ["more"]},
        "log": {"stdout": True, "volume": {"enabled": False}},
    }
    helm("install", values, "--no-hooks", env=api.env)
    try:
        run_hook(api, find(render(values), "Job", "announce"), tmp_path, CA_FILE=str(api.authority.cert))
        helm("upgrade", values | {"commonLabels": {"changed": "yes"}}, "--no-hooks", env=api.env)
        address = api.get("-n", "exitgate", "service/exitgate-proxy")["spec"]["clusterIP"]
        told = api.get("-n", "more", "configmap/exitgate-gate")["data"]
        assert told == {"host": address, "ca.pem": api.authority.cert.read_text()}
        account = "--as=system:serviceaccount:exitgate:exitgate-announce"
        assert "Forbidden" in api.kubectl(account, "-n", "more", "get", "secrets", check=False).stderr
    finally:
        run("helm", "uninstall", "exitgate", "--namespace=exitgate", "--no-hooks", env=api.env)
        api.kubectl("-n", "more", "delete", "networkpolicy/exitgate-sandbox")


def test_the_hook_makes_the_secrets_once(api, tmp_path):
    objects = render({})
    api.create(of_kind(objects, "ServiceAccount", "Role", "RoleBinding"), "--namespace=exitgate")

    def hook():
        run_hook(api, find(objects, "Job", "setup"), tmp_path)
        return {
            each["metadata"]["name"]: each["data"] for each in api.get("-n", "exitgate", "secrets")["items"]
        }

    made = hook()
    assert made.keys() == {"exitgate-keys", "exitgate-issuer", "exitgate-store"}
    assert made["exitgate-keys"].keys() == {"ca.pem", "ca.key", "audit.key", "audit.pub", "grant.pub"}
    assert len(set(made["exitgate-store"].values())) == 2
    assert hook() == made

    state = State(tmp_path)
    for name, encoded in (made["exitgate-keys"] | made["exitgate-issuer"]).items():
        (tmp_path / name).write_bytes(base64.b64decode(encoded))
    keys.read_ca(state)
    assert state.grant_public_keys.read_bytes() == keys.public_pem(keys.read_signing_key(state.grant_key))

    account = "--as=system:serviceaccount:exitgate:exitgate-setup"
    assert (
        "Forbidden"
        in api.kubectl(account, "-n", "exitgate", "get", "secret/exitgate-keys", check=False).stderr
    )

    api.kubectl("-n", "exitgate", "delete", "secret/exitgate-keys")
    assert hook()["exitgate-keys"]["grant.pub"] == made["exitgate-keys"]["grant.pub"]
