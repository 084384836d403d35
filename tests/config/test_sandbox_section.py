import pytest

from exitgate.config.load import Loader
from exitgate.errors import ExitgateError
from tests.support.policies import policy_from


def test_a_profile_replaces_the_tops_keys_but_cannot_unhide():
    top = {"write": ["."], "hide": [".env"], "variables": ["CI"]}
    policy = policy_from(
        {"sandbox": top, "profiles": {"same": {}, "own": {"sandbox": {"write": [], "hide": "a"}}}}
    )
    assert policy.profiles["same"].sandbox == policy.default.sandbox
    (own,) = policy.profiles["own"].sandbox
    assert (own.write, own.hide, own.variables) == ((), (".env", "a"), ("CI",))


def test_an_empty_section_confines_and_none_does_not():
    assert policy_from({"sandbox": {}}).default.sandbox
    assert not policy_from({"presets": ["anthropic"]}).default.sandbox


@pytest.mark.parametrize(
    "section",
    [
        {"write": [" "]},
        {"variables": ["$CI"]},
        {"variables": ["A*=1"]},
        {"writes": "."},
        {"read": "*.pem"},
        {"write": "build/*"},
        {"hide": "$HOME/.aws"},
        {"hide": "/home/${USER}/keys"},
        {"hide": "*.{pem,key}"},
    ],
)
def test_a_bad_entry_is_a_load_error(section):
    with pytest.raises(ExitgateError, match="sandbox"):
        policy_from({"sandbox": section})


def test_an_unknown_preset_on_the_command_line_lists_the_known_ones():
    with pytest.raises(ExitgateError, match=r"--preset: unknown preset 'claude'.*claude-code"):
        Loader(None, (), presets=["claude"], observe=False).load()
