"""Renders the Helm chart."""

import json
from pathlib import Path

import yaml

from tests.support.programs import need, run

CHART = Path(__file__).parents[2] / "deploy" / "helm" / "exitgate"
PROXY_IP, STORE_IP = "10.96.0.20", "10.96.0.21"
IMAGE_ONLY = {"proxy": {"clusterIP": ""}, "store": {"address": ""}}


def helm(verb, values, *options, chart=CHART, **more):
    """Run an `install`, `upgrade` or `template` of the release exitgate, in the namespace exitgate."""
    need("helm")
    required = {"image": {"repository": "example.test/exitgate"}}
    required |= {"proxy": {"clusterIP": PROXY_IP}, "store": {"address": STORE_IP}}
    merged = values | {name: section | values.get(name, {}) for name, section in required.items()}
    command = ["helm", verb, "exitgate", chart, "--namespace=exitgate", "--values=-", *options]
    return run(*command, input=json.dumps(merged), **more)


def render(values, *options, **more):
    return [each for each in yaml.safe_load_all(helm("template", values, *options, **more).stdout) if each]


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def find(objects, kind, name):
    """The first, where several namespaces have one."""
    return next(each for each in of_kind(objects, kind) if each["metadata"]["name"] == f"exitgate-{name}")


def pod_of(owner):
    """The Pod that a Deployment, StatefulSet, Job or PodTemplate makes."""
    template = owner.get("template") or owner["spec"]["template"]
    claims = [claim["metadata"]["name"] for claim in owner.get("spec", {}).get("volumeClaimTemplates", [])]
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | {key: owner["metadata"][key] for key in ("name", "namespace")},
        "spec": template["spec"] | {"volumes": template["spec"]["volumes"] + volumes},
    }
