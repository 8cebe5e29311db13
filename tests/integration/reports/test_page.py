"""The HTML page, in Chromium."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from ansible_collections.gpuops.nvidia.plugins.plugin_utils.model.finding import Finding
from ansible_collections.gpuops.nvidia.plugins.plugin_utils.reports import NodeRow, Report, write_report
from support import sample_reports


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. No page may log an error, open a dialog or ask for another file."""
    pages, complaints = [], []

    def open_report(report, width=1100, height=750, **options):
        address = Path(write_report(report, tmp_path)[1]).as_uri()
        page = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: request.url == address or complaints.append(request))
        page.goto(address)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert complaints == []


def rows(page):
    return page.locator(".row:visible button")


def opened(page):
    return page.locator(".more:visible")


def test_the_grid_names_the_layer_and_a_click_gives_the_details(show):
    page = show(sample_reports.diagnose(6))
    expect(page.locator("thead th")).to_have_text(
        ["node", "driver", "runtime", "plugin", "resources", "driver version"]
    )
    expect(page.locator(".row").first.locator("th, .layer")).to_have_text(["gpu-03", "error", "ok", "unknown"])
    expect(opened(page)).to_have_count(0)

    page.locator(".layer .error").click()

    expect(opened(page)).to_contain_text("restarted 41 times")
    expect(opened(page)).to_contain_text("--limit gpu-03")


def test_the_keyboard_is_enough(show):
    page = show(sample_reports.diagnose(6))
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#findings pre").first).to_be_visible()

    page.keyboard.type("/uncovered")
    expect(rows(page)).to_have_text(["gpu-05", "gpu-06"])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", expanded=True)).to_have_text("gpu-06")

    page.keyboard.press("Escape")
    expect(opened(page)).to_have_count(0)


def test_500_nodes_fit_on_one_screen_and_can_be_filtered(show):
    page = show(sample_reports.diagnose(500))
    expect(page.locator(".map a")).to_have_count(500)
    expect(page.locator(".map")).to_be_in_viewport(ratio=1)
    expect(page.locator("#findings summary")).to_have_count(2)

    page.locator(".map a[title=gpu-499]").click()
    expect(opened(page)).to_be_in_viewport()
    expect(page.locator(".open button")).to_have_text("gpu-499")

    page.get_by_label("Problems only").check()
    expect(page.locator("#shown")).to_have_text("30 of 500")
    page.get_by_label("Filter the nodes").fill("MISMATCH gpu-4")
    expect(rows(page)).to_have_text(["gpu-403", "gpu-453"])
    expect(page.locator(".map a:visible")).to_have_count(2)


def test_a_link_finds_a_node_that_the_filter_hides(show):
    page = show(sample_reports.diagnose(6))
    page.get_by_label("Filter the nodes").fill("gpu-01")
    page.locator("#findings summary").first.click()
    page.get_by_role("link", name="gpu-03").click()
    expect(opened(page)).to_contain_text("--limit gpu-03")


def test_a_migration_shows_each_turn_under_the_dip_that_it_caused(show):
    page = show(sample_reports.migrate(3))
    expect(page.get_by_role("img")).to_have_accessible_name(
        re.compile("24 at the start, 16 at the lowest, 16 at the end")
    )
    expect(page.locator(".notice")).to_contain_text("kernel upgrades are paused on gpu-01")
    expect(rows(page).first).to_have_text("gpu-03")
    expect(page.locator("#run .unfinished")).to_have_count(1)

    heights = page.evaluate(
        """() => [...document.querySelectorAll("#run rect.drained")].flatMap((span, index) => {
            const area = document.querySelector(".area"), plot = area.getBoundingClientRect();
            const turn = span.previousElementSibling.getBoundingClientRect();
            const under = (x) => document.elementFromPoint(x, plot.top + plot.height / 6) === area;
            return [under(turn.left - 6), under(turn.left + 6)];
        })"""
    )
    assert heights == [True, False] * 3

    page.locator("#run a", has_text="gpu-02").click()
    expect(opened(page)).to_contain_text("2026-09-21 14:21:30 UTC for 3m")


def test_a_plan_shows_packages_diffs_and_values(show):
    page = show(sample_reports.plan())
    expect(page.get_by_text("training/all")).to_be_visible()
    rows(page).first.click()
    expect(opened(page)).to_contain_text("libnvidia-compute-570")
    expect(opened(page).locator(".added")).to_have_text('+default_runtime_name = "runc"')
    expect(page.locator("#cluster")).to_contain_text("version: 580.105.08")


def test_text_from_hosts_and_pods_stays_text(show):
    text = """"'></pre></title></script><img src=x onerror=alert(1)><script>alert(2)</script>{{ 6 * 7 }}&amp;"""
    details = {text: text, "names": [text], "data": {text: text}, "config_changes": [{"path": text, "diff": text}]}
    timeline = {"cordoned": 1, text: 2}
    row = NodeRow(text, text, text, {text: 1}, None, text, timeline=timeline, layers={text: text}, details=details)
    finding = Finding(text, "error", text, text, (text,), text)

    page = show(Report("diagnose", [finding], [row] * 25, {text: text}, [text]))

    expect(page.locator("img, body script, [onerror]")).to_have_count(0)
    rows(page).first.click()
    expect(rows(page).first).to_have_text(text)
    expect(opened(page).locator("article pre")).to_have_text(text)


def test_without_scripts_everything_shows(show):
    page = show(sample_reports.diagnose(6), java_script_enabled=False)
    assert opened(page).count() == 6
    assert not page.locator("#filter").is_visible()


def test_a_narrow_window_does_not_scroll_sideways(show):
    page = show(sample_reports.migrate(3), width=400)
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_state_has_enough_contrast(show, scheme):
    page = show(sample_reports.diagnose(6), height=660, color_scheme=scheme)
    rows(page).first.click()
    colours = page.locator("body, .chip, .layer span").evaluate_all(
        "all => all.map(getComputedStyle).map(style => [style.color, style.backgroundColor])"
    )
    assert (luminance(colours[0][1]) < 0.5) == (scheme == "dark")
    for pair in colours:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair
