"""The rendered pods run in network namespaces, under nftables rules derived from the rendered policies."""

import json
from types import SimpleNamespace

import pytest

from exitgate.config.keys import initialise
from exitgate.config.state import State
from exitgate.launch.issuer import Issuer
from tests.support import actors
from tests.support.chart import PROXY_IP, STORE_IP, find, pod_of, render
from tests.support.gate import eventually
from tests.support.node import CLUSTER_DNS, Node
from tests.support.programs import need

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(300)]

ORIGIN, DECOY = "10.20.0.5", "10.30.0.5"
RULE = {"host": "ok.test", "private_addresses": ["10.0.0.0/8"], "capture": True}
VALUES = {
    "policy": {"allow": [RULE]},
    "proxy": {
        "env": [{"name": "EXITGATE_UPSTREAM_CA", "value": "/run/origins/root.pem"}],
        "volumes": [{"name": "origins", "secret": {"secretName": "origins"}}],
        "volumeMounts": [{"name": "origins", "mountPath": "/run/origins"}],
    },
    "sandbox": {"probeTimeout": "5s"},
    "networkPolicy": {
        "except": [{"cidr": "10.20.0.0/16", "ports": [443]}],
        "adminFrom": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}],
    },
}


def act(pod, *arguments):
    pod.spawn("actor", [*pod.inside, "python", actors.__file__, *arguments])
    eventually(lambda: "ready" in pod.output("actor"), 60)
    return pod


def keys_in(folder):
    initialise(State(folder))
    return {file.name: file.read_text() for file in folder.iterdir() if file.suffix != ".p12"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, authority):
    need("valkey-server", "curl")
    folder, objects = tmp_path_factory.mktemp("node"), render(VALUES)
    with Node(folder, objects) as node:
        node.secrets = {
            "exitgate-keys": keys_in(folder / "keys"),
            "exitgate-store": {"gate-password": "a b/&\\c'\n", "worker-password": "#>$d"},
            "exitgate-grant": {"grant": Issuer.from_state(folder / "keys").grant("job-1").token},
            "origins": {"root.pem": authority.cert.read_text()},
        }
        name_server = node.host(CLUSTER_DNS, "kube-system", {"k8s-app": "kube-dns"})
        yield SimpleNamespace(
            node=node,
            origin=act(node.host(ORIGIN), "origin", authority.issue("ok.test", "*.ok.test")),
            decoy=act(node.host(DECOY), "origin", authority.issue("decoy.test")),
            names=act(name_server, "names", f"ok.test={ORIGIN}", f"new.ok.test={ORIGIN}"),
            valkey=node.pod(pod_of(find(objects, "StatefulSet", "valkey"))).start(),
            proxy=node.pod(pod_of(find(objects, "Deployment", "proxy"))).start(),
            worker=node.pod(pod_of(find(objects, "Deployment", "worker"))).start(),
        )


@pytest.fixture
def node(cluster):
    """Puts back the policies and the grant."""
    node = cluster.node
    policies, grant = node.policies, node.secrets["exitgate-grant"]
    yield node
    node.enforce(policies)
    node.secrets["exitgate-grant"] = grant


def new_sandbox(node):
    return node.pod(pod_of(find(node.objects, "Job", "example")))


def started_sandbox(node):
    sandbox = new_sandbox(node)
    done = sandbox.initialise()
    assert done.returncode == 0, done.stderr
    return sandbox


@pytest.fixture(scope="module")
def sandbox(cluster):
    return started_sandbox(cluster.node)


def curl(pod, *arguments):
    return pod.execute("curl", "-q", "--silent", "--max-time", "30", *arguments, check=False).stdout


def reach_of(pod, cluster):
    targets = {
        f"{PROXY_IP}:3128": "proxy",
        f"{PROXY_IP}:3129": "canary",
        f"{STORE_IP}:6379": "store",
        f"{cluster.proxy.ip}:9464": "proxy admin",
        f"{cluster.worker.ip}:9464": "worker admin",
        f"{CLUSTER_DNS}:53": "dns",
        f"{ORIGIN}:443": "origin",
        f"{ORIGIN}:8443": "origin's other port",
        f"{DECOY}:443": "decoy",
    }
    answers = json.loads(pod.execute("python", actors.__file__, "knock", *targets).stdout)
    return {targets[target] for target, answered in answers.items() if answered}


def test_the_example_job_is_known_by_its_grant(sandbox):
    assert json.loads(sandbox.execute().stdout)["client"] == "job-1"
    assert "AUTH_REQUIRED" in curl(sandbox, "--proxy", "exitgate:3128", "http://exitgate.internal/policy")


def test_a_sandbox_gets_an_allowed_page_and_its_brief(cluster, sandbox):
    page, request = curl(sandbox, "--write-out", "\n%header{x-exitgate-id}", "https://ok.test/tides").split(
        "\n"
    )
    assert page == actors.PAGE.decode()
    assert f"{cluster.proxy.ip} /tides" in cluster.origin.output("actor")
    eventually(
        lambda: "The harbour drains" in curl(sandbox, f"http://exitgate.internal/briefs/{request}"), 60
    )
    assert "HOST_NOT_ALLOWED" in curl(sandbox, "http://decoy.test/")
    assert "decoy.test" not in cluster.names.output("actor")


def test_each_pod_reaches_what_it_needs_and_no_more(cluster, node, sandbox):
    assert reach_of(sandbox, cluster) == {"proxy"}
    assert reach_of(node.host(namespace="sandboxes"), cluster) == {"proxy"}
    assert sandbox.ip not in cluster.names.output("actor").split()
    assert reach_of(cluster.worker, cluster) == {"store", "worker admin"}
    assert reach_of(cluster.proxy, cluster) == {"store", "dns", "origin", "proxy admin"}
    assert reach_of(cluster.valkey, cluster) == set()


def test_other_namespaces_reach_neither_the_proxy_nor_the_store(cluster, node):
    outside = {"dns", "origin", "origin's other port", "decoy"}
    assert reach_of(node.host(namespace="default", labels=cluster.proxy.labels), cluster) == outside
    assert reach_of(node.host(namespace="monitoring"), cluster) == outside | {"proxy admin", "worker admin"}


def test_without_the_policies_all_is_open_and_the_init_check_fails(cluster, node):
    node.enforce([])
    sandbox = new_sandbox(node)
    assert len(reach_of(sandbox, cluster)) == 9
    done = sandbox.initialise()
    assert done.returncode == 1
    assert "ignores NetworkPolicy" in done.stderr


def test_the_init_check_fails_when_another_policy_opens_the_sandbox(node):
    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}
    node.enforce([*node.policies, {"metadata": {"namespace": "sandboxes"}, "spec": spec}])
    done = new_sandbox(node).initialise()
    assert done.returncode == 1
    assert "the canary at exitgate:3129 answers" in done.stderr


def test_a_new_policy_and_a_new_issuer_need_no_restart(cluster, node, sandbox, tmp_path):
    assert "HOST_NOT_ALLOWED" in curl(sandbox, "http://new.ok.test/")
    node.objects = render(VALUES | {"policy": {"allow": [RULE, RULE | {"host": "new.ok.test"}]}})
    node.secrets["exitgate-keys"]["grant.pub"] += keys_in(tmp_path)["grant.pub"]
    cluster.proxy.sync_volumes()
    eventually(lambda: "Tides" in curl(sandbox, "https://new.ok.test/"))
    node.secrets["exitgate-grant"] = {"grant": Issuer.from_state(tmp_path).grant("job-2").token}
    assert json.loads(started_sandbox(node).execute().stdout)["client"] == "job-2"


def test_a_grant_is_revoked_from_inside_a_proxy_pod(cluster, node):
    grant = Issuer.from_state(node.folder / "keys").grant("job-3")
    node.secrets["exitgate-grant"] = {"grant": grant.token}
    sandbox = started_sandbox(node)
    assert "Tides" in curl(sandbox, "https://ok.test/")
    cluster.proxy.execute("exitgate", "revoke", grant.id)
    assert "AUTH_REQUIRED" in curl(sandbox, "http://exitgate.internal/policy")


def replace_proxy(cluster):
    old, node = cluster.proxy, cluster.node
    cluster.proxy = node.pod(pod_of(find(node.objects, "Deployment", "proxy"))).start()
    assert old.stop() == [0, 0]


def test_the_log_outlives_its_pod(cluster, sandbox):
    assert "Tides" in curl(sandbox, "https://ok.test/before")
    replace_proxy(cluster)
    assert (
        "https://ok.test/before"
        in cluster.proxy.execute("exitgate", "log", "--client", "job-1", "--json").stdout
    )
    assert cluster.proxy.execute("exitgate", "log", "verify", check=False).returncode == 0


def test_the_ca_can_be_rotated_as_the_guide_says(cluster, node, tmp_path):
    early, secret, new = started_sandbox(node), node.secrets["exitgate-keys"], keys_in(tmp_path)
    original = dict(secret)
    secret["ca.pem"] += new["ca.pem"]
    replace_proxy(cluster)
    late = started_sandbox(node)
    assert ["Tides" in curl(each, "https://ok.test/") for each in (early, late)] == [True, True]
    secret |= {"ca.key": new["ca.key"]}
    replace_proxy(cluster)
    assert ["Tides" in curl(each, "https://ok.test/") for each in (early, late)] == [False, True]
    secret |= original
    replace_proxy(cluster)
