"""The email and the sandbox's inbox, as a real browser lays them out."""

import httpx

from tests.support.browser import chromium, phone_page
from tests.support.sandbox import an_email
from tests.support.starter import pinner_of, starter
from waybill import Submission
from waybill.rendering import Renderer

ARABIC = "الشقة 4B في Maple Court، الطابق 2."
# The left edge of the first place where some text is drawn.
LEFT_OF = """(wanted) => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (!walker.nextNode().data.includes(wanted));
  const node = walker.currentNode, range = document.createRange(), start = node.data.indexOf(wanted);
  range.setStart(node, start);
  range.setEnd(node, start + wanted.length);
  return range.getBoundingClientRect().left;
}"""


async def test_right_to_left_text_and_indentation_are_shown_as_typed(tmp_path):
    pinner = pinner_of(starter(tmp_path))
    form = {"category": "repair", "message": ARABIC, "rooms": "kitchen\n    sink\n        trap"}
    request = pinner.pin("contact", Submission(form), 0).request
    email = Renderer(pinner.templates["maintenance"]).render(request.event, request.content)
    async with chromium() as browser:
        page = await phone_page(browser)
        await page.set_content(email.html)
        words = [await page.evaluate(LEFT_OF, word) for word in ("الشقة", "4B", "في", "Maple", "الطابق")]
        rooms = [await page.evaluate(LEFT_OF, word) for word in ("kitchen", "sink", "trap")]
    assert words == sorted(words, reverse=True)
    assert rooms[0] < rooms[1] < rooms[2]
    assert f"\n{ARABIC}\n" in email.text  # a reader takes a line's direction from its first letter


async def test_the_sandbox_s_inbox_shows_each_new_email_by_itself(sandbox):
    async with chromium() as browser, httpx.AsyncClient(base_url=sandbox.url, trust_env=False) as client:
        page = await phone_page(browser)
        await page.goto(sandbox.url)
        for subject in ("First", "Second"):
            await client.post(
                "/emails", json=an_email(subject, subject=subject), headers={"authorization": "Bearer k"}
            )
            await page.get_by_role("heading", name=subject).wait_for()
