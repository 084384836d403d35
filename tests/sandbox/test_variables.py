import subprocess
from pathlib import Path

from exitgate.config.load import load_policy
from exitgate.config.settings import Endpoint
from exitgate.sandbox.variables import command_variables
from tests.support.gate import clean_environment
from tests.support.packages import GIT_VARIABLES
from tests.support.policies import policy_from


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


def test_git_is_given_a_placeholder_for_its_own_hosts_alone():
    hosts = ["ok.test", "*.wild.test", "https://port.test:8443/repo.git"]
    policy = policy_from(
        {"secrets": [{"name": "git", "from_env": "TOKEN", "hosts": hosts, "header": "authorization"}]}
    )
    variables = command_variables(
        clean_environment(**GIT_VARIABLES), policy, policy.default, Endpoint("127.0.0.1", 1), Path("/public")
    )

    def answered(url):
        command = ["git", "credential", "fill"]
        result = subprocess.run(command, input=f"url={url}\n", env=variables, capture_output=True, text=True)
        return "password=exitgate-placeholder-git\n" in result.stdout

    own = ["https://ok.test/a.git", "https://a.wild.test/", "https://port.test:8443/repo.git"]
    others = ["http://ok.test/", "https://a.ok.test/", "https://wild.test/", "https://port.test/"]
    assert list(filter(answered, own + others)) == own
