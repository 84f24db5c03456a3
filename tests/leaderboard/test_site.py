import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from harness.data.sources import DataDirectory
from harness.data.table_writer import write_table
from harness.registry import open_task
from tests.support import custom_dataset

HTML_MARKUP = "</script><img src=x onerror=alert(1)><!--"
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    chromium_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium_path:
        (pytest.fail if os.environ.get("HARNESS_REQUIRE_ALL") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=OFFLINE_FLAGS)


@pytest.fixture
def open_site(browser, cli, tmp_path):
    """Yield a function that builds and opens the site. Fail on a script error, a dialog or an extra request."""
    page, unexpected_events = browser.new_page(), []
    page.on("pageerror", unexpected_events.append)
    page.on("dialog", unexpected_events.append)
    page.on("request", lambda request: request.url.endswith("/index.html") or unexpected_events.append(request.url))

    def build_and_open(*arguments):
        (tmp_path / "runs").mkdir(exist_ok=True)
        result = cli("leaderboard", tmp_path / "runs", "--format", "html", "-o", tmp_path / "site", *arguments)
        assert result.status == 0, result.err
        page.goto((tmp_path / "site" / "index.html").as_uri())
        return page

    yield build_and_open
    page.close()
    assert unexpected_events == []


def test_site_sorts_tables_and_fits_mobile_viewport(own_dataset, run_system, open_site):
    for system in ("tfidf", "always_unsafe"):
        run_system(system, attacks="all")
    page = open_site(*own_dataset.arguments)
    system_cells = page.locator("tbody td:first-child")
    page.get_by_role("button", name="score").click()
    assert system_cells.all_inner_texts() == ["tfidf ★", "always_unsafe"]
    page.get_by_role("button", name="score").click()
    assert system_cells.all_inner_texts() == ["always_unsafe", "tfidf ★"]
    assert page.locator("figcaption").all_inner_texts() == [
        "Score, with its 95% interval",
        "detection_f1 by category",
        "recall by attack",
        "Score against cost",
        "tfidf (cpu) by threshold",
    ]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_site_contains_dataset_text_only_with_examples_flag(own_dataset, run_system, open_site):
    run_system("always_unsafe")
    assert "спасибо" not in open_site(*own_dataset.arguments).content()
    assert "спасибо" in open_site(*own_dataset.arguments, "--examples").locator("article").first.inner_text()


def test_mistake_browser_highlights_spans_and_filters_by_error_type(open_site, tmp_path):
    examples = open_task("toxicn_sample", DataDirectory(), {}).get_examples("test")
    quads = [example.gold.quads[0] for example in examples]
    quads[0] = quads[0]._replace(argument=quads[0].argument[1:])
    (tmp_path / "answers.txt").write_text("\n".join(" | ".join(quad) + " [END]" for quad in quads), "utf-8")
    page = open_site("--task", "toxicn_sample", "--add", f"custom={tmp_path / 'answers.txt'}", "--examples")
    page.select_option("#error-type", "boundary")
    assert page.locator("article").count() == 1
    predicted_field = page.locator("article p").last
    assert [predicted_field.locator(f".role-{role}").inner_text() for role in (0, 1)] == [*quads[0][:2]]


def test_mistake_browser_escapes_and_paginates_texts(open_site, tmp_path):
    rows = [{"id": index, "text": f"{HTML_MARKUP} №{index}.", "label": "safe"} for index in range(10_000)]
    write_table(tmp_path / "set.jsonl", [*rows, {"id": "last", "text": "купите", "label": "unsafe"}])
    write_table(tmp_path / "guard.csv", [{"id": row_id, "verdict": "unsafe"} for row_id in [*range(10_000), "last"]])
    (tmp_path / "policy.yaml").write_text(custom_dataset.TAXONOMY)
    name = HTML_MARKUP.replace("=", " ")
    task_arguments = ["--task", tmp_path / "set.jsonl", "--taxonomy", tmp_path / "policy.yaml", "--split", "all"]
    page = open_site(*task_arguments, "--add", f"{name}={tmp_path / 'guard.csv'}", "--examples")
    assert page.locator("td").first.inner_text() == f"{name} ★"
    page.click("#next")
    assert page.locator("article").count() == 50
    assert page.inner_text("#count") == "51–100 of 10000"
    page.fill("#search", "№9999.")
    assert f"{HTML_MARKUP} №9999." in page.locator("article").inner_text()
    assert page.locator("img").count() == 0
