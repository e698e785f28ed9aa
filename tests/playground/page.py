"""Drives the playground's page.

usage: page.py BUILD_FOLDER [TEST..]
"""

import math
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from urllib.parse import unquote

from browser import PHONE, PageTest
from playwright.sync_api import expect

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv.pop(1)).resolve()
PageTest.file = BUILD / "playground/index.html"

# For each lesson: its output and gradients, the rule that decides, the edit that its question asks for, and
# the output and gradients after that.
LESSONS = {
    "Start here": ("7; 0.166667; [0, 1]", None, ("[3,", "[4,"), "7; 0.166667; [0.5, 0.5]"),
    "The chain rule": (f"{math.sin(2.25):.6}; {3 * math.cos(2.25):.6}", None, ("1.5", "0"), "0; 0"),
    "Fan-out": ("-3; 2", None, ("x = 3", "x = 2"), "-4; 0"),
    "Broadcasting": (
        "95; [5, 1, 5]; [[5, 20, 10], [5, 20, 10]]",
        None,
        ("[5, 20, 10]", "[[5], [20]]"),
        "175; [[3], [8]]; [[5, 5, 5], [20, 20, 20]]",
    ),
    "sqrt at 0": ("0; 1", "the infinite slope at 0 counts as 0", ("root + x", "root * root"), "0; 0"),
    "Ties in max": (
        "5; [0, 0.5, 0.5]",
        "a tie shares the gradient",
        ("[2,", "[5,"),
        "5; [0.333333, 0.333333, 0.333333]",
    ),
    "Norms up to infinity": ("5; [0.6, -0.8]", None, ("v, 2", "v, inf"), "4; [0, -1]"),
    "renorm": ("2.1; [[0.032, -0.024], [1, 1]]", None, ("[[3,", "[[inf,"), "1.7; [[0, 0], [1, 1]]"),
    "The ends of lerp": (
        "2; 1; 0; 8",
        "an end whose weight is 0 is absent",
        ("b = 10", "b = inf"),
        "2; 1; 0; inf",
    ),
    "A masked NaN": (
        "2; [0.25, 0]",
        "zero is strong",
        ("where(x > 0, roots, 0)", "cast(x > 0) * roots"),
        "NaN; [0.25, 0]",
    ),
    "A rotation at zero": (
        "0; [-2, 0, 1]; [0, 1, 0]",
        "the formula's 0 / 0",
        ("smooth[1]", "textbook[1]"),
        "0; [0, 0, 0]; [0, 1, 0]",
    ),
}

# It has each kind of argument and result, and names that C has a use for.
AWKWARD_PROGRAM = """\
double = [[2, 0.5], [-1, 3]]
ctx = [0.25, -0]
EOF = 1e-3
unused = pi
int_ = sort(double, 0, 1) * topk(ctx, 0, 2) + max_indexed(double)
int = concat([int_, [[EOF, 1]]]) @ solve_triangular(double, ctx, upper=1)
puts = take(pad(int, 0, 1, 0, 7), 0, [3, 0]) * cast(ctx > 0) + var(double, [0]) + clamp(ctx, -inf, 0.1)
reshape(puts, [1, 2]) + cross_entropy(ctx, 1) + norm(double, 3) + slice(ctx, 0, 1, 2)"""


def numbers(text):
    return [float(word) for word in re.findall(r"-?(?:\d[\d.]*(?:e[-+]?\d+)?|inf|nan)", text, re.IGNORECASE)]


class Lessons(PageTest):
    def outcome(self):
        return "; ".join([self.text("#output").removeprefix("y = "), *self.gradients().values()])

    def walk_backward(self):
        told = []
        while self.page.get_attribute("#step-next", "aria-disabled") == "false":
            self.click("Step backward")
            self.assertEqual(self.page.locator(".box.current").count(), 1)
            told.append(self.text("#step"))
        return told

    def test_the_page_is_small_and_credits_its_parts(self):
        self.assertLess(self.file.stat().st_size, 2_000_000)
        self.assertRegex(self.text("footer pre"), "CodeMirror.*Permission.*dagre.*Permission")

    def test_every_lesson_and_its_question(self):
        titles = [f"{number}. {title}" for number, title in enumerate(LESSONS, 1)]
        self.assertEqual(self.page.locator("#lesson option").all_text_contents()[1:], titles)
        for title, (before, rule, edit, after) in zip(titles, LESSONS.values(), strict=True):
            with self.subTest(title):
                self.page.select_option("#lesson", label=title)
                self.assertEqual(self.outcome(), before)
                self.assertIn("?", self.text("#lesson-question"))
                steps = self.walk_backward()
                self.assertTrue(steps and all(", which is " in step for step in steps), steps)
                self.assertEqual("Edge rule" in " ".join(steps), bool(rule))
                self.assertTrue(not rule or f"Edge rule: {rule}" in " ".join(steps), steps)
                for tab, words in [
                    ("Gradcheck", "? First" if "sqrt" in title else "✓ First"),
                    ("Tapeline C", "tpn_backward(y);"),
                    ("Plan", ".gradient"),
                    ("Exported C", "int model_step("),
                    ("Plots", " goes from "),
                ]:
                    self.click(tab, "tab")
                    self.assertIn(words, self.text("[role=tabpanel]:visible"))
                self.paste(self.program().replace(*edit))
                self.assertEqual(self.outcome(), after)

    def test_the_questions_work_through_the_controls_that_they_name(self):
        x, y = self.place_in("[aria-label='v[0]']", 0.5, 0.5)
        self.drag((x, y), (x, y - 41))
        self.assertEqual(self.outcome(), "7; 0.166667; [0.5, 0.5]")
        self.page.select_option("#lesson", label="6. Ties in max")
        self.click("v[0]", "spinbutton")
        self.page.locator("#slider").fill("50")
        self.assertEqual(self.outcome(), "5; [0.333333, 0.333333, 0.333333]")
        self.click("NaN")
        self.assertEqual(self.outcome(), "NaN; [1, 0, 0]")
        self.assertIn("a NaN wins", self.text("#step"))
        self.page.select_option("#lesson", label="9. The ends of lerp")
        self.click("inf")
        self.paste(self.program().replace("lerp(a, b, w)", "by_hand"))
        self.assertEqual(self.text("#output"), "y = NaN")
        self.click("Restore the lesson's program")
        self.assertEqual(self.outcome(), "2; 1; 0; 8")
        self.paste("x = 1\ny = x")
        expect(self.page.locator("#lesson-words")).to_be_hidden()

    def test_signs_from_a_slide_are_taken(self):
        self.open_link("\ufeffx\u00a0= \u22122\ny = 3 \u00d7 x")
        self.assertEqual(self.outcome(), "-6; 3")

    def test_the_plot_follows_a_typed_value(self):
        for value, reach in [(1000, 2048), (0.001, 2)]:
            self.paste(f"x = {value}\ny = x * x")
            self.assertEqual(self.text("#plot-subject"), f"As x goes from -{reach} to {reach}")

    def test_a_long_tape_goes_downward(self):
        self.open_link("x = 1\n" + "sin(" * 8 + "x" + ")" * 8)
        self.assertEqual(self.page.locator("#graph-frame").evaluate("e => e.scrollWidth - e.clientWidth"), 0)

    def test_every_op_of_the_headers_is_offered(self):
        headers = "".join(
            (ROOT / f"include/tapeline/{name}.h").read_text() for name in ["ops", "linalg", "rotations"]
        )
        declared = set(re.findall(r"TPN_API tpn_(?:tensor|indexed) tpn_(\w+)\(tpn_tensor ", headers))
        self.assertEqual(declared - set(self.page.locator("#ops b").all_text_contents()), set())

    def test_steps_add_up_a_gradient(self):
        self.open_link("x = 3\ny = x * x + 4 * x")
        self.click("Step backward")
        self.assertRegex(self.text("[data-name=x]"), "grad·")
        self.assertEqual(
            self.walk_backward(),
            [
                "t1 = mul(4, x) receives g = 1.x gets 4, which is g * 4.",
                "t0 = mul(x, x) receives g = 1.x gets 3, which is g * x. That makes 7 so far."
                "x gets 3, which is g * x. That makes 10 so far.",
            ],
        )
        self.click("Undo step")
        self.assertEqual((self.text("[data-name=x] .gradient"), self.text(".stepped")), ("4", "4 * x"))
        self.click("Show all")
        self.assertEqual(self.text("[data-name=x] .gradient"), "10")

    def test_an_input_can_be_dragged_and_set(self):
        x, y = self.place_in("[aria-label='v[0]']", 0.5, 0.5)
        self.drag((x, y), (x + 82, y))
        self.assertEqual(self.outcome(), "8; 0.166667; [1, 0]")
        self.drag(self.place_in("#slider", 0.5, 0.5), self.place_in("#slider", 0, 0.5))
        self.assertIn("v = [-8, 4]", self.program())
        self.drag(self.place_in(".chart", 0.5, 0.5), self.place_in(".chart", 1, 0.5))
        self.assertIn("v = [8, 4]", self.program())
        self.click("a", "spinbutton")
        for value, outcome, mark in [
            ("0", "8; 0", "kink"),
            ("NaN", "NaN; NaN", "NaN"),
            ("inf", "inf; 0", "inf"),
        ]:
            self.click(value)
            self.assertTrue(self.program().startswith(f"a = {value}\n"))
            self.assertEqual(self.outcome(), f"{outcome}; [1, 0]")
            self.assertEqual(self.text("[data-name=t0] .badge"), mark)  # a word, and not only a colour

    def test_plots_mark_kinks(self):
        self.open_link("x = 2\ny = x^3 + abs(x - 0.37)")
        self.assertEqual(self.text(".reading"), "= 9.63 = 13 = 12")
        self.assertEqual(self.text("#kinks"), "A kink at x = 0.37: abs has slope 0 at 0.")
        self.assertEqual(self.page.locator(".chart .kink").count(), 3)
        for _ in range(4):
            self.click("Zoom in")
        self.assertEqual(self.text("#kinks"), "No kink was found in this range.")

    def test_gradcheck_can_fail(self):
        self.open_link("x = [1, 0]\ny = sqrt(x)^2")
        self.click("Gradcheck", "tab")
        self.assertRegex(self.text("#checks"), r"✗ First derivatives fail.* x\[1\].*gradcheck failed")

    def test_odd_programs_draw(self):
        for source in [
            "2",
            "x = 1",
            "x = [1, 2]\nx > 1",
            "x = 1e308\ny = x * x",
            "x = 5e-324\n1e308 * sin(1 / x)",
        ]:
            self.paste(source)
            self.assertEqual(self.text(".mistake"), "")
            self.assertGreater(self.page.locator(".box").count(), 0)

    def test_the_manual_is_right(self):
        manual = (ROOT / "docs/playground.md").read_text()
        limits = re.findall(r"\| ([\d,]+) \|$", manual, re.MULTILINE)
        self.assertEqual(self.text("[id^=limit-]"), " ".join(limits).replace(",", ""))
        self.open_link(re.search(r"```text\n(.*?)```", manual, re.DOTALL)[1])
        self.assertEqual(self.outcome(), "5; 0.166667; [[0, 1], [0, 0]]")
        self.open_link(unquote(re.search(r"index.html#code=(.*?)`", manual)[1]))
        self.assertEqual(self.outcome(), "9; 6")


class Code(PageTest):
    """The C that the page offers compiles, and prints the page's numbers."""

    def setUp(self):
        super().setUp()
        self.open_link(AWKWARD_PROGRAM)
        self.shown = numbers(" ".join([self.text("#output"), *self.gradients().values()]))
        self.assertEqual(len(self.shown), 10)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def save(self, tab):
        self.click(tab, "tab")
        for link in self.page.get_by_role("link", name="Save").all():
            with self.page.expect_download() as saving:
                link.click()
            saving.value.save_as(self.folder / saving.value.suggested_filename)

    def shell(self, *command):
        return subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=True).stdout

    def expect_numbers(self, printed, shown):
        for got, want in zip(numbers(printed), shown, strict=True):
            self.assertTrue(math.isclose(got, want, rel_tol=1e-5, abs_tol=1e-8), f"{printed} is not {shown}")

    def test_tapeline_c(self):
        self.save("Tapeline C")
        flags = [
            "-std=c11",
            "-Wall",
            "-Werror",
            "-O1",
            "-sSINGLE_FILE",
            "-sEXIT_RUNTIME",
            f"-I{ROOT}/include",
        ]
        self.shell("emcc", *flags, "program.c", BUILD / "wasm/libtapeline.a")
        self.expect_numbers(self.shell("node", "a.out.js"), self.shown)

    def test_exported_c(self):
        self.save("Exported C")
        (self.folder / "main.c").write_text("""
            #include "model.h"
            #include <stdio.h>
            int main(void) {
                static model_state state;
                double in[] = {2, 0.5, -1, 3, 0.25, -0.0, 1e-3}, out[9];
                model_init(&state);
                model_step(&state, in, in + 4, in + 6, out, out + 2, out + 6, out + 8);
                for (int i = 0; i < 9; i++) printf("%g ", out[i]);
            }""")
        self.shell("cc", "main.c", "model.c", "-lm")
        self.expect_numbers(self.shell("./a.out"), self.shown[:9])


class BadInput(PageTest):
    def expect_refusal(self, line, words):
        self.assertRegex(self.text(".mistake"), f"^Line {line}: .*{re.escape(words)}")
        beside = self.page.locator(".CodeMirror-code > div:has(.mistake) .CodeMirror-linenumber")
        self.assertEqual(beside.text_content(), str(line))

    def test_a_mistake_leaves_the_last_good_picture(self):
        picture = self.text("#graph")
        for source, line, words in [
            ("a = 9\ny = sqrt(a", 2, "expected ',' or ')', but the line ends"),
            ("a = 9\ny = sqr(a)", 2, "there is no op called sqr"),
            ("a = [[1, 2]]\nb = a @ [[1, 2]]\ny = sum(b)", 2, "matmul: [1,2] x [1,2]: 2 != 1"),
            ("a = 1\n" + "#" * 2000, 2, "limit of 2000 characters"),
            ("(" * 500 + "1" + ")" * 500, 1, "limit of 20 levels"),
            ("x = 1\n" + "x + " * 200 + "x", 2, "limit of 100 tensors"),
            ("x = 1\nexpand(x, [100000, 100000])", 2, "past the limit of 100"),
        ]:
            self.paste(source)
            self.expect_refusal(line, words)
            self.assertEqual(
                (self.text("#graph"), self.gradients()), (picture, {"a": "0.166667", "v": "[0, 1]"})
            )
            expect(self.page.locator("#slider")).to_be_disabled()
        self.paste("x = 4\ny = 1 / x")
        self.assertEqual((self.text(".mistake"), self.gradients()), ("", {"x": "-0.0625"}))

    def test_a_link_shares_the_program(self):
        source = "x = 2 # 50% + größe & 🙂\ny = x * (x + 1)"
        self.paste(source)
        self.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        self.click("Copy link")
        expect(self.page.locator("#share")).to_have_text("Copied")
        link = self.page.evaluate("navigator.clipboard.readText()")
        self.assertEqual(unquote(link.partition("#code=")[2]), source)
        self.page.goto("about:blank")
        self.page.goto(link)
        self.assertEqual((self.gradients(), self.program()), ({"x": "5"}, source))

    def test_markup_stays_text(self):
        markup = "</script><img src=x onerror=alert(1)><script>alert(2)</script>"
        for source, mistake in [
            (markup, "found '<'"),
            (f"x = 2 # {markup}", ""),
            ("alert(1)", "no op called"),
        ]:
            self.open_link(source)
            self.assertEqual(self.program(), source)
            self.assertIn(mistake, self.text(".mistake"))
            self.assertEqual(self.page.locator("img, main script").count(), 0)

    def test_a_bad_link_leaves_the_page_alive(self):
        self.open_link("x = 1\n" + "x" * 1_000_000)
        self.expect_refusal(2, "limit of 2000 characters")
        self.open_link("x = 1\0 + 1")
        self.expect_refusal(1, "expected an operator")
        self.open_link("")
        self.expect_refusal(1, "write a line")
        self.page.goto(f"{self.url}#code=x%3D%E0%A4%A")
        expect(self.page.locator("#notice")).to_contain_text("This link is damaged")
        self.page.select_option("#lesson", label="3. Fan-out")
        self.assertEqual(self.gradients(), {"x": "2"})

    def test_slow_work_gives_way_to_the_next_program(self):
        self.click("Gradcheck", "tab")
        matrix = [[(i == j) + i * j % 3 / 10 for j in range(10)] for i in range(10)]
        self.page.evaluate(
            "code => location.hash = 'code=' + encodeURIComponent(code)", f"m = {matrix}\n{'det(m) + ' * 48}1"
        )
        expect(self.page.locator("[data-input=m]")).to_be_visible()
        self.page.select_option("#lesson", label="3. Fan-out")
        self.assertIn("analytic 2, numeric 2", self.text("#checks"))
        self.assertEqual(self.page.locator(".box").count(), 4)


class Keyboard(PageTest):
    def tab_to(self, selector):
        for _ in range(60):
            self.page.keyboard.press("Tab")
            if self.page.locator(f"{selector}:focus").count():
                return
        self.fail(f"Tab does not reach {selector}")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def test_a_lesson(self):
        self.tab_to("#next-lesson")
        self.press("Enter")
        self.assertIn("y = sin(u)", self.program())
        self.tab_to(".CodeMirror textarea")
        self.press("Control+End")
        self.page.keyboard.type("\nz = u * x")
        expect(self.page.locator("#output")).to_have_text("z = 3.375")
        self.tab_to(".cell")
        self.press(*["ArrowUp"] * 5)
        self.assertEqual(self.gradients(), {"x": "12"})
        self.tab_to("#slider")
        self.press("Home")
        self.assertEqual(self.gradients(), {"x": "48"})
        self.tab_to("#step-next")
        self.press("Space", "Enter", "Enter")
        self.assertEqual(self.text("#step-count"), "Step 2 of 2")
        self.tab_to("#plots-tab")
        self.press("ArrowRight")
        self.assertIn("Second derivatives pass", self.text("[role=tabpanel]:visible"))

    def test_any_element_can_be_set(self):
        self.page.select_option("#lesson", label="8. renorm")
        self.settle()
        self.tab_to(".cell")
        self.press("ArrowRight", "ArrowRight", "ArrowLeft")
        self.tab_to("[data-value=Infinity]")
        self.press("Enter")
        self.assertIn("[[3, inf], [0.3, 0.4]]", self.program())
        self.assertIn("infinity stands for a limit", self.text("#step"))

    def test_a_held_key_loses_no_step(self):
        self.tab_to(".cell")
        for _ in range(30):
            self.page.keyboard.press("ArrowDown")
        self.assertIn("v = [0, 4]", self.program())

    def test_completion(self):
        self.paste("x = 0\ny = softp")
        self.press("Control+Space")
        self.page.keyboard.type("x)")
        expect(self.page.locator("#output")).to_have_text("y = 0.693147")

    def test_the_classifier(self):
        self.tab_to("[href='#classifier']")
        self.press("Enter")
        self.tab_to("[data-pattern=none]")
        self.press("Enter")
        self.tab_to("canvas")
        self.press("c", *["ArrowRight"] * 5, "T", *["ArrowUp"] * 5, "Enter")
        expect(self.page.locator("[data-figure=right]")).to_have_text("3 of 3")
        self.press("Delete")
        expect(self.page.locator("[data-figure=right]")).to_have_text("2 of 2")


class Demonstrations(PageTest):
    def figure(self, name):
        return self.page.locator(f".demonstration:visible [data-figure={name}]")

    def wait_for_figure(self, name, test):
        self.page.wait_for_function(
            f"figure => Number(figure.textContent) {test}", arg=self.figure(name).element_handle()
        )

    def test_the_classifier_learns_the_points_that_are_placed(self):
        self.click("Classifier", "link")
        expect(self.figure("right")).to_have_text("80 of 80")
        self.click("Nothing")
        expect(self.figure("right")).to_have_text("0 of 0")
        for tool, corners in [("Circles", [(0.2, 0.2), (0.8, 0.8)]), ("Triangles", [(0.2, 0.8), (0.8, 0.2)])]:
            self.click(tool, "radio")
            for corner in corners:
                self.page.mouse.click(*self.place_in("canvas:visible", *corner))
        expect(self.figure("right")).to_have_text("4 of 4")
        self.wait_for_figure("loss", "< 0.05")
        self.click("Pause learning")
        self.click("Forget everything")
        self.wait_for_figure("loss", "> 0.3")
        expect(self.figure("steps")).to_have_text("0")

    def test_the_agent_learns_to_chase_the_pointer(self):
        self.click("Game", "link")
        self.click("Pause learning")
        self.click("Forget everything")
        self.wait_for_figure("distance", "> 0.5")
        self.click("Resume learning")
        self.wait_for_figure("steps", "> 250")
        self.wait_for_figure("distance", "< 0.03")
        self.page.evaluate("""() => {
            window.farthest = 0;
            const figure = document.querySelector("[data-figure=distance]");
            const note = () => (farthest = Math.max(farthest, figure.textContent));
            new MutationObserver(note).observe(figure, {childList: true});
        }""")
        for move_target in [
            lambda: self.page.mouse.move(*self.place_in("canvas:visible", 0.2, 0.8)),
            lambda: [self.page.press("canvas:visible", "ArrowUp") for _ in range(3)],
        ]:
            self.page.evaluate("farthest = 0")
            move_target()
            self.page.wait_for_function("() => farthest > 0.05")
            self.wait_for_figure("distance", "< 0.03")


class Phone(PageTest):
    device = PHONE

    def expect_no_sideways_scrolling(self):
        self.settle()
        self.assertEqual(
            self.page.evaluate("document.documentElement.scrollWidth"), PHONE["viewport"]["width"]
        )

    def test_everything_fits(self):
        for _ in range(len(LESSONS) - 1):
            self.page.tap("#next-lesson")
            self.expect_no_sideways_scrolling()
        self.page.tap("#exported-tab")
        self.page.tap("#language summary")
        self.expect_no_sideways_scrolling()
        self.page.tap("[href='#game']")
        self.expect_no_sideways_scrolling()
        self.page.tap("[href='#classifier']")
        self.page.tap("canvas:visible")
        expect(self.page.locator("[data-figure=right]")).to_contain_text("of 81")
        self.expect_no_sideways_scrolling()


if __name__ == "__main__":
    unittest.main()
