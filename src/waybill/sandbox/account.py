"""One account at the provider. It has no I/O and no clock, and its seed is its only source of chance."""

import hashlib
import random
import uuid
from dataclasses import dataclass, field

import msgspec

from waybill.domain.send_contract import BATCH_PATH, MAX_KEY_LENGTH, SEND_PATH, PostedEmail
from waybill.sandbox.channels import FACES, Face
from waybill.sandbox.faults import Fault, Script, html_error, http_date
from waybill.sandbox.keys import KeyMemory, KeyUse
from waybill.sandbox.ledger import DELIVERY_TAG, AcceptedEmail, Ledger, LoggedRequest
from waybill.sandbox.limits import Quotas, RateWindow
from waybill.sandbox.messages import Problem, Reply, Request, json_reply
from waybill.sandbox.profiles import PROFILES, Profile
from waybill.sandbox.settings import AccountSettings, changed
from waybill.sandbox.submission import members_of, read_submission

SEND_PATHS = (SEND_PATH, BATCH_PATH)

_NO_KEY = Problem(401, "missing_api_key", "Missing API key in the authorization header.")
_SENDING_ONLY = Problem(401, "restricted_api_key", "This API key may only send emails.")
_BAD_KEY_LENGTH = Problem(400, "invalid_idempotency_key", "An idempotency key has 1 to 256 characters.")
_NOT_FOUND = Problem(404, "not_found", "There is no such endpoint.")
_WRONG_METHOD = Problem(405, "method_not_allowed", "This endpoint does not take that method.")


@dataclass
class Call:
    """A request between `begin` and `finish`. The driver lets `delay` seconds pass between the two."""

    request: Request
    logged: LoggedRequest
    members: list[bytes] | Problem
    fault: Fault | None
    delay: float
    verdict: Reply | None = None
    claim: KeyUse | None = None
    headers: dict[str, str] = field(default_factory=dict)
    accepted: list[AcceptedEmail] = field(default_factory=list)


class Account:
    def __init__(
        self, settings: AccountSettings | None = None, *, seed: int = 0, keep: int | None = None
    ) -> None:
        self.settings = settings or AccountSettings()
        self.faces = dict(FACES)
        self._keep = keep
        self._chance = random.Random(seed)
        # Ids count up under a seeded prefix, and go on counting after a reset, so none is used twice.
        self._id_prefix = str(uuid.UUID(int=self._chance.getrandbits(128), version=4))[:24]
        self._ids_used = 0
        self.reset()

    def reset(self) -> None:
        """Forgets the ledger, the keys, the usage and the faults. The settings stay."""
        self.ledger = Ledger(self._keep)
        self.faults = Script(self._chance)
        self._keys = KeyMemory()
        self._window = RateWindow()
        self._quotas = Quotas()

    def configure(self, **changes: object) -> None:
        self.settings = changed(self.settings, changes)

    def script(self, *faults: Fault) -> None:
        self.faults.add(faults)

    @property
    def profile(self) -> Profile:
        return PROFILES[self.settings.profile]

    def handle(self, request: Request, now: float) -> Reply:
        return self.finish(self.begin(request, now), now)

    def begin(self, request: Request, now: float) -> Call:
        """Takes the request in. If it gets past the door, its key is "still running" until `finish`."""
        fault = self.faults.take(request)
        members = members_of(request) if _is_send(request) else []
        logged = LoggedRequest(
            at=now,
            method=request.method,
            path=request.path,
            key=request.key,
            body_hash=hashlib.sha256(request.body).hexdigest(),
            batch_size=len(members) if isinstance(members, list) else 0,
            fault=fault.kind if fault else None,
        )
        self.ledger.arrive(logged)
        delay = self.settings.latency + (fault.seconds if fault and fault.kind == "delay" else 0)
        call = Call(request, logged, members, fault, delay)
        call.verdict = self._admit(call, now) if fault is None or fault.reaches_account else Reply(500)
        return call

    def finish(self, call: Call, now: float) -> Reply:
        """Does the work, whether or not the client is still there. Call it once for each `begin`."""
        reply = call.verdict or self._perform(call, now)
        self._remember(call, reply)
        if self.profile.reports_quota and _is_send(call.request) and reply.status in (200, 202, 429):
            call.headers.update(self._quotas.headers(self.settings, now))
        reply = reply.with_headers(call.headers)
        if call.fault:
            reply = call.fault.spoil(reply, now)
        self.ledger.answer(call.logged, None if reply.ending in ("drop", "hang") else reply.status)
        stamps = {"date": http_date(now), self.profile.trace_header: self._next_id()}
        return reply.with_headers({**stamps, **reply.headers})

    def _face_for(self, request: Request) -> Face | None:
        return next((face for start, face in self.faces.items() if request.path.startswith(start)), None)

    def _admit(self, call: Call, now: float) -> Reply | None:
        if self._face_for(call.request):  # it has its own login, and none of the email API's limits
            return None
        if self.profile.needs_user_agent and not call.request.headers.get("user-agent"):
            return html_error(403)
        if problem := self._authenticate(call.request):
            return self._refuse_account(call, problem, now)
        throttled, call.headers = self._window.take(self.settings, now)
        if throttled:
            return throttled
        if self.settings.suspended:
            return self._refuse_account(call, self.profile.suspended, now)
        return self._claim_key(call, now)

    def _authenticate(self, request: Request) -> Problem | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        expected = self.settings.api_key
        if expected is not None and not token:
            return _NO_KEY
        if self.settings.revoked or (
            expected is not None and (scheme.lower(), token) != ("bearer", expected)
        ):
            return self.profile.bad_key if _is_send(request) else self.profile.bad_key_on_read
        if self.settings.sending_only and not _is_send(request):
            return _SENDING_ONLY
        return None

    def _refuse_account(self, call: Call, problem: Problem, now: float) -> Reply:
        """The refusal hides an earlier success under the same key, and does not erase it."""
        if self.profile.remembers_account_faults:
            earlier = self._claim_key(call, now)
            if earlier and earlier.status == problem.status:
                return earlier
            call.logged.replayed = False
        return problem.reply()

    def _claim_key(self, call: Call, now: float) -> Reply | None:
        key = call.request.key
        if key is None:
            return None
        if not 1 <= len(key) <= MAX_KEY_LENGTH:
            return _BAD_KEY_LENGTH.reply()
        fingerprint = (call.request.method, call.request.path, call.logged.body_hash)
        first = self._keys.find(key, now)
        if first is None:
            call.claim = KeyUse(fingerprint, now)
            self._keys.claim(key, call.claim)
            return None
        if first.fingerprint != fingerprint:
            return self.profile.other_body.reply()
        if first.reply is None:
            return self.profile.still_running.reply()
        call.logged.replayed = True
        return first.reply.with_headers({"idempotent-replayed": "true"})

    def _remember(self, call: Call, reply: Reply) -> None:
        if call.claim is None or call.request.key is None:
            return
        if reply.status == 429 or (reply.status == 403 and not self.profile.remembers_account_faults):
            self._keys.release(call.request.key, call.claim)
        else:
            call.claim.reply = reply

    def _perform(self, call: Call, now: float) -> Reply:
        request = call.request
        if _is_send(request):
            return self._send(call, now)
        if face := self._face_for(request):
            return self._answer_as(face, call, now)
        if (request.method, request.path) == ("GET", "/domains"):
            return self._domains()
        return (_WRONG_METHOD if request.path in (*SEND_PATHS, "/domains") else _NOT_FOUND).reply()

    def _answer_as(self, face: Face, call: Call, now: float) -> Reply:
        answer = face(call.request, self.settings, self._next_id())
        for delivery_id, shown in answer.taken:
            call.logged.batch_size += 1
            call.logged.replayed = answer.drops_repeats and delivery_id in self.ledger.deliveries
            if not call.logged.replayed:
                self.ledger.accept(
                    AcceptedEmail(self._next_id(), now, None, delivery_id, msgspec.json.encode(shown))
                )
                call.logged.accepted += 1
        return answer.reply

    def _send(self, call: Call, now: float) -> Reply:
        if isinstance(call.members, Problem):
            return call.members.reply()
        submission = read_submission(call.request, call.members, self.settings, now)
        if isinstance(submission, Problem):
            return submission.reply()
        if over_quota := self._quotas.take(len(submission.valid), self.settings, now):
            return over_quota
        ids = [{"id": self._accept(call, email, raw, now)} for email, raw in submission.valid]
        if call.request.path != BATCH_PATH:
            return json_reply(200, ids[0])
        if submission.errors is None:
            return json_reply(200, {"data": ids})
        errors = {"errors": submission.errors} if submission.errors or self.profile.lists_empty_errors else {}
        return json_reply(self.profile.permissive_status, {"data": ids, **errors})

    def _accept(self, call: Call, email: PostedEmail, raw: bytes, now: float) -> str:
        accepted = AcceptedEmail(self._next_id(), now, call.request.key, email.tag_map.get(DELIVERY_TAG), raw)
        self.ledger.accept(accepted)
        call.accepted.append(accepted)
        call.logged.accepted += 1
        return accepted.id

    def _domains(self) -> Reply:
        domains = [
            {
                "id": str(uuid.uuid5(uuid.NAMESPACE_DNS, name)),
                "name": name,
                "status": "verified",
                "region": "us-east-1",
                "created_at": "1970-01-01 00:00:00+00",
                "capabilities": {"sending": "enabled", "receiving": "disabled"},
            }
            for name in sorted(self.settings.verified_domains or ())
        ]
        return json_reply(200, {"object": "list", "has_more": False, "data": domains})

    def _next_id(self) -> str:
        self._ids_used += 1
        return f"{self._id_prefix}{self._ids_used:012x}"


def _is_send(request: Request) -> bool:
    return request.method == "POST" and request.path in SEND_PATHS
