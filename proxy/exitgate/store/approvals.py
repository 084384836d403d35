"""Requests that wait for a person, and the answers.

A gate posts a question, and renews it while a request waits, so the questions of a gate that was killed
lapse. A person adds an answer, and the first one stands. Gates poll for answers. No gate talks to another,
or to the command line, except through these entries.
"""

import secrets
import time
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from exitgate.errors import ExitgateError
from exitgate.store.entries import Entries, Group
from exitgate.store.reads import Mark

WAITING = Group("waiting", ttl=5, limit=1000, owner_limit=32)
ANSWERS = Group("answers", ttl=60, limit=2000, owner_limit=2000)
STANDING = Group("standing", ttl=86_400, limit=20_000, owner_limit=500)
CLAIMS = Group("claims", ttl=2 * ANSWERS.ttl, limit=8 * ANSWERS.limit, owner_limit=8 * ANSWERS.limit)
NOTIFIED = Group("notified", ttl=60, limit=120, owner_limit=20)

type Choice = Literal["once", "client", "reject"]


class NotWaiting(ExitgateError):
    """No question with this id can be given this answer."""


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Question(_Stored):
    """What a person sees. Like requests have one `fingerprint`, and share the first one's question.

    `keep` is the narrowest rule that admits the request, and `scope` the part of it that says which requests.
    Both are None if no rule can describe it. `note` says what else the rule admits.
    """

    id: str = Field(default_factory=lambda: secrets.token_hex(5))
    time: float = Field(default_factory=time.time)
    fingerprint: str
    request: str
    client: str
    profile: str
    method: str
    url: str
    host: str
    operations: tuple[str, ...] = ()
    body_bytes: int = 0
    body_type: str | None = None
    body_sha256: str | None = None
    rule: str
    untrusted: Mark | None = None
    keep: str | None = None
    scope: dict[str, Any] | None = None
    note: str | None = None

    def shown(self) -> dict[str, Any]:
        """The fields that commands, the page and notifications give."""
        fields = self.model_dump(mode="json", exclude={"fingerprint", "scope"})
        return fields | {"untrusted": self.untrusted and self.untrusted._asdict()}


class Answer(_Stored):
    """`withdraws` ends an earlier answer for the client."""

    question: Question
    choice: Choice
    by: str
    time: float = Field(default_factory=time.time)
    withdraws: bool = False

    @property
    def key(self) -> str:
        return self.question.id + "-withdrawn" * self.withdraws


class Approvals:
    """Every method may raise `StoreUnavailable`."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def post(self, question: Question) -> Question | None:
        """Post or renew a question. Return the one that stands for its like, or None if too many wait."""
        text = question.model_dump_json()
        standing = await self._entries.add(WAITING, question.client, question.fingerprint, text)
        return Question.model_validate_json(standing) if standing else None

    async def retract(self, question: Question) -> None:
        await self._entries.remove(WAITING, question.client, question.fingerprint, question.model_dump_json())

    async def waiting(self) -> list[Question]:
        """Return the questions without an answer, oldest first."""
        questions = map(Question.model_validate_json, await self._entries.values(WAITING))
        answered = {answer.question.id for answer in await self.answers()}
        return sorted((each for each in questions if each.id not in answered), key=lambda each: each.time)

    async def answer(self, question_id: str, choice: Choice, by: str) -> Answer:
        """Answer a question that waits. To reject one that was approved for its client withdraws that."""
        question = next((each for each in await self.waiting() if each.id == question_id), None)
        if question is None:
            if choice == "reject" and (withdrawal := await self._withdraw(question_id, by)):
                return withdrawal
            raise NotWaiting(f"no request waits as {question_id!r}: it was answered, timed out or given up")
        if choice == "client":
            if question.scope is None:
                raise NotWaiting("no rule can describe this request, so it can be approved only once")
            if len(await self._entries.values(STANDING, question.client)) >= STANDING.owner_limit:
                raise NotWaiting(f"{question.client} has too many approvals: put some in the policy")
        answer = Answer(question=question, choice=choice, by=by)
        await self._record(answer)
        text = answer.model_dump_json()
        if choice == "client" and not await self._entries.add(STANDING, question.client, question.id, text):
            raise ExitgateError("the request was approved, but only once: the store holds too many approvals")
        await self.retract(question)
        return answer

    async def answers(self) -> list[Answer]:
        """Return the answers of the last minute."""
        return await self._answers(ANSWERS)

    async def standing(self, client: str | None = None) -> list[Answer]:
        """Return the approvals that hold for a client's later requests."""
        return await self._answers(STANDING, client)

    async def claim(self, answer: Answer, purpose: Literal["log", "send"], claimant: str) -> bool:
        """Return true to one claimant alone, however often it asks."""
        return await self._entries.add(CLAIMS, purpose, answer.key, claimant) == claimant

    async def may_notify(self, question: Question) -> bool:
        """A client that asks and leaves in a loop must not flood anyone."""
        return await self._entries.add(NOTIFIED, question.client, question.id, question.id) is not None

    async def close(self) -> None:
        await self._entries.close()

    async def _answers(self, group: Group, client: str | None = None) -> list[Answer]:
        answers = map(Answer.model_validate_json, await self._entries.values(group, client))
        return sorted(answers, key=lambda answer: answer.time)

    async def _record(self, answer: Answer) -> None:
        text = answer.model_dump_json()
        standing = await self._entries.add(ANSWERS, answer.question.client, answer.key, text)
        if standing is None:
            raise ExitgateError(f"over {ANSWERS.limit} answers were given in a minute: try again shortly")
        if standing != text:
            raise NotWaiting(f"{Answer.model_validate_json(standing).by} has just answered this request")

    async def _withdraw(self, question_id: str, by: str) -> Answer | None:
        for given in await self.standing():
            if (question := given.question).id == question_id:
                await self._entries.remove(STANDING, question.client, question.id, given.model_dump_json())
                withdrawal = Answer(question=question, choice="reject", by=by, withdraws=True)
                await self._record(withdrawal)
                return withdrawal
        return None
