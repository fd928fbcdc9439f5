"""Drives the report page in Chromium. page.rs starts the service and runs this."""

import gzip
import http.server
import os
import pathlib
import tempfile
import threading
import unittest
import urllib.error
import urllib.request

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

SERVICE = os.environ["SERVICE_URL"]
TESTBED = os.environ["TESTBED_URL"]
REPORT = pathlib.Path(os.environ["REPORT_FILE"]).as_uri()
DUMPS_REPORT, SPIKE_REPORT, SPIKE_GRAPH = (
    pathlib.Path(os.environ["REPORT_FILE"]).with_name(name).as_uri() for name in ["dumps.html", "spike.html", "spike.svg"]
)
HOSTILE = os.environ["HOSTILE_NAME"]
PREFIX = "/api/v1/namespaces/shop/pods/shop-0:9334/proxy"
FULL_WIDTH = 1180
ROW_HEIGHT = 18


class PrefixProxy(http.server.BaseHTTPRequestHandler):
    """Serves the service under PREFIX only, as the Kubernetes pod proxy does."""

    def forward(self):
        if not self.path.startswith(PREFIX):
            return self.send_error(404)
        request = urllib.request.Request(SERVICE + (self.path.removeprefix(PREFIX) or "/"), method=self.command)
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

    do_GET = do_POST = forward

    def log_message(self, *_):
        pass


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        options = webdriver.ChromeOptions()
        for flag in ["--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--hide-scrollbars"]:
            options.add_argument(flag)
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.add_argument("--window-size=1240,2200")
        cls.browser = webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)
        cls.addClassCleanup(cls.browser.quit)

    def tearDown(self):
        errors = [entry["message"] for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"]
        self.assertEqual([error for error in errors if "favicon.ico" not in error], [])

    def open(self, url, scheme="light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.browser.get(url)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def until(self, condition):
        return WebDriverWait(self.browser, 30, 0.05).until(lambda _: condition())

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def tab_to(self, selector):
        for _ in range(45):
            self.press(Keys.TAB)
            if self.browser.execute_script("return document.activeElement.matches(arguments[0])", selector):
                return
        self.fail(f"Tab never reaches {selector}")

    def frame(self, name):
        """The rectangle of the widest frame whose name holds `name`."""
        script = """return [...document.querySelectorAll('#frames g')]
            .filter((group) => group.firstChild.textContent.includes(arguments[0])).map((group) => group.children[1])"""
        return max(self.browser.execute_script(script, name), key=self.width)

    def width(self, rectangle):
        return round(float(rectangle.get_attribute("width")))

    def screenshot(self, name):
        if directory := os.environ.get("HEAPLENS_SCREENSHOTS"):
            self.assertTrue(self.browser.save_screenshot(f"{directory}/{name}.png"))

    def test_every_part_is_there_in_light_and_dark_and_nothing_is_fetched_from_elsewhere(self):
        for name, url in [("live", SERVICE), ("file", REPORT)]:
            for scheme, is_light in [("light", True), ("dark", False)]:
                self.open(url, scheme)
                self.assertIn("leak_receipt is leaking", self.find("h1").text)
                self.assertIn("checkout.rs:", self.find("#suspects").text)
                for part in [".chart .suspect", ".chart text.limit", "#suspects .sparkline", ".bar .live_heap", "#frames"]:
                    self.assertGreater(self.find(part).size["width"], 20, part)
                for part, colour in [("body", "background-color"), (".flamegraph .paper", "fill")]:
                    red = self.find(part).value_of_css_property(colour).split("(")[1].split(",")[0]
                    self.assertEqual(int(red) > 128, is_light, part)
                fetched = self.browser.execute_script("return performance.getEntriesByType('resource').map((it) => it.name)")
                self.assertEqual([other for other in fetched if not other.startswith(url)], [])
                self.screenshot(f"{name}-{scheme}")

    def test_the_flamegraph_zooms_and_searches_by_mouse(self):
        for url in [SERVICE + "/flamegraph", SERVICE, REPORT]:
            self.open(url)
            cache, leak = self.frame("load_into_cache"), self.frame("leak_receipt")
            before = self.width(cache)
            cache.click()
            self.assertEqual((self.width(cache), leak.is_displayed()), (FULL_WIDTH, False))
            self.assertIn("load_into_cache", self.find("#details").text)
            self.screenshot("zoomed")
            search, reset = self.browser.find_elements(By.CSS_SELECTOR, ".flamegraph .button")
            reset.click()
            self.assertEqual((self.width(cache), leak.is_displayed()), (before, True))

            plain = leak.value_of_css_property("fill")
            search.click()
            self.browser.switch_to.alert.send_keys("LEAK_rec")
            self.browser.switch_to.alert.accept()
            self.assertNotEqual(leak.value_of_css_property("fill"), plain)
            self.assertEqual(cache.value_of_css_property("fill"), plain)
            share = float(self.find("#details").text.split(" is in ")[1].split("%")[0])
            self.assertAlmostEqual(share, 100 * self.width(leak) / FULL_WIDTH, delta=3)
            self.screenshot("searched")

    def test_a_click_opens_a_fold_and_reset_closes_it(self):
        self.open(TESTBED + "/flamegraph")
        own = self.frame("app::{async_fn#0}")
        script = """const y = (group) => Number(group.children[1].getAttribute('y'));
            const above = [...document.querySelectorAll('#frames .fold')].filter((group) => y(group) < y(arguments[0].parentNode));
            const widest = above.sort((a, b) => b.children[1].getAttribute('width') - a.children[1].getAttribute('width'))[0];
            return [widest.children[1], widest.nextElementSibling.children[1]]"""
        fold, inside = self.browser.execute_script(script, own)
        count = int(fold.find_element(By.XPATH, "../*[1]").get_property("textContent").split()[1])
        closed = float(own.get_attribute("y"))
        self.assertLess(closed - float(self.frame("all (").get_attribute("y")), 20 * ROW_HEIGHT)
        self.assertFalse(inside.is_displayed())
        fold.click()
        self.assertEqual((fold.is_displayed(), inside.is_displayed()), (False, True))
        self.assertEqual(float(own.get_attribute("y")) - closed, (count - 1) * ROW_HEIGHT)
        height = self.browser.execute_script("return document.documentElement.viewBox.baseVal.height")
        self.assertGreater(height, float(self.frame("model::visit_map").get_attribute("y")))
        self.screenshot("fold-open")
        self.press(Keys.ESCAPE)
        self.assertEqual((fold.is_displayed(), inside.is_displayed(), float(own.get_attribute("y"))), (True, False, closed))

    def test_the_top_suspects_stack_shows_the_users_lines_at_once(self):
        self.open(TESTBED)
        self.assertLess(self.find("h1").size["height"], 40)
        self.assertIn("model.rs:7", self.find("#suspects .blamed").text)
        self.assertRegex(self.find("#suspects .stack").text, r"(?s)metrics\.rs:\d+.*frames in .*app\.rs:\d+")
        self.screenshot("testbed")

    def test_the_keyboard_copies_the_summary_closes_a_stack_and_zooms(self):
        self.open(REPORT)
        self.tab_to("#copy")
        self.press(Keys.ENTER)
        self.assertEqual(self.find("#copy").text, "Copied")
        self.tab_to("#suspects summary")
        self.assertIn("leak_receipt", self.find("#suspects .stack").text)
        self.press(Keys.ENTER)
        self.assertFalse(self.find("#suspects .stack").is_displayed())

        self.tab_to("#frames g")
        self.press(Keys.ARROW_DOWN)
        focused = self.browser.switch_to.active_element.find_element(By.CSS_SELECTOR, "rect")
        self.assertLess(self.width(focused), FULL_WIDTH)
        self.press(Keys.ENTER)
        self.assertEqual(self.width(focused), FULL_WIDTH)
        self.press(Keys.ESCAPE)
        self.assertLess(self.width(focused), FULL_WIDTH)

        self.open("data:text/html,<textarea></textarea>")
        self.find("textarea").send_keys(Keys.CONTROL, "v")
        self.assertRegex(self.find("textarea").get_property("value"), r"(?s)is leaking .*checkout\.rs:\d+.*RSS is")

    def on_chart(self, share):
        """A mouse at that share of the way from the first snapshot to the last."""
        bands = self.find("#bands")
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", bands)
        return ActionChains(self.browser).move_to_element_with_offset(bands, round((share - 0.5) * bands.size["width"]), 0)

    def moment(self):
        """The heading of the chosen moment, and the rows of its table."""
        rows = self.browser.find_elements(By.CSS_SELECTOR, "#moment tr")
        return self.find("#moment h3").text, [row.text for row in rows]

    def total(self):
        return int(self.find(".flamegraph").get_attribute("data-total"))

    def test_a_click_shows_that_moment_and_a_drag_what_grew(self):
        for url, scheme in [(SERVICE, "dark"), (REPORT, "light")]:
            self.open(url, scheme)
            present, totals = self.total(), []
            self.assertIn("load_into_cache", self.find(".sites-legend").text)
            for share in [0.3, 0.9]:
                self.on_chart(share).click().perform()
                self.assertRegex(self.moment()[0], r"^[\d.]+ MiB at .* UTC$")
                self.assertTrue(self.find("#moment #frames").is_displayed())
                totals.append(self.total())
            self.screenshot(f"moment-{scheme}")
            leak = self.frame("leak_receipt")
            leak.click()
            self.assertEqual(self.width(leak), FULL_WIDTH)

            self.on_chart(0.9).click_and_hold().perform()
            self.on_chart(0.3).release().perform()
            heading, rows = self.moment()
            self.assertRegex(heading, r"^\+[\d.]+ MiB from .* to ")
            self.assertRegex("\n".join(rows), r"(?m)^\+.*leak_receipt .*checkout\.rs:\d+")
            self.assertEqual(self.total(), totals[1] - totals[0])
            self.assertEqual(self.frame("leak_receipt").get_attribute("class"), "grew")
            self.screenshot(f"range-{scheme}")

            self.find("#moment button").click()
            self.assertEqual((self.find("#moment").is_displayed(), self.total()), (False, present))
            self.assertTrue(self.find("#flamegraph #frames").is_displayed())

    def test_the_keyboard_chooses_among_dumps_whose_names_stay_text(self):
        self.open(DUMPS_REPORT)
        self.tab_to(".chart")
        self.press(Keys.HOME, Keys.ARROW_RIGHT)
        self.assertEqual(self.moment(), ("70.0 MiB at dump 2", ["50.0 MiB shop::cache", f"20.0 MiB {HOSTILE}"]))
        ActionChains(self.browser).key_down(Keys.SHIFT).send_keys(Keys.END).key_up(Keys.SHIFT).perform()
        self.assertEqual(self.moment(), ("+36.0 MiB from dump 2 to dump 6", [f"+40.0 MiB {HOSTILE}", "-4.0 MiB shop::cache"]))
        self.assertEqual([self.width(self.frame(name)) for name in [HOSTILE, "shop::cache"]], [1073, 107])
        self.assertEqual(self.browser.find_elements(By.CSS_SELECTOR, "img"), [])
        self.screenshot("dumps")
        self.press(Keys.ESCAPE)
        self.assertFalse(self.find("#moment").is_displayed())

    def test_the_peak_is_drawn_as_the_route_draws_it(self):
        script = """return [...document.querySelectorAll('#frames g')].map((group) =>
            [group.firstChild.textContent.replace(/ frames in .* \\(/, ' frames ('), group.getAttribute('display') === 'none',
             group.children[1].getAttribute('class'), Math.round(group.children[1].getAttribute('width'))].join())"""
        self.open(SPIKE_REPORT)
        self.assertRegex(self.find("#peak").text, r"peaked at 64\d\.\d MiB.* No snapshot saw it.*export_everything")
        self.screenshot("spike")
        self.find("#peak-mark circle").click()
        self.assertRegex(self.moment()[1][0], r"^512\.\d MiB .*export_everything")
        self.screenshot("spike-open")
        drawn = self.browser.execute_script(script)
        self.open(SPIKE_GRAPH)
        self.assertCountEqual(drawn, self.browser.execute_script(script))

    def test_the_file_carries_its_profile(self):
        with tempfile.TemporaryDirectory() as directory:
            self.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": directory})
            self.open(REPORT)
            self.find("a[download='heap.pb.gz']").click()
            profile = pathlib.Path(directory, "heap.pb.gz")
            self.until(lambda: profile.exists() and profile.stat().st_size > 0)
            self.assertIn(b"leak_receipt", gzip.decompress(profile.read_bytes()))

    def test_links_and_tracking_work_behind_a_prefix_without_its_last_slash(self):
        proxy = http.server.ThreadingHTTPServer(("127.0.0.1", 0), PrefixProxy)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        self.addCleanup(proxy.server_close)
        self.addCleanup(proxy.shutdown)
        url = f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
        self.open(url)
        for link in self.browser.find_elements(By.CSS_SELECTOR, "a"):
            self.assertTrue(link.get_property("href").startswith(url + "/"), link.get_property("href"))
        self.until(self.find("#tracking").is_displayed)
        for status in ["Tracking.", "Stopped."]:
            self.find("#tracking button").click()
            self.until(lambda: self.find("#tracking [role=status]").text.startswith(status))

        self.find("#suspects a").click()
        self.assertIn("What grew", self.find(".heading").text)
        self.open(url)
        # On a slow machine, this process has saved some of its own by now.
        self.browser.find_element(By.XPATH, "//*[@id='saved']//li[contains(., 'an earlier process')]/a").click()
        self.assertIn("95% of the limit", self.find(".heading").text)
        self.assertGreater(self.width(self.frame("leak_receipt")), FULL_WIDTH / 3)
        self.screenshot("saved")

        self.open(url + "?skip=a%7Cb")
        self.find("#holders button").click()
        self.until(lambda: self.browser.find_elements(By.CSS_SELECTOR, "#holders h2"))
        self.assertEqual(self.browser.current_url, url + "/?holders=true&skip=a%7Cb#holders")
        self.assertEqual(self.find("#holders a").get_property("href"), url + "/holders?skip=a%7Cb")
        self.screenshot("holders")


unittest.main()
