"""A person at a second terminal, and requests that wait for them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from exitgate.config.state import State
from exitgate.store import open_approvals
from tests.support.gate import eventually


class Person:
    """Uses the store as the commands do, without the cost of a process for each look."""

    def __init__(self, state, store=None):
        self._where = store, State(state)

    def _with_store(self, work):
        async def run():
            async with open_approvals(*self._where) as approvals:
                return await work(approvals)

        with ThreadPoolExecutor(1) as thread:  # A browser's driver has a loop in the test's own thread.
            return thread.submit(asyncio.run, run()).result()

    def waiting(self, part=""):
        return [each for each in self._with_store(lambda store: store.waiting()) if part in each.url]

    def sees(self, part="", other_than=None):
        """Wait until one request with this in its URL waits."""
        [question] = eventually(lambda: [each for each in self.waiting(part) if each != other_than])
        return question

    def answers(self, question, choice):
        return self._with_store(lambda store: store.answer(question.id, choice, "tester"))
