"""What the chart renders, read without a cluster."""

import random
from importlib.metadata import version
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
import yaml

from exitgate.config.environment import client_variables
from exitgate.config.load import load_policy
from exitgate.config.settings import Endpoint
from exitgate.policy.addresses import _FORBIDDEN, _SPECIAL, Reach, reach
from exitgate.store.url import parse_store_url
from tests.support.chart import CHART, PROXY_IP, find, helm, of_kind, pod_of, render

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def default():
    return render({})


def variables(owner):
    return {each["name"]: each.get("value") for each in pod_of(owner)["spec"]["containers"][0]["env"]}


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == version("exitgate")


def test_rendering_is_repeatable_and_holds_no_secret(default):
    assert render({}) == default
    assert not of_kind(default, "Secret")


def test_a_sandbox_gets_what_exitgate_env_prints(default):
    wanted = client_variables(
        Endpoint("exitgate", 3128),
        Path("/run/exitgate/bundle.pem"),
        trust_store=Path("/run/exitgate/bundle.p12"),
        grant="$(EXITGATE_GRANT)",
    )
    extra = {"EXITGATE_GRANT": None, "HOME": "/tmp"}
    assert variables(find(default, "PodTemplate", "sandbox")) == wanted | extra


def test_no_pod_gets_service_links_or_an_api_token(default):
    owners = of_kind(default, "Deployment", "StatefulSet", "Job", "PodTemplate")
    assert len(owners) == 6
    for spec in (pod_of(owner)["spec"] for owner in owners):
        assert (spec["enableServiceLinks"], spec["automountServiceAccountToken"]) == (False, False)


def test_a_policy_keeps_its_numbers_and_requires_a_grant(tmp_path):
    objects = render({"policy": {"allow": ["*.ok.test"], "budget": {"requests": 5_000_000}}})
    (tmp_path / "policy.yaml").write_text(find(objects, "ConfigMap", "policy")["data"]["policy.yaml"])
    policy = load_policy(tmp_path / "policy.yaml")
    assert policy.auth_required
    assert policy.default.budget.requests == 5_000_000


def test_a_new_policy_changes_nothing_but_its_config_map(default):
    changed = [each for each in render({"policy": {"allow": ["ok.test"]}}) if each not in default]
    assert [each["metadata"]["name"] for each in changed] == ["exitgate-policy"]


def test_an_external_stores_url_is_one_that_exitgate_reads():
    external = {"host": "store.test", "port": 6380, "database": 3, "workerUser": "page@worker"}
    objects = render({"store": {"external": external, "passwordSecret": "mine"}})
    server = parse_store_url(variables(find(objects, "Deployment", "worker"))["EXITGATE_STORE"])
    assert (str(server), server.db, server.username, server.tls) == ("store.test:6380", 3, "page@worker", {})
    assert not of_kind(objects, "StatefulSet")


def test_the_proxys_public_addresses_are_the_gates(default):
    rules = find(default, "NetworkPolicy", "proxy")["spec"]["egress"]
    blocks = [peer["ipBlock"] for rule in rules for peer in rule["to"] if "ipBlock" in peer]
    blocks = [(ip_network(each["cidr"]), list(map(ip_network, each["except"]))) for each in blocks]
    chance = random.Random(6)
    addresses = {*_FORBIDDEN, *(ip_address(chance.randbytes(size)) for size in [4, 16] * 2000)}
    for network in (*_SPECIAL, *(hole for _, holes in blocks for hole in holes)):
        first, last = int(network[0]), int(network[-1])
        edges = [edge for edge in (first - 1, first, last, last + 1) if 0 <= edge < 2**network.max_prefixlen]
        addresses.update(map(type(network[0]), edges))
    for address in addresses:
        admitted = any(address in net and not any(address in hole for hole in holes) for net, holes in blocks)
        relayed = address in ip_network(
            "2002::/16"
        )  # The gate judges the IPv4 address inside; a policy cannot.
        assert admitted == (reach(address) is Reach.PUBLIC and not relayed), address


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {"repository": ""}}, "Set image.repository"),
        ({"proxy": {"clusterIP": "None"}}, "clusterIP"),
        ({"proxy": {"replicaCount": 3}}, "replicaCount"),
        ({"proxy": {"replicas": 20}}, "above proxy.autoscaling.maxReplicas"),
        ({"worker": {"resources": {"requests": None}}}, "worker.resources.requests.cpu"),
        ({"store": {"address": "", "external": {"host": "store.test"}}}, "Workers have no DNS"),
        ({"sandbox": {"relay": {"tokenAudience": "exitgate"}}}, "needs sandbox.relay.enabled"),
        ({"sandbox": {"profile": "absent"}}, 'has no "absent"'),
        ({"commonLabels": {"app.kubernetes.io/component": "proxy"}}, "the chart sets it"),
        ({"store": {"address": PROXY_IP}}, "must differ"),
        ({"store": {"external": {"host": "store.test"}}}, "needs store.passwordSecret"),
        ({"sandbox": {"namespaces": ["exitgate"]}}, "would be cut off"),
        ({"sandbox": {"namespaces": []}}, "namespaces"),
        ({"log": {"volume": {"enabled": False}}}, "would end with its pod"),
        ({"serviceMonitor": {"enabled": True}}, "networkPolicy.adminFrom"),
        # In a NetworkPolicy, an empty list of peers or ports means all of them.
        ({"networkPolicy": {"dns": []}}, "dns"),
        ({"networkPolicy": {"except": [{"cidr": "10.0.0.0/8", "ports": []}]}}, "ports"),
    ],
)
def test_values_that_cannot_work_are_refused(values, words):
    done = helm("template", values, check=False)
    assert done.returncode
    assert words in done.stderr
