"""The playground in headless Chromium, as a student handles it."""

import shutil
import unittest
from urllib.parse import quote

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000  # only a page that hangs takes this long
PROGRAM = "document.querySelector('.CodeMirror').CodeMirror.getValue()"
LAPTOP = {"viewport": {"width": 1366, "height": 820}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


class PageTest(unittest.TestCase):
    """Each test opens the page from disk, and fails on any error, dialog or request that it causes."""

    file = None
    device = LAPTOP

    @classmethod
    def setUpClass(cls):
        playwright = sync_playwright().start()
        cls.addClassCleanup(playwright.stop)
        cls.browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        expect.set_options(timeout=PATIENCE_MS)

    def setUp(self):
        context = self.browser.new_context(offline=True, **self.device)
        self.addCleanup(context.close)
        context.set_default_timeout(PATIENCE_MS)
        self.page = context.new_page()
        self.url = self.file.as_uri()
        self.trouble = []
        own = (self.url, "blob:", "data:")
        self.page.on("pageerror", lambda error: self.trouble.append(error))
        self.page.on("dialog", lambda dialog: (self.trouble.append(dialog), dialog.dismiss()))
        self.page.on("console", lambda note: note.type == "error" and self.trouble.append(note))
        self.page.on("request", lambda request: request.url.startswith(own) or self.trouble.append(request))
        self.page.goto(self.url)
        self.settle()

    def tearDown(self):
        self.assertEqual(self.trouble, [])

    def settle(self):
        self.page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")

    def text(self, selector):
        self.settle()
        return " ".join(" ".join(self.page.locator(selector).all_text_contents()).split())

    def click(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).click()
        self.settle()

    def open_link(self, source):
        self.page.goto("about:blank")
        self.page.goto(f"{self.url}#code={quote(source)}")
        self.settle()

    def paste(self, source):
        self.page.click(".CodeMirror")
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(source)
        self.page.wait_for_function(f"source => {PROGRAM} === source", arg=source)
        self.settle()

    def program(self):
        return self.page.evaluate(PROGRAM)

    def gradients(self):
        self.settle()
        rows = self.page.locator("[data-input]").all()
        return {
            row.get_attribute("data-input"): " ".join(row.locator(".gradient").text_content().split())
            for row in rows
        }

    def place_in(self, selector, x, y):
        """The point at these shares of an element's width and height."""
        element = self.page.locator(selector).first
        element.scroll_into_view_if_needed()
        box = element.bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=8)
        self.page.mouse.up()
        self.settle()
