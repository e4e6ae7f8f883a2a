"""Forms as browsers and scripts send them, over real sockets to the real broker."""

import json
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from select import select
from threading import Thread
from urllib.parse import parse_qsl, urlencode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from tests.support.intake import BROWSER, URLENCODED, Intake, document_for, head, kept
from tests.support.waiting import wait_until
from tests.unit.test_feedback import SECRET, report, signed
from waybill.domain.events import Feedback, SpamCheckFailed
from waybill.domain.submission import MAX_FILE_BYTES
from waybill.producers.endpoint.exchange import SHARED_BYTES
from waybill.producers.feedback import MAX_WEBHOOK_BYTES

JSON = {"content-type": "application/json"}
MULTIPART = {"content-type": "multipart/form-data; boundary=B"}
SITE = "https://www.example.com"
TYPED = [
    ("name", 'Zoë "Z" <b>'),
    ("room[]", "厨房"),
    ("room[]", "🚿"),
    ("message", "\n100% a&b=c+\\x41</textarea>"),
]
FIELDS = [(name.removesuffix("[]"), value) for name, value in TYPED]


def part(name, value, more=b""):
    return b'--B\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n' % (name, more, value)


def multipart(*parts):
    return b"".join(parts) + b"--B--\r\n"


TYPED_PARTS = [part(name.encode(), value.encode()) for name, value in TYPED]


@pytest.fixture(scope="module")
def document(tmp_path_factory, broker):
    return document_for(tmp_path_factory.mktemp("site"), broker)


@pytest.fixture(scope="module")
def shared(document):
    with Intake(document, emergency_phone="+1 555 0100", trusted_proxies=["127.0.0.1"]) as running:
        yield running


@pytest.fixture
def intake(shared):
    before = shared.settings
    yield shared
    if shared.settings is not before:
        shared.configure()


def stored(intake):
    return {path.name for path in intake.settings.data_dir.glob("files/*/*")}


def test_an_answer_names_the_delivery_that_kafka_holds(intake):
    response = intake.post(data={" Category ": "REPAIR", "message": "It drips"})
    event = intake.request(response).event
    assert response.json() == {"id": event.delivery_id, "queue": "maintenance"}


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        (URLENCODED, urlencode(TYPED).encode()),
        (MULTIPART, multipart(*TYPED_PARTS, part(b"photo", b"", b'; filename=""'))),
        (JSON, json.dumps({"name": TYPED[0][1], "room": ["厨房", "🚿"], "message": TYPED[3][1]}).encode()),
    ],
    ids=["urlencoded", "multipart", "json"],
)
@pytest.mark.parametrize("chunked", [False, True])
def test_every_encoding_gives_the_same_fields_in_order(intake, headers, body, chunked):
    content = (body[start : start + 7] for start in range(0, len(body), 7)) if chunked else body
    response = intake.post(content=content, headers=headers)
    assert intake.fields(response) == FIELDS
    assert intake.request(response).content.files == ()


@pytest.mark.parametrize("kind", ["application/json", "text/plain;charset=UTF-8", URLENCODED["content-type"]])
def test_json_keeps_repeated_names_and_numbers_as_written(intake, kind):
    body = b'{"a": 1.50, "a": 12345678901234567890123, "home": {"unit": "4B"}}'
    assert intake.fields(intake.post(content=body, headers={"content-type": kind})) == [
        ("a", "1.50"),
        ("a", "12345678901234567890123"),
        ("home.unit", "4B"),
    ]


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("application/x-www-form-urlencoded; charset=ISO-8859-1", b"m=caf%E9+%805", "café €5"),
        ("application/x-www-form-urlencoded", b"m=%90%85&_charset_=Shift_JIS", "水"),
        ("application/x-www-form-urlencoded", b"_charset_=latin1&m=%26%23128703%3B%26%23233%3B", "🚿&#233;"),
        (
            "multipart/form-data; boundary=B",
            multipart(part(b"m", b"\xe4\xe0"), part(b"_charset_", b"cp1251")),
            "да",
        ),
        (
            "multipart/form-data; boundary=B",
            multipart(part(b"m", b"\xe9", b"\r\nContent-Type: text/plain; charset=latin1")),
            "é",
        ),
        ("application/json; charset=utf-16", '{"m": "é"}'.encode("utf-16"), "é"),
        ("application/json", '{"m": "é"}'.encode("utf-8-sig"), "é"),
    ],
)
def test_a_declared_charset_is_honoured(intake, kind, body, text):
    assert intake.fields(intake.post(content=body, headers={"content-type": kind})) == [("m", text)]


@pytest.mark.parametrize(
    ("headers", "body", "status", "cause"),
    [
        (URLENCODED, b"note=caf%E9", 400, '"note" cannot be decoded as UTF-8'),
        (MULTIPART, multipart(part(b"note", b"caf\xe9")), 400, '"note" cannot be decoded'),
        (JSON, b'{"a": "\xe9"}', 400, "Byte 8 of the JSON cannot be decoded"),
        (URLENCODED, b"a=b&_charset_=klingon", 415, '"klingon" is not known'),
        (URLENCODED, b"", 400, "empty"),
        (URLENCODED, multipart(part(b"a", b"2+3 & 4")), 400, "do not set that header"),
        (URLENCODED, multipart(part(b"a", b"b")).replace(b"\r", b""), 400, "is multipart/form-data"),
        ({"content-type": "text/plain"}, b"[object Object]", 400, "JSON.stringify"),
        (URLENCODED, b'<form a="b"/>', 400, "XML"),
        (URLENCODED, b' [{"name": "a=b"}]', 400, "must be an object"),
        (URLENCODED, b"a=%00", 400, "NUL"),
        (JSON, b'{"a": ', 400, "malformed"),
        (JSON, b'{"a":' + b"[" * 100_000, 413, "nested"),
        (URLENCODED, b"a=b&" * 501, 413, "500 fields"),
        (URLENCODED, b"a&" * 400_000, 413, "500 fields"),
        (URLENCODED, b"a=" + b"b" * 200_001, 413, '"a" is longer'),
        (URLENCODED, b"a=" + b"b" * 5_000_000, 413, "256 KiB"),
        (MULTIPART, multipart(part(b"a", b"b" * 2_000_000)), 413, "256 KiB"),
        (MULTIPART, multipart(*[part(b"a", b"b")] * 2_000), 413, "500 fields"),
        (MULTIPART, part(b"a", b"cut off"), 400, "closing boundary"),
        (MULTIPART, b"a=b", 400, "multipart body is malformed"),
        ({"content-type": "multipart/form-data"}, b"a=b", 400, "boundary"),
        ({"content-type": "text/xml"}, b"<a/>", 415, "application/json"),
        (JSON | {"content-encoding": "gzip"}, b"\x1f\x8b", 415, "uncompressed"),
        (URLENCODED | {"idempotency-key": "é".encode()}, b"a=b", 400, "ASCII"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_by_its_cause(intake, headers, body, status, cause):
    response = intake.post(content=body, headers=headers)
    problem = response.json()
    assert (response.status_code, problem["status"]) == (status, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert cause in problem["detail"]


def test_unknown_forms_pages_and_methods_are_refused(intake):
    assert "Did you mean contact?" in intake.post("/forms/contcat", data={"a": "b"}).json()["detail"]
    assert intake.http.get("/forms/contact").headers["allow"] == "POST, OPTIONS"
    assert intake.http.get("/forms/contact/thanks?ref=call+555").status_code == 404


def test_a_body_declared_too_large_is_refused_before_it_is_sent(intake):
    for content_type in (URLENCODED, MULTIPART):
        with intake.connect() as connection:
            connection.sendall(head(10**10, content_type["content-type"]))
            assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_form_that_breaks_off_is_not_accepted(intake):
    before = len(intake.requests())
    with intake.connect() as connection:
        connection.sendall(head(100) + b"message=half")
        connection.shutdown(1)
        assert b" 202 " not in connection.recv(100)
    intake.post(data={"message": "whole"})
    assert len(intake.requests()) == before + 1


def test_a_browser_is_thanked_with_its_reference_and_the_emergency_phone(intake):
    response = intake.post(data={"message": "hello"}, headers=BROWSER)
    page = intake.http.get(response.headers["location"])
    assert intake.request(response).event.delivery_id in page.text
    assert 'href="tel:+15550100"' in page.text


@pytest.mark.parametrize(
    ("headers", "body"),
    [(URLENCODED, urlencode(TYPED).encode()), (MULTIPART, multipart(*TYPED_PARTS))],
    ids=["urlencoded", "multipart"],
)
def test_an_error_page_keeps_what_was_typed_as_text(intake, headers, body):
    response = intake.post("/forms/gone", content=body, headers=headers | BROWSER)
    assert (response.status_code, kept(response)) == (404, TYPED)
    assert "<b>" not in response.text
    assert "+1 555 0100" in response.text


def test_a_form_can_answer_a_builders_webhook_with_200(intake):
    intake.configure(forms={"contact": {"success_status": 200}})
    data = {"Name": "Ann", "Email": "ann@example.org", "Category": "repair", "Message": "The tap drips"}
    response = intake.post(json={"triggerType": "form_submission", "payload": {"name": "Us", "data": data}})
    assert (response.status_code, response.json()["queue"]) == (200, "maintenance")


def test_undecodable_text_comes_back_marked_for_the_visitor_to_mend(intake):
    response = intake.post(content=b"a=caf%E9&b=fine", headers=URLENCODED | BROWSER)
    assert (response.status_code, kept(response)) == (400, [("a", "caf\ufffd"), ("b", "fine")])


def test_files_are_stored_under_their_hash_before_the_answer(intake):
    photo = bytes(range(256)) * 4_000
    files = [("photos", ("évier.jpg", photo, "image/jpeg")), ("photos", ("blank.png", b""))]
    request = intake.request(intake.post(data={"message": "See"}, files=files))
    (file,) = request.content.files
    assert (file.filename, file.size, file.sha256) == ("évier.jpg", len(photo), sha256(photo).hexdigest())
    assert file.sha256 in stored(intake)
    assert request.content.fields[-1].value == "blank.png (an empty file)"


@pytest.mark.parametrize(
    ("sizes", "code"),
    [
        ([MAX_FILE_BYTES // 2 + 1] * 2, "FILES_TOO_BIG"),
        ([MAX_FILE_BYTES + 10_000_000], "FILES_TOO_BIG"),
        ([1] * 21, "TOO_MANY_FILES"),
    ],
)
@pytest.mark.slow
def test_files_past_a_limit_are_reported_and_the_text_around_them_is_kept(intake, sizes, code):
    before = stored(intake)
    files = [part(b"photos", b"x" * size, b'; filename="a.jpg"') for size in sizes]
    body = multipart(*TYPED_PARTS[:2], *files, *TYPED_PARTS[2:])
    assert intake.post(content=body, headers=MULTIPART).json()["errors"][0]["code"] == code
    page = intake.post(content=body, headers=MULTIPART | BROWSER)
    assert (page.status_code, kept(page)) == (413, TYPED)
    assert stored(intake) == before


def test_a_failing_file_store_keeps_the_text_and_leaves_intake_ready(document, tmp_path):
    (tmp_path / "files").touch()
    with Intake(document | {"data_dir": tmp_path}) as intake:
        body = multipart(part(b"photo", b"x", b'; filename="a.jpg"'), *TYPED_PARTS)
        page = intake.post(content=body, headers=MULTIPART | BROWSER)
        assert (page.status_code, kept(page)) == (503, TYPED)
        assert intake.http.get("/readyz").status_code == 200


def test_by_default_any_page_may_post_but_next_leads_nowhere_else(intake):
    assert (
        intake.post(json={"a": "b"}, headers={"origin": SITE}).headers["access-control-allow-origin"] == SITE
    )
    response = intake.post(data={"a": "b", "_next": f"{SITE}/done"}, headers=BROWSER | {"origin": SITE})
    assert intake.fields(response) == [("a", "b")]
    assert response.headers["location"].startswith("/forms/contact/thanks")


def test_listed_origins_shut_out_other_scripts_but_never_a_plain_form(intake):
    intake.configure(intake={"allowed_origins": ["HTTPS://www.Example.com:443/"]})
    other = {"origin": "https://other.example"}
    asked = {"origin": SITE, "access-control-request-headers": "content-type,idempotency-key"}
    allowed = intake.http.options("/forms/contact", headers=asked).headers
    assert allowed["access-control-allow-origin"] == SITE
    assert allowed["access-control-allow-headers"] == "content-type,idempotency-key"
    for refusal in (
        intake.http.options("/forms/contact", headers=other),
        intake.post(json={"a": "b"}, headers=other),
    ):
        assert (refusal.status_code, "access-control-allow-origin" in refusal.headers) == (403, False)
    assert intake.post(data={"a": "b"}, headers=other | BROWSER).status_code == 303


def test_next_leads_only_to_listed_sites(intake):
    intake.configure(intake={"allowed_origins": [SITE]})

    def location(wanted, page=f"{SITE}/contact/"):
        return intake.post(data={"a": "b", "_next": wanted}, headers=BROWSER | {"referer": page}).headers[
            "location"
        ]

    assert location(f"{SITE}/merci à vous?x=1") == f"{SITE}/merci%20%C3%A0%20vous?x=1"
    assert location("/done") == f"{SITE}/done"
    assert location(f"{intake.url}/done") == f"{intake.url}/done"
    assert location("/done", page="https://other.example/").startswith("/forms/contact/thanks")
    for wanted in (
        "//other.example",
        f"{SITE}.other.example",
        f"{SITE}@other.example",
        f"{SITE}\\@other.example",
        f"{SITE}:8443",
        "javascript:alert(1)",
        "http://[",
    ):
        assert location(wanted).startswith("/forms/contact/thanks"), wanted


def test_a_limited_visitor_keeps_their_text_and_others_go_on(intake):
    intake.configure(intake={"rate_limit": 2})

    def post(forwarded):
        return intake.post(
            content=urlencode(TYPED), headers=URLENCODED | BROWSER | {"x-forwarded-for": forwarded}
        )

    answers = [post(f"198.51.100.{claim}, 192.0.2.1") for claim in range(3)]
    assert [answer.status_code for answer in answers] == [303, 303, 429]
    assert 0 < int(answers[2].headers["retry-after"]) <= 60
    assert kept(answers[2]) == TYPED
    assert post("192.0.2.2").status_code == 303


def test_the_honeypot_quarantines_without_showing_it(intake):
    assert intake.request(intake.post(data={"message": "Buy", "_gotcha": "x"})).event.quarantined


@pytest.fixture
def verifier(intake):
    """Like Turnstile, it passes a token once. The token says how it behaves."""
    asked = []

    class Verifier(BaseHTTPRequestHandler):
        def do_POST(self):
            question = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
            token = question["response"]
            passed = question["secret"] == "s3" and token.startswith("good") and token not in asked
            asked.append(token)
            codes = ["internal-error"] if token == "broken" else []
            codes += [] if question["secret"] == "s3" else ["invalid-input-secret"]
            score = {"score": float(token[-3:])} if token.startswith("good-score") else {}
            if token != "silent":
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"success": passed, "error-codes": codes} | score).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Verifier) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        intake.configure(
            intake={"spam_check": {"secret": "s3", "url": url}}, forms={"bare": {"spam_check": False}}
        )
        yield asked
        server.shutdown()


def checked(intake, token, message="Hello", path="/forms/contact"):
    event = intake.request(intake.post(path, data={"message": message, "cf-turnstile-response": token})).event
    return event.suspect, event.quarantined


def test_the_spam_check_quarantines_and_never_drops(intake, verifier):
    assert checked(intake, "good1") == ("", False)
    assert checked(intake, "bad") == checked(intake, "") == ("spam_check_failed", True)
    assert checked(intake, "broken") == checked(intake, "silent") == ("spam_check_unavailable", True)
    assert checked(intake, "bad", "I smell gas") == ("spam_check_failed", False)
    assert checked(intake, "", path="/forms/bare") == ("", False)


def test_a_low_score_fails_the_spam_check(intake, verifier):
    assert (checked(intake, "good-score0.1"), checked(intake, "good-score0.9")) == (
        ("spam_check_failed", True),
        ("", False),
    )


def test_a_spam_check_that_cannot_judge_is_put_on_record_and_suspects_no_emergency(
    intake, verifier, document
):
    with Intake(
        document, spam_check={"secret": "wrong", "url": intake.settings.intake.spam_check.url}
    ) as wrong:
        for token in ("", "good3", "good4", ""):
            assert checked(wrong, token) == ("spam_check_unavailable", True)
            assert checked(wrong, token, "I smell gas") == ("", False)
        notices = wait_until(
            lambda: [e for e in wrong.events() if isinstance(e, SpamCheckFailed) and "secret" in e.cause]
        )
    assert len(notices) == 1


def test_junk_that_fails_the_spam_check_gets_no_allowance_over_the_rate_limit(intake, verifier):
    intake.configure(intake={"rate_limit": 1, "spam_check": intake.settings.intake.spam_check})

    def status(token, message):
        data = {"message": message, "cf-turnstile-response": token}
        return intake.post(data=data, headers={"x-forwarded-for": "192.0.2.9"}).status_code

    assert [status("bad", f"I smell gas {n}") for n in range(10)] == [202] + [429] * 9
    assert status("good5", "I smell gas") == 202


def test_a_token_serves_the_same_form_twice_but_no_other(intake, verifier):
    assert intake.post(data={"message": "\0", "cf-turnstile-response": "good2"}).status_code == 400
    assert checked(intake, "good2") == checked(intake, "good2") == ("", False)
    assert checked(intake, "good2", "Something else") == ("spam_check_failed", True)
    assert verifier == ["good2", "good2"]


def test_only_a_signed_webhook_becomes_an_event(intake):
    body = report()
    assert intake.post("/webhooks/main", content=body, headers=signed(body)).status_code == 401
    intake.configure(providers={"main": {"webhook_secret": SECRET}})
    refused = [
        intake.post("/webhooks/main", content=body),
        intake.post("/webhooks/main", content=body, headers=signed(body, age_s=600)),
        intake.post("/webhooks/main", content=b"[", headers=signed(b"[")),
        intake.post("/webhooks/main", content=b"x" * (MAX_WEBHOOK_BYTES + 1)),
        intake.post("/webhooks/other", content=body, headers=signed(body)),
    ]
    assert [response.status_code for response in refused] == [401, 401, 400, 413, 404]
    assert intake.post("/webhooks/main", content=body, headers=signed(body)).status_code == 200
    feedback = [event for event in intake.events() if isinstance(event, Feedback)]
    assert [(event.delivery_id, event.feedback) for event in feedback] == [("d1", "bounced")]


def test_slow_headers_and_slow_bodies_are_cut_off(document):
    with Intake(document, timeout="300ms") as intake, intake.connect() as headers, intake.connect() as body:
        headers.sendall(b"POST /forms/contact HTTP/1.1\r\nHost")
        body.sendall(head(100, accept="text/html") + b"message=Half+of+it")
        page = body.makefile("rb").read()
        assert page.startswith(b"HTTP/1.1 408")
        assert b"Half of it" in page
        assert b"Only part" in page
        assert b" 200 " not in headers.makefile("rb").read()


def test_large_bodies_share_bounded_memory_and_never_shut_out_a_small_form(intake):
    large = {"a": "é" * 100_000}
    connections = [intake.connect() for _ in range(SHARED_BYTES // 1_000_000 + 20)]
    try:
        for connection in connections:
            connection.sendall(head(1_040_000) + b"a" * 1_000_000)
        answered = wait_until(lambda: select(connections, [], [], 0)[0])
        assert answered[0].recv(100).startswith(b"HTTP/1.1 503")
        assert intake.post(data={"a": "small"}).status_code == 202
    finally:
        for connection in connections:
            connection.close()
    wait_until(lambda: intake.endpoint._allowance.free == SHARED_BYTES)
    assert intake.post(data=large).status_code == 202


def test_a_hundred_of_the_largest_forms_are_accepted_at_once(tmp_path, broker):
    body = urlencode({"a": "é" * 65_000, "b": "é" * 66_000})
    with Intake(document_for(tmp_path, broker)) as intake, ThreadPoolExecutor(100) as pool:
        answers = pool.map(lambda n: intake.post(content=f"{body}&n={n}", headers=URLENCODED), range(100))
        assert {answer.json().get("id") for answer in answers} == {
            r.event.delivery_id for r in intake.requests()
        }


def test_an_unforeseen_fault_is_logged_without_the_form(intake, monkeypatch):
    def broken(self, form, submission, now, **how):
        raise ValueError(submission.fields)

    monkeypatch.setattr("waybill.producers.pinning.Pinner.check", broken)
    with capture_logs() as lines:
        assert intake.post(data={"message": "my-private-words"}).status_code == 500
    assert "ValueError" in str(lines)
    assert "my-private-words" not in str(lines)


PIECES = st.sampled_from(
    [
        *(
            b"&",
            b"=",
            b"%",
            b"%00",
            b"%ED%A0%80",
            b"\\",
            b"\\ud800",
            b'"',
            b"{",
            b"}",
            b"[",
            b"]",
            b":",
            b",",
            b"\r\n",
        ),
        *(
            b'{"a":',
            b"1e999",
            b"_charset_=",
            b"utf-16",
            b"iso-2022-jp",
            b"&_next=",
            b"&email=",
            b"&#55296;",
            b"--B--",
        ),
        *(
            b"--B\r\n",
            b"Content-Disposition: form-data",
            b'; name="a"',
            b'; filename="',
            b"\r\n\r\n",
            b"http://[",
        ),
    ]
)
NOISE = st.lists(PIECES | st.binary(max_size=4), max_size=12).map(b"".join)
NAMES = (
    st.sampled_from([b"_next", b"_charset_", b"_replyto", b"_subject", b"email", b"name", b"category"])
    | NOISE
)
MORE = st.sampled_from([b"", b'; filename="%s"', b"\r\nContent-Type: a/b; charset=%s"]).flatmap(
    lambda form: NOISE.map(lambda noise: form.replace(b"%s", noise))
)
HEADER = NOISE.map(lambda noise: bytes(byte for byte in noise if byte > 32 and byte != 127))
CHARSET = st.sampled_from([b"", b"; charset=utf-16be", b"; charset=gbk", b"; charset=latin1"]) | HEADER
REQUESTS = st.one_of(
    st.tuples(st.sampled_from([b"application/json", b"multipart/form-data; boundary=B", b""]), NOISE),
    st.tuples(
        st.just(b"application/x-www-form-urlencoded"),
        st.lists(st.tuples(NAMES, NOISE), max_size=4).map(lambda fields: urlencode(fields).encode()) | NOISE,
    ),
    st.tuples(
        st.just(b"multipart/form-data; boundary=B"),
        st.lists(st.builds(part, NAMES, NOISE, MORE), max_size=4).map(lambda parts: multipart(*parts)),
    ),
)
OTHERS = st.dictionaries(
    st.sampled_from(["accept", "origin", "referer", "idempotency-key", "x-forwarded-for"]), HEADER, max_size=2
)


def test_nothing_that_a_visitor_sends_is_a_server_error(intake):
    intake.configure(intake={"rate_limit": 1_000_000})
    statuses = set()

    @settings(derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))
    @given(
        REQUESTS,
        CHARSET,
        st.sampled_from([{}, BROWSER]),
        OTHERS,
        st.sampled_from(["/forms/contact", "/f/contact"]),
    )
    def post(request, charset, accept, others, path):
        headers = {"content-type": (request[0] + charset).strip()} | others | accept
        status = intake.post(path, content=request[1], headers=headers).status_code
        statuses.add(status)
        assert status < 500

    post()
    assert {202, 303, 400, 415} <= statuses
