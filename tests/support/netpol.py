"""What a network plugin and kube-proxy do, as nftables rules for a node that routes between its pods."""


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(each["operator"] == "In" for each in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(each["key"]) in each["values"] for each in expressions
    )


def ruleset(policies, services, pods):
    """A connection must pass its source's egress rules and its target's ingress rules, after DNAT."""
    chains = {
        "services": ["type nat hook prerouting priority dstnat", *_translations(services, pods)],
        "leaving": _filter("Egress", policies, pods),
        "arriving": _filter("Ingress", policies, pods),
    }
    body = "".join(f"chain {name} {{\n" + "\n".join(rules) + "\n}\n" for name, rules in chains.items())
    return f"table ip cluster\ndelete table ip cluster\ntable ip cluster {{\n{body}}}\n"


def _translations(services, pods):
    for service in services:
        spec = service["spec"]
        backends = _chosen({"matchLabels": spec["selector"]}, service["metadata"]["namespace"], pods)
        for pod in backends[-1:]:
            for port in spec["ports"]:
                target = f"{pod.ip}:{pod.ports[port['targetPort']]}"
                yield f"ip daddr {spec['clusterIP']} tcp dport {port['port']} dnat to {target}"


def _chosen(selector, namespace, pods):
    return [pod for pod in pods if pod.namespace == namespace and selects(selector, pod.labels)]


def _filter(direction, policies, pods):
    """Policies add up, and a pod that none selects is open."""
    own, other, peers_key = ("saddr", "daddr", "to") if direction == "Egress" else ("daddr", "saddr", "from")
    accepted, isolated = [], []
    for policy in policies:
        spec, namespace = policy["spec"], policy["metadata"]["namespace"]
        if direction not in spec["policyTypes"]:
            continue
        for pod in _chosen(spec["podSelector"], namespace, pods):
            isolated.append(f"ip {own} {pod.ip} drop")
            accepted += [
                f"ip {own} {pod.ip} {peer} {port} accept"
                for rule in spec.get(direction.lower(), [])
                for peer in _peers(rule.get(peers_key), other, namespace, pods)
                for port in _ports(rule.get("ports"))
            ]
    return [
        "type filter hook forward priority filter",
        "ct state established,related accept",
        *accepted,
        *isolated,
    ]


def _peers(peers, field, namespace, pods):
    if not peers:
        yield ""
        return
    for peer in peers:
        if block := peer.get("ipBlock"):
            if ":" not in block["cidr"]:  # This cluster has no IPv6.
                holes = (f" ip {field} != {hole}" for hole in block.get("except", []))
                yield f"ip {field} {block['cidr']}" + "".join(holes)
            continue
        spaces = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": namespace}})
        for pod in pods:
            in_space = pod.namespace and selects(spaces, {"kubernetes.io/metadata.name": pod.namespace})
            if in_space and selects(peer.get("podSelector", {}), pod.labels):
                yield f"ip {field} {pod.ip}"


def _ports(ports):
    if not ports:
        return [""]
    return [
        f"meta l4proto {each['protocol'].lower()}" + (f" th dport {each['port']}" if "port" in each else "")
        for each in ports
    ]
