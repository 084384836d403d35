"""The `notify` section: who is told that a request waits for a person."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from exitgate.policy.fields import Section
from exitgate.policy.target import Target


class Notify(Section):
    """Both get the waiting request as JSON. No shell is involved."""

    command: tuple[str, ...] | None = Field(
        None, description="Runs in the policy's folder, with one line of text as a last argument."
    )
    url: str | None = Field(None, description="Gets a POST.", repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.command or self.url):
            raise ValueError("give a `command`, a `url`, or both")
        return self

    @field_validator("command", mode="before")
    @classmethod
    def _check_command(cls, words: object) -> object:
        if (
            not isinstance(words, list | tuple)
            or not words
            or not words[0]
            or "\0" in "".join(map(str, words))
        ):
            raise ValueError("write a list, such as [notify-send, Exitgate]: no shell splits it")
        return [str(word) if type(word) is int else word for word in words]

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if not url.strip().lower().startswith(("http://", "https://")):
            raise ValueError("a webhook's URL starts with http:// or https://")
        Target.parse(url.strip())
        return url.strip()
