from pathlib import Path

from exitgate.config.load import load_policy
from exitgate.config.settings import Endpoint
from exitgate.sandbox.variables import command_variables


def test_other_proxy_settings_go_and_the_users_own_variables_stay():
    policy = load_policy(None)
    rivals = [
        "ALL_PROXY",
        "grpc_proxy",
        "npm_config_https_proxy",
        "npm_config_noproxy",
        "PIP_PROXY",
        "HTTPS_PROXY",
    ]
    kept = {"GOPROXY": "direct", "EDITOR": "vi"}
    inherited = dict.fromkeys(rivals, "http://elsewhere.test") | kept | {"JAVA_TOOL_OPTIONS": "-Xmx1g"}
    variables = command_variables(
        inherited, policy, policy.default, Endpoint("127.0.0.1", 1), Path("/public")
    )
    assert "http://elsewhere.test" not in variables.values()
    assert kept.items() <= variables.items()
    assert variables["JAVA_TOOL_OPTIONS"].startswith("-Xmx1g -Dhttp.proxyHost=127.0.0.1 ")
