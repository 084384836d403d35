"""Joins a policy file with its presets, private terms and secrets, and the rules from the command line."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from exitgate.config.source import Location, PolicyError, Source
from exitgate.config.textfile import read_text
from exitgate.errors import ExitgateError
from exitgate.policy.document import DEFAULT_PROFILE, Document, Permissions, SecretRule
from exitgate.policy.fields import did_you_mean
from exitgate.policy.index import HostIndex
from exitgate.policy.model import Allow, Deny, Policy, Profile, Secret
from exitgate.policy.names import HostPattern
from exitgate.policy.rules import AllowRule, Limits

if TYPE_CHECKING:
    from exitgate.policy.terms import Terms

PRESETS = Path(__file__).with_name("presets")

MIN_SECRET_BYTES = 8
"""Scrubbing a shorter value would mangle ordinary responses, and show where it occurs in them."""
MAX_SECRET_BYTES = 16 * 1024


def load_policy(
    path: Path | None, allow: Sequence[str] = (), *, with_secrets: bool = False, observe: bool = False
) -> Policy:
    """Raises PolicyError. Only a policy that will be served needs its secrets' values."""
    return Loader(path, allow, with_secrets=with_secrets, observe=observe).load()


def parse_rule[M: BaseModel](text: str, model: type[M], option: str = "--allow") -> M:
    """Read a rule from the command line: its short form, or inline YAML."""
    name = f"{option} {text[:80]!r}"
    inline = text.lstrip().startswith(("{", '"', "'")) or ": " in text
    source = Source(text if inline else "", name, numbered=False)
    if not inline:
        source.data = text
    return source.validate(model)


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.yaml"))


class Loader:
    """One attempt to load. `before_reading` is told of each file that the result depends on."""

    def __init__(
        self,
        path: Path | None,
        allow: Sequence[str],
        *,
        with_secrets: bool,
        observe: bool,
        allow_in: str = DEFAULT_PROFILE,
        before_reading: Callable[[Path], None] = lambda _: None,
    ) -> None:
        self._before_reading = before_reading
        self._path = path
        self._allow = allow
        self._allow_in = allow_in
        self._with_secrets = with_secrets
        self._observe = observe
        self._digest = hashlib.sha256()

    def load(self) -> Policy:
        self._source = Source(self._text(self._path) if self._path else "{}", str(self._path))
        if self._source.data is None:
            raise PolicyError(f"{self._path}: the file is empty; to refuse everything, write `allow: []`")
        document = self._source.validate(Document)
        self._observe |= document.mode == "observe"
        self._note(f"{self._observe} {document.model_dump_json(exclude_defaults=True)}")
        default = self._profile(DEFAULT_PROFILE, document, (), None)
        profiles = {DEFAULT_PROFILE: default}
        for name, section in document.profiles.items():
            profiles[name] = self._profile(name, section, ("profiles", name), default)
        if self._allow_in not in profiles:
            raise PolicyError(
                f"the policy has no profile {self._allow_in!r}: {did_you_mean(self._allow_in, profiles)}"
            )
        sources = HostIndex(
            (HostPattern(str(network), network), profiles[name])
            for name, section in document.profiles.items()
            for network in section.sources
        )
        terms = {id(terms): terms for profile in profiles.values() for terms in profile.terms}
        return Policy(document, self._digest.hexdigest()[:16], profiles, sources, tuple(terms.values()))

    def _profile(self, name: str, section: Permissions, at: Location, parent: Profile | None) -> Profile:
        limits = (parent.limits if parent else Limits()).overlaid(section.limits)
        prefix = f"{name}." if parent else ""
        allows = [
            Allow(rule, f"{origin}: {rule.host}", where, limits.overlaid(rule.limits))
            for rule, origin, where in self._allow_rules(section, at, prefix)
        ]
        denies = [
            Deny(rule, f"{prefix}deny[{index}]: {rule.host}", self._source.where((*at, "deny", index)))
            for index, rule in enumerate(section.deny)
        ]
        secrets = [self._secret(rule, (*at, "secrets", i), allows) for i, rule in enumerate(section.secrets)]
        return Profile(
            name=name,
            allow=HostIndex((allow.rule.host, allow) for allow in allows),
            deny=HostIndex((deny.rule.host, deny) for deny in (*(parent.deny if parent else ()), *denies)),
            limits=limits,
            budget=parent.budget.overlaid(section.budget) if parent and parent.budget else section.budget,
            secrets=tuple(secrets),
            terms=(*(parent.terms if parent else ()), *self._terms(section, at)),
            observe=self._observe,
        )

    def _allow_rules(
        self, section: Permissions, at: Location, prefix: str
    ) -> Iterator[tuple[AllowRule, str, str]]:
        """Yield the rules in the order of their precedence, each with its origin and its place."""
        for text in self._allow if (at[-1] if at else DEFAULT_PROFILE) == self._allow_in else ():
            rule = parse_rule(text, AllowRule)
            self._note(rule.model_dump_json())
            yield rule, "--allow", "--allow"
        for index, rule in enumerate(section.allow):
            yield rule, f"{prefix}allow[{index}]", self._source.where((*at, "allow", index))
        for index, name in enumerate(section.presets):
            if name not in preset_names():
                known = ", ".join(preset_names())
                raise self._source.error(
                    (*at, "presets", index), f"unknown preset {name!r}: choose from {known}"
                )
            text = read_text(PRESETS / f"{name}.yaml")
            for rule in Source(text, name).validate(Document).allow:
                self._note(rule.model_dump_json())
                yield rule, f"preset {name}", self._source.where((*at, "presets", index))

    def _terms(self, section: Permissions, at: Location) -> Iterator["Terms"]:
        if section.private_terms_file is not None:
            from exitgate.policy.terms import Terms  # Its tables are slow to build.

            try:
                text = self._text(self._beside_policy(section.private_terms_file))
                self._note(text)
                yield Terms(text.split("\n"))
            except (ExitgateError, ValueError) as error:
                raise self._source.error((*at, "private_terms_file"), str(error)) from None

    def _secret(self, rule: SecretRule, at: Location, allows: Sequence[Allow]) -> Secret:
        tunnelled = {allow.rule.host.text for allow in allows if allow.rule.tls == "tunnel"}
        for index, scope in enumerate(rule.hosts):
            if scope.host.text in tunnelled:
                message = f"{scope.host} has `tls: tunnel`, where no secret can be added: remove one of them"
                raise self._source.error((*at, "hosts", index), message)
        if not self._with_secrets:
            return Secret(rule, None)
        try:
            return Secret(rule, self._secret_value(rule))
        except ExitgateError as error:
            raise self._source.error(at, str(error)) from None

    def _secret_value(self, rule: SecretRule) -> bytes:
        if rule.from_file is not None:
            text = self._text(self._beside_policy(rule.from_file))
        elif not (text := os.environ.get(rule.from_env or "", "")):
            raise PolicyError(f"the variable {rule.from_env} is not set: set it where Exitgate starts")
        text = text.strip()
        if not text.isprintable() or not MIN_SECRET_BYTES <= len(text.encode()) <= MAX_SECRET_BYTES:
            raise PolicyError(f"a secret must be one line of {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} bytes")
        return text.encode()

    def _beside_policy(self, name: str) -> Path:
        assert self._path is not None
        if "\0" in name:
            raise PolicyError(f"{name!r} is not a file's name")
        return self._path.parent / os.path.expanduser(name)  # noqa: PTH111 (Path's raises on an unknown user)

    def _text(self, path: Path) -> str:
        self._before_reading(path)
        return read_text(path)

    def _note(self, text: str) -> None:
        self._digest.update(text.encode() + b"\0")
