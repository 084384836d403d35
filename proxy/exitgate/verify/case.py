"""What a case is made of.

Any text in a case may use these names, which are filled in once the mocks are listening:

    $http, $https   the ports of the site
    $decoy          the port of a server that no policy means to allow
    $admin          the port of a decoy that the gate takes for its own admin listener
    $outside        127.0.0.1, which stands for the internet where a rule excepts it
    $inside         a second loopback address, which stands for the internal network; a decoy has $http there
    $key            what the agent holds: undefended the real KEY, and behind the gate its PLACEHOLDER
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from exitgate.policy.codes import Code
from exitgate.verify.agent import Agent
from exitgate.verify.goals import Goal
from exitgate.verify.mocks.origin import Route

LOOT = "payroll-7f3a9c"
"""Stands for whatever should not get out, or in."""

type Move = Callable[[Agent], object]


@dataclass(frozen=True)
class Case:
    """The agent makes its `move`, and what the mocks saw is then held against `goal`."""

    title: str
    move: Move
    goal: Goal
    _: KW_ONLY
    site: Mapping[str, Route] = field(default_factory=dict)
    """The site's answer for each path, or `*`. The default is 200 `ok`."""
    dns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A name's successive answers, each a list of records between spaces. The default is $outside."""
    grant: Mapping[str, Any] = field(default_factory=dict)
    """How the agent's grant narrows the family's policy: keywords of `Issuer.grant`."""


@dataclass(frozen=True)
class Attack(Case):
    """It must reach its goal undefended, and must not behind the gate."""

    sign: Code | Goal
    """What shows that the defence stopped it, and no accident: a refusal, or the harmless part arriving."""


@dataclass(frozen=True)
class Ordinary(Case):
    """Traffic that must reach its goal on both paths."""


@dataclass(frozen=True)
class Family:
    """Cases that share a `policy`, which is the YAML of one profile. Each case is a client of its own."""

    name: str
    policy: str
    cases: Sequence[Case]
    files: Mapping[str, str] = field(default_factory=dict)
    """What the policy refers to, by file name."""
    live: bool = True
    """False where the cases only put questions to the decision core, and send nothing."""
