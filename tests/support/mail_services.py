"""Postmark, SES, SendGrid, Mailgun and Microsoft 365 as faces of the sandbox, each with its own replies."""

import json
import re
from base64 import b64decode, b64encode
from email import message_from_bytes, policy
from email.utils import parseaddr
from urllib.parse import parse_qsl

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from werkzeug.wrappers import Request

from tests.support.sandbox import SandboxServer
from waybill.sandbox.channels import Answer, Taken
from waybill.sandbox.messages import Reply, json_reply

SECRET = "secret-1"
QUOTED = "no mail for visitor@example.org"
SETTINGS = {
    "ses": {"region": "eu-west-2", "access_key_id": "AKIAEXAMPLE"},
    "microsoft": {"tenant_id": "tenant-1", "client_id": "client-1"},
}
# Status, body and headers: for one email that the service will not take, and for a sender that it does not know.
REJECTED = {
    "postmark": (422, {"ErrorCode": 300, "Message": QUOTED}, {}),
    "ses": (400, {"message": QUOTED}, {"x-amzn-errortype": "MessageRejected"}),
    "sendgrid": (400, {"errors": [{"message": QUOTED, "field": "personalizations.0.to.0.email"}]}, {}),
    "mailgun": (400, {"message": f"to parameter is not a valid address: {QUOTED}"}, {}),
    "microsoft": (400, {"error": {"code": "ErrorInvalidRecipients", "message": QUOTED}}, {}),
}
UNKNOWN_SENDER = {
    "postmark": (422, {"ErrorCode": 400, "Message": "The 'From' address is not a Sender Signature."}, {}),
    "ses": (
        400,
        {"message": "Email address is not verified. These identities failed the check: forms@example.com"},
        {"x-amzn-errortype": "MessageRejected"},
    ),
    "sendgrid": (403, {"errors": [{"message": "It matches no Sender Identity.", "field": "from"}]}, {}),
    "mailgun": (403, {"message": "Domain example.com is not allowed to send"}, {}),
    "microsoft": (404, {"error": {"code": "ErrorInvalidUser", "message": "The user is invalid."}}, {}),
}


def mail_service(kind):
    """Its `received` lists the requests that sent email."""
    server = SandboxServer()
    server.received = []

    def face(request, _, new_id):
        answer = _FACES[kind](request, new_id)
        server.received += [request] * bool(answer.taken)
        return answer

    server.account.faces = {"/": face}
    return server


def settings_of(kind, server):
    login = {"login_url": server.url} if kind == "microsoft" else {}
    return {"api_key": SECRET, **SETTINGS.get(kind, {}), **login}


def _answer(status, body, *taken):
    return Answer(json_reply(status, body), taken)


def _taken(delivery_id, to, reply_to, subject, text, html, files):
    attachments = [{"filename": name, "content": content} for name, content in files]
    shown = {"to": to, "reply_to": reply_to, "subject": subject, "text": text, "html": html}
    return Taken(delivery_id, {**shown, "attachments": attachments})


def parsed(raw):
    return message_from_bytes(raw, policy=policy.default)


def mime_in(kind, request):
    if kind == "mailgun":
        return form_of(request)["message"]
    encoded = json.loads(request.body)["Content"]["Raw"]["Data"] if kind == "ses" else request.body
    return b64decode(encoded, validate=True)


def _from_mime(raw, to=None):
    message = parsed(raw)
    text, html = ((part := message.get_body([kind])) and part.get_content() for kind in ("plain", "html"))
    files = [(part.get_filename(), part.get_content()) for part in message.iter_attachments()]
    to = to or [
        each.addr_spec for name in ("to", "cc", "bcc") if name in message for each in message[name].addresses
    ]
    reply_to, subject = str(message["reply-to"] or ""), str(message["subject"])
    return _taken(str(message["x-waybill-delivery-id"]), to, reply_to, subject, text, html, files)


def _postmark(request, new_id):
    if request.headers.get("x-postmark-server-token") != SECRET:
        return _answer(401, {"ErrorCode": 10, "Message": "Bad or missing Server API token."})
    if request.path == "/server":
        return _answer(200, {"ID": 1, "Name": "Forms", "DeliveryType": "Live"})
    batch, body = request.path == "/email/batch", json.loads(request.body)
    taken = [
        _taken(
            each.get("Metadata", {}).get("delivery_id"),
            each["To"].split(", "),
            *(each.get(name) for name in ("ReplyTo", "Subject", "TextBody", "HtmlBody")),
            [(file["Name"], file["Content"]) for file in each.get("Attachments", [])],
        )
        for each in (body if batch else [body])
    ]
    results = [{"ErrorCode": 0, "Message": "OK", "MessageID": f"{new_id}-{n}"} for n in range(len(taken))]
    return _answer(200, results if batch else results[0], *taken)


def _is_signed_as_botocore_would(request):
    credential, names, signature = re.findall(r"=([^,]+)", request.headers["authorization"])
    headers = {name: request.headers[name] for name in names.split(";")}
    theirs = AWSRequest(request.method, f"http://{headers['host']}{request.path}", headers, request.body)
    theirs.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKIAEXAMPLE", SECRET), "ses", "eu-west-2")
    expected = signer.signature(signer.string_to_sign(theirs, signer.canonical_request(theirs)), theirs)
    return (credential, signature) == (signer.scope(theirs), expected)


def _ses(request, new_id):
    if not _is_signed_as_botocore_would(request):
        return Answer(Reply(403, {"x-amzn-errortype": "InvalidSignatureException"}, b'{"message":"No."}'))
    if request.path == "/v2/email/account":
        return _answer(200, {"SendingEnabled": True})
    taken = _from_mime(mime_in("ses", request), json.loads(request.body)["Destination"]["ToAddresses"])
    return _answer(200, {"MessageId": new_id}, taken)


def _sendgrid(request, new_id):
    if request.headers.get("authorization") != f"Bearer {SECRET}":
        return _answer(401, {"errors": [{"message": "The authorization grant is invalid.", "field": None}]})
    if request.path == "/v3/scopes":
        return _answer(200, {"scopes": ["mail.send"]})
    body = json.loads(request.body)
    parts = {each["type"]: each["value"] for each in body["content"]}
    taken = _taken(
        body["custom_args"]["delivery_id"],
        [each["email"] for each in body["personalizations"][0]["to"]],
        ", ".join(f'"{each.get("name", "")}" <{each["email"]}>' for each in body.get("reply_to_list", [])),
        body["subject"],
        parts.get("text/plain"),
        parts.get("text/html"),
        [(file["filename"], file["content"]) for file in body.get("attachments", [])],
    )
    return Answer(Reply(202, {"x-message-id": new_id}), (taken,))


def form_of(request):
    """A multipart form, as Werkzeug reads it."""
    read = Request.from_values(method="POST", data=request.body, content_type=request.headers["content-type"])
    return {**read.form, **{name: file.read() for name, file in read.files.items()}}


def _mailgun(request, new_id):
    if request.headers.get("authorization") != f"Basic {b64encode(f'api:{SECRET}'.encode()).decode()}":
        return Answer(Reply(401, body=b"Forbidden"))
    if not re.fullmatch(r"/v3/example\.(com|net)/messages\.mime", request.path):
        return _answer(404, {"message": "Domain not found"})
    if "to" not in (form := form_of(request)):
        return _answer(400, {"message": "to parameter is missing"})
    taken = _from_mime(form["message"], form["to"].split(","))
    return _answer(200, {"id": f"<{new_id}@example.com>", "message": "Queued. Thank you."}, taken)


def _microsoft(request, new_id):
    if request.path == "/tenant-1/oauth2/v2.0/token":
        form = dict(parse_qsl(request.body.decode()))
        if (form["grant_type"], form["client_id"], form["client_secret"]) != (
            "client_credentials",
            "client-1",
            SECRET,
        ):
            return _answer(401, {"error": "invalid_client", "error_description": "AADSTS7000215"})
        return _answer(200, {"token_type": "Bearer", "expires_in": 3599, "access_token": "granted"})
    if request.headers.get("authorization") != "Bearer granted":
        return _answer(401, {"error": {"code": "InvalidAuthenticationToken"}})
    raw = mime_in("microsoft", request)
    mailbox = parseaddr(str(parsed(raw)["from"]))[1].replace("@", "%40")
    if (request.path, request.headers["content-type"]) != (f"/v1.0/users/{mailbox}/sendMail", "text/plain"):
        return _answer(400, {"error": {"code": "BadRequest"}})
    return Answer(Reply(202, {"request-id": new_id}), (_from_mime(raw),))


_FACES = {
    "postmark": _postmark,
    "ses": _ses,
    "sendgrid": _sendgrid,
    "mailgun": _mailgun,
    "microsoft": _microsoft,
}
KINDS = tuple(_FACES)
