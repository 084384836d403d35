"""A Kubernetes node in miniature: it runs rendered pods as local processes, each in a network namespace.

The node has a namespace too, with no route out. There are no images: a volume is a folder, and its mount
path is rewritten wherever a command or a variable names it.
"""

import contextlib
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import netpol
from tests.support.chart import of_kind
from tests.support.gate import eventually
from tests.support.programs import need, run

GATEWAY = "10.244.0.1"
CLUSTER_DNS = "10.244.1.10"
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


class Node(contextlib.ExitStack):
    def __init__(self, folder, objects):
        super().__init__()
        need("nft", "ip", "unshare", "nsenter")
        if run("unshare", "--map-root-user", "--net", "--mount", "true", check=False).returncode:
            pytest.skip("user namespaces are not available")
        self.folder, self.objects = folder, objects
        self.pods, self.secrets = [], {}
        self.numbers = itertools.count(2)
        self.policies = of_kind(objects, "NetworkPolicy")
        self.inside = self.hold("unshare", "--map-root-user", "--net", "--mount")[1]
        forward = "echo 1 > /proc/sys/net/ipv4/ip_forward"
        run(*self.inside, "sh", "-ec", f"ip link set lo up; ip address add {GATEWAY} dev lo; {forward}")

    def hold(self, *unshare):
        """Keep new namespaces alive. Return their holder's pid, and the command that enters them."""
        holder = subprocess.Popen(
            [*unshare, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.enter_context(holder).stdout.readline()
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials", "--net", "--mount"]
        return holder.pid, enter

    def host(self, ip=None, namespace=None, labels=None):
        """A machine outside the cluster, or with a namespace a bare pod."""
        return self._attach(Pod(self, ip, {"metadata": {"namespace": namespace, "labels": labels or {}}}))

    def pod(self, manifest):
        return self._attach(Pod(self, None, manifest))

    def _attach(self, pod):
        self.pods.append(pod)
        self.enforce(self.policies)
        return pod

    def enforce(self, policies):
        self.policies = policies
        rules = netpol.ruleset(policies, of_kind(self.objects, "Service"), self.pods)
        run(*self.inside, "nft", "--file", "-", input=rules)

    def files_of(self, volume):
        if "projected" in volume:
            return {
                k: v for source in volume["projected"]["sources"] for k, v in self.files_of(source).items()
            }
        if "configMap" in volume:
            maps = {each["metadata"]["name"]: each["data"] for each in of_kind(self.objects, "ConfigMap")}
            return maps[volume["configMap"]["name"]]
        source = volume["secret"]
        data = self.secrets[source.get("secretName") or source["name"]]
        return {item["path"]: data[item["key"]] for item in source["items"]} if "items" in source else data


class Pod:
    def __init__(self, node, ip, manifest):
        number = next(node.numbers)
        self.node, self.spec = node, manifest.get("spec", {})
        self.ip = ip or f"10.244.0.{number}"
        self.namespace, self.labels = manifest["metadata"]["namespace"], manifest["metadata"]["labels"]
        self.containers = {each["name"]: each for each in self.spec.get("containers", [])}
        self.ports = {
            port["name"]: port["containerPort"]
            for each in self.containers.values()
            for port in each.get("ports", [])
        }
        self.processes = {}
        self.folder = node.folder / f"pod-{number}"
        self.folder.mkdir()
        self._wire(f"pod{number}")
        self.sync_volumes()

    def _wire(self, link):
        pid, self.inside = self.node.hold(*self.node.inside, "unshare", "--net", "--mount")
        outer = f"link add {link} type veth peer eth0 netns {pid}\naddress add {GATEWAY} dev {link}\n"
        run(
            *self.node.inside,
            "ip",
            "-batch",
            "-",
            input=f"{outer}link set {link} up\nroute add {self.ip} dev {link}",
        )
        inner = f"link set lo up\naddress add {self.ip} dev eth0\nlink set eth0 up\n"
        run(
            *self.inside, "ip", "-batch", "-", input=f"{inner}route add default via {GATEWAY} dev eth0 onlink"
        )
        aliases = [f"{each['ip']} {' '.join(each['hostnames'])}" for each in self.spec.get("hostAliases", [])]
        own_dns = self.spec.get("dnsPolicy") == "None"
        servers = self.spec["dnsConfig"]["nameservers"] if own_dns else [CLUSTER_DNS]
        for name, lines in ("hosts", aliases), ("resolv.conf", [f"nameserver {each}" for each in servers]):
            (self.folder / name).write_text("\n".join(lines) + "\n")
            run(*self.inside, "mount", "--bind", self.folder / name, f"/etc/{name}")

    def sync_volumes(self):
        """As the kubelet does it: every file changes at once, when the link ..data is swapped."""
        for volume in self.spec.get("volumes", []):
            folder = self.folder / volume["name"]
            if claim := volume.get("persistentVolumeClaim"):
                (self.node.folder / claim["claimName"]).mkdir(exist_ok=True)
                if not folder.exists():
                    folder.symlink_to(self.node.folder / claim["claimName"])
                continue
            folder.mkdir(exist_ok=True)
            if "emptyDir" in volume:
                continue
            version = folder / f"..{next(self.node.numbers)}"
            version.mkdir()
            for name, text in self.node.files_of(volume).items():
                (version / name).write_text(text)
                if not (folder / name).is_symlink():
                    (folder / name).symlink_to(f"..data/{name}")
            (folder / "..next").symlink_to(version.name)
            (folder / "..next").replace(folder / "..data")

    def _prepare(self, container, command=()):
        mounts = {each["mountPath"]: self.folder / each["name"] for each in container.get("volumeMounts", [])}
        for path, folder in mounts.items():
            if (outer := mounts.get(str(Path(path).parent))) and not (outer / Path(path).name).exists():
                (outer / Path(path).name).symlink_to(folder)
        paths = "|".join(sorted(mounts, key=len, reverse=True))
        env = ENVIRONMENT | {"TMPDIR": str(mounts.get("/tmp", self.folder))}

        def expand(text):
            text = re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), text)
            return re.sub(paths, lambda found: str(mounts[found[0]]), text) if mounts else text

        for each in container.get("env") or []:
            secret = each.get("valueFrom", {}).get("secretKeyRef")
            env[each["name"]] = (
                self.node.secrets[secret["name"]][secret["key"]] if secret else expand(each["value"])
            )
        return [
            *self.inside,
            *(command or map(expand, container["command"] + container.get("args", []))),
        ], env

    def initialise(self):
        """Run the pod's one init container."""
        [container] = self.spec["initContainers"]
        command, env = self._prepare(container)
        return run(*command, env=env, check=False)

    def execute(self, *command, **options):
        """Run a command in the first container, by default its own."""
        command, env = self._prepare(next(iter(self.containers.values()), {}), command)
        return run(*command, env=env, **options)

    def spawn(self, name, command, env=ENVIRONMENT):
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        self.node.enter_context(self.processes[name])
        self.node.callback(self.processes[name].terminate)

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()

    def start(self):
        if "initContainers" in self.spec:
            done = self.initialise()
            assert done.returncode == 0, done.stderr
        for name, container in self.containers.items():
            self.spawn(name, *self._prepare(container))
        for name in self.containers:
            eventually(lambda name=name: self._is_ready(name), 90)
        return self

    def _is_ready(self, name):
        assert self.processes[name].poll() is None, self.output(name)
        probe = self.containers[name]["readinessProbe"]
        if get := probe.get("httpGet"):
            url = f"http://{self.ip}:{self.ports[get['port']]}{get['path']}"
            return not run(*self.node.inside, "curl", "-qf", url, env=ENVIRONMENT, check=False).returncode
        connect = f"exec 3<>/dev/tcp/{self.ip}/{self.ports[probe['tcpSocket']['port']]}"
        return not run(*self.node.inside, "bash", "-c", connect, check=False).returncode

    def stop(self):
        """Return each container's exit status."""
        self.node.pods.remove(self)
        for process in self.processes.values():
            process.terminate()
        return [process.wait(60) for process in self.processes.values()]
