"""The text arrives, whatever becomes of a form's files."""

from tests.support.pipeline import kind
from tests.support.smtp import SmtpServer
from waybill.adapters.files import FileStore
from waybill.domain.content import File

GMAIL = "552 5.7.0 This message was blocked because its content presents a potential security issue"


async def stored(pipeline, name):
    async def chunks():
        yield name.encode()

    return await FileStore(pipeline.settings.files, pipeline.settings.data_dir).put(name, "", chunks())


async def test_after_a_refusal_the_text_goes_and_a_live_site_with_no_public_url_mails_no_link(pipeline):
    with SmtpServer() as server:
        server.script(".", GMAIL)
        pipeline.configure(providers={"main": {"kind": "smtp", "url": server.url}})
        await pipeline.start_worker()
        (last,) = await pipeline.finished(
            await pipeline.submit("I smell gas", files=[await stored(pipeline, "a.zip")])
        )
    (message,) = [each.message for each in server.emails]
    text = message.get_body("plain").get_content()
    assert (kind(last), list(message.iter_attachments())) == ("Sent", [])
    assert "I smell gas" in text and "a.zip" in text.partition("console")[2] and "/files/" not in text


async def test_a_video_is_linked_without_being_read_while_the_rest_is_attached(pipeline, sandbox):
    video = File("leak.mov", "video/quicktime", 150_000_000, "0" * 64)  # which the store does not have
    files = [video, await stored(pipeline, "rent.csv"), await stored(pipeline, "invoice.exe")]
    await pipeline.start_worker()
    (last,) = await pipeline.finished(await pipeline.submit(files=files))
    (email,) = [each.email for each in sandbox.emails]
    assert (kind(last), last.attempt) == ("Sent", 1)
    assert [(each.filename, each.content_type) for each in email.attachments] == [("rent.csv", "text/csv")]
    assert email.text.count(f"{pipeline.settings.public_url}/files/") == 1
    assert "invoice.exe" in email.text.partition("withheld")[2]
