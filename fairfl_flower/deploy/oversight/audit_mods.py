"""Enters each request in a site's audit log before it is worked on, and each reply before it leaves."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp.typing import ClientAppCallable

from fairfl_flower.clients.protocol import Briefing
from fairfl_flower.deploy.bundle import Bundle
from fairfl_flower.deploy.oversight.approvals import WAITING
from fairfl_flower.deploy.oversight.audit_log import AuditLog
from fairfl_flower.privacy.accounting import epsilon_of
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.privacy.ledger import LEDGER_FILE, Ledger
from fairfl_flower.protocol.sums import KEYS
from fairfl_flower.security.disclosure import Declined, reason_for
from fairfl_flower.security.envelope import HELLO, serialise
from fairfl_flower.trees import Tree

# In the context, while a message is handled: the inner mod has entered it.
ENTERED = "audited"


@dataclass(frozen=True)
class Auditor:
    bundle_of: Callable[[Context], Bundle | None]

    def inside(self, request: Message, context: Context, app: ClientAppCallable) -> Message:
        """The innermost mod. If the log cannot be written, nothing is answered."""
        if (bundle := self.bundle_of(context)) is None:
            return app(request, context)
        log, briefing = (
            AuditLog(bundle.state),
            Briefing.from_record(request.content.config_records["briefing"]),
        )
        about = {"run": briefing.experiment_id, **_header(request)}
        experiment = briefing.experiment
        asked = f"{experiment.strategy.name} with {experiment.model.name}"
        log.append("request", **about, **_measure(serialise(request.content)), detail=asked)
        context.state[ENTERED] = ConfigRecord()

        def enter(content: bytes, detail: str, **more: Any) -> None:
            total = _spent(bundle) if experiment.privacy.epsilon else None
            log.append("reply", **about, **_measure(content), detail=detail, **more, epsilon_all_runs=total)

        try:
            reply = app(request, context)
        except Exception as error:
            told = reason_for(error, deployed=True)
            enter(told.encode(), f"{'declined' if isinstance(error, Declined) else 'failed'}: {told}")
            raise
        if WAITING in reply.content:
            enter(serialise(reply.content), "waiting for approval")
        elif request.metadata.message_type == KEYS:
            enter(serialise(reply.content), _keys_given(request))
        else:
            fields = json.loads(str(reply.content.config_records["fields"]["outline"]))
            epsilon = (fields.get("privacy") or {}).get("epsilon")
            enter(serialise(reply.content), ", ".join(_held(fields)), epsilon=epsilon)
        return reply

    def outside(self, request: Message, context: Context, app: ClientAppCallable) -> Message:
        """The outermost mod, for what never reaches the inner one, and so never the data."""
        reply = app(request, context)
        if context.state.pop(ENTERED, None) is None and (bundle := self.bundle_of(context)):
            if reply.has_error():
                sent, detail = b"", "refused unopened"
            else:
                greeted = request.metadata.message_type == HELLO
                sent = serialise(reply.content)
                detail = "proof of the site's key" if greeted else "the site cannot read the experiment"
            log = AuditLog(bundle.state)
            log.append("request", **_header(request), **_measure(serialise(request.content)))
            log.append("reply", **_header(request), **_measure(sent), detail=detail)
        return reply


def _header(request: Message) -> Tree:
    return {"round": request.metadata.group_id, "kind": request.metadata.message_type}


def _measure(content: bytes) -> Tree:
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def _held(fields: Tree) -> list[str]:
    """The names of what a reply holds, with those inside an update."""
    inner = {f"update.{name}": value for name, value in (fields.get("update") or {}).items()}
    return [name for name, value in (fields | inner).items() if value and name != "update"]


def _keys_given(request: Message) -> str:
    asked = json.loads(str(request.content.config_records["fields"]["outline"]))
    if unmask := asked.get("unmask"):
        return f"shares that unmask the sum over {', '.join(unmask['survivors'])}"
    return "sealed shares of its seeds" if asked.get("group") else "public keys"


def _spent(bundle: Bundle) -> float | None:
    """From the ledger, since a request that failed may have been charged."""
    with suppress(Refusal):
        runs = Ledger(bundle.state / LEDGER_FILE).read().runs.values()
        return round(epsilon_of((run.charges for run in runs), bundle.terms.privacy.delta), 4) if runs else 0
    return None
