"""The report, also as a real browser shows it."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from support import run_command

import hpcal

QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


def test_a_report_replaces_only_a_report(interrupted, tmp_path):
    for _ in range(2):
        page = hpcal.report(interrupted.run, tmp_path / "report.html").file.read_text()
    assert str(tmp_path) not in page
    with pytest.raises(hpcal.BadInput, match="report did not write it"):
        hpcal.report(interrupted.run, interrupted.path)


@pytest.fixture(params=[(360, 740), (1280, 900)], ids=["phone", "desk"])
def browser(request, tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or pytest.fail("needs chromium")
    for word in (
        *QUIET,
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(word)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    size = dict(zip(("width", "height"), request.param, strict=True))
    options.add_experimental_option("mobileEmulation", {"deviceMetrics": size})
    driver = shutil.which("chromedriver") or pytest.fail("needs chromedriver")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.get("about:blank")
        browser.get_log("performance")
        yield browser, size["width"]


@pytest.mark.browser
def test_the_page_stands_alone_is_readable_and_keeps_names_as_text(browser, decay, tmp_path):
    (browser, width), page = browser, tmp_path / "page.html"
    hpcal.check(decay, trials=2, progress=False)
    run_command("report", decay, "--out", page)
    browser.get(page.as_uri())

    def evaluated(expression):
        return browser.execute_script(
            f"const all = s => [...document.querySelectorAll(s)]; return {expression}"
        )

    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = {
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in urls if not url.startswith("data:")} == {page.as_uri()}
    assert browser.get_log("browser") == []

    text = evaluated("document.body.innerText")
    assert text.startswith("Verdict: ok")
    assert text.index("Figures") < text.index("Provenance")
    assert evaluated("all('#result tbody th').map(e => e.innerText)")[:2] == ["<b>x</b>", "=1+1"]
    assert "<script>alert(1)</script>" in text
    assert "<i>$m$" in text
    assert evaluated("all('b, i, script').length") == 0

    assert evaluated("[innerWidth, document.documentElement.scrollWidth]") == [width, width]
    assert min(evaluated("all('body *').map(e => parseFloat(getComputedStyle(e).fontSize))")) >= 14
    shares = evaluated("all('img').map(e => e.clientWidth / e.naturalWidth)")
    assert len(shares) == 9
    assert min(shares) * 150 * 8 / 72 >= 9  # pixels of the figures' 8-point lettering
