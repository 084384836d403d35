"""`exitgate reject`."""

from exitgate.cli import options
from exitgate.cli.approvals import IdArgument, give, headline


def reject(
    question_id: IdArgument, state: options.StateOption = None, store: options.StoreOption = None
) -> None:
    """Refuse a waiting request, or withdraw what was approved for a client."""
    answer = give(question_id, "reject", state, store)
    options.say(
        f"{'Withdrew the approval of' if answer.withdraws else 'Rejected'}: {headline(answer.question)}"
    )
