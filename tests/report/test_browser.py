"""The built book in Chromium, with nothing but loopback in reach."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import book_source
import papermill
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers import ROOT

pytestmark = pytest.mark.browser
expect.set_options(timeout=60_000)  # a busy machine is no fault
BOOK, HTML = ROOT / "book", ROOT / "book/_build/html"
SOURCES = sorted([*BOOK.glob("*.ipynb"), *BOOK.glob("manual/*.md")])
PHONE, LAPTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 800}
PROSE = """() => {
    const article = document.querySelector('article').cloneNode(true);
    article.querySelectorAll('code').forEach(code => code.remove());
    return [...article.querySelectorAll('p')].map(p => p.textContent).join(' ');
}"""
CUT_OFF = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText.slice(0, 80))"
BROKEN_NUMBERS = r"""() => [...document.querySelectorAll('article td')].filter(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell.firstElementChild ?? cell);
    const lines = new Set([...range.getClientRects()].map(box => Math.round(box.top)));
    return /^[-+−\d.]+ (± [\d.]+|\[[^\]]*\])$/.test(cell.innerText.trim()) && lines.size > 1;
}).map(cell => cell.innerText)"""


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=HTML)) as server, sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        assert program, "install Chromium, or name it in CHROMIUM"
        yield driver.chromium.launch(executable_path=program), f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(site):
    """A phone's screen. A script's error, a missing file or a request to another host fails the test."""
    browser, address = site
    page, faults = browser.new_page(viewport=PHONE, base_url=address), []
    page.set_default_timeout(90_000)
    page.route(lambda url: not url.startswith(address), lambda route: (faults.append(route.request.url), route.abort()))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("response", lambda response: response.status < 400 or faults.append(response.url))
    yield page
    page.close()
    assert faults == []


@cache
def anchors(file):
    return re.findall(r' id="(.*?)"', file.read_text())


def settle(page):
    expect(page.locator("article .math:not(:has(mjx-container))")).to_have_count(0)


def assert_links_work(page, folder):
    for link in page.evaluate("() => [...document.querySelectorAll('a[href]')].map(a => a.href)"):
        if (url := urlsplit(link)).hostname == "127.0.0.1" or url.scheme == "file":
            target = Path(folder, unquote(url.path)[1:])
            assert target.is_file(), link
            assert not url.fragment or anchors(target).count(unquote(url.fragment)) == 1, link


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_a_page_renders_whole(page, source):
    page.goto(str(source.relative_to(BOOK).with_suffix(".html")))
    settle(page)
    assert page.locator("mjx-merror").count() == 0
    prose = page.evaluate(PROSE)
    assert "$" not in prose and "**" not in prose and "| ---" not in prose
    assert page.evaluate("() => [...document.querySelectorAll('article img')].every(i => i.naturalWidth && i.alt)")
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
    expect(page.locator(".project-links a[href*='2211.08393']")).to_be_in_viewport()
    expect(page.locator(".project-links a[href$='.zip']")).to_be_in_viewport()

    assert_links_work(page, HTML)

    page.set_viewport_size(LAPTOP)
    assert page.locator("article :is(.pst-scrollable-table-container, div.math)").evaluate_all(CUT_OFF) == []
    assert page.evaluate(BROKEN_NUMBERS) == []


@pytest.mark.parametrize("name", ["scoreboard.html", "manual/paper_index.html"])
def test_every_claim_is_linked(page, name):
    page.goto(name)
    links = " ".join(page.locator("article a").evaluate_all("all => all.map(link => link.hash)"))
    assert set(map(int, re.findall(r"#claim-(\d+)", links))) == set(range(1, 27))


def test_the_index_links_every_figure_and_equation_of_the_paper(page):
    page.goto("manual/paper_index.html")
    links = " ".join(page.locator("article a").evaluate_all("all => all.map(link => link.hash)"))
    assert set(re.findall(r"#fig-(c?\d)", links)) == {"1", "2", "3", "4", "c1", "c2", "c3", "c4", "c5"}
    assert set(map(int, re.findall(r"#eq-(\d+)", links))) == set(range(1, 13))


@pytest.mark.parametrize(
    ("start", "mention", "end", "thing"),
    [
        ("scoreboard", "Claim 9", "obs4", ".claim:has-text('Claim 9:')"),
        ("obs2", "claim 4", "obs2", ".claim:has-text('Claim 4:'):has-text('small scale')"),
        ("obs2", "Figure 3(a)", "obs4", "img[alt^='Figure 3']"),
        ("manual/paper_index", "Figure 2(b, c)", "obs2", "img[alt^='Figure 2(b, c)']"),
        ("manual/paper_index", "eq. (5)", "objectives", "div.math:has(mjx-labels):has-text('(5)')"),
    ],
)
def test_a_mention_lands_on_its_thing_just_below_the_header(page, start, mention, end, thing):
    page.goto(f"{start}.html")
    page.locator("article").get_by_role("link", name=mention, exact=True).first.click()
    page.wait_for_url(f"**/{end}.html#*")
    settle(page)
    page.wait_for_function(
        """thing => {
            const header = document.querySelector('.bd-header-article').getBoundingClientRect();
            const gap = thing.getBoundingClientRect().top - header.bottom;
            return 0 <= gap && gap < 60;
        }""",
        arg=page.locator(thing).first.element_handle(),
    )


def test_a_figure_can_be_enlarged_on_a_phone(page):
    page.goto("obs2.html")
    page.locator("article img").first.click()
    enlarged = page.locator("dialog[open] img")
    assert enlarged.bounding_box()["width"] > 2 * PHONE["width"]
    page.locator("dialog[open] button").click()
    expect(enlarged).to_have_count(0)


def test_the_menu_opens_on_a_phone(page):
    page.goto("index.html")
    page.locator("button.primary-toggle:visible").click()
    page.locator(".bd-docs-nav a:visible", has_text="2. DLM").click()
    expect(page.locator("article h1")).to_contain_text("Observation 2")


def test_the_contents_open_with_at_most_25_entries(page):
    page.set_viewport_size(LAPTOP)
    page.goto("index.html")
    assert 10 < page.locator(".bd-docs-nav li.toctree-l1").count() <= 25


def test_search_finds_a_chapter_and_quotes_its_prose(page):
    page.set_viewport_size(LAPTOP)
    page.goto("index.html")
    page.locator(".search-button-field:visible").click()
    page.keyboard.type("smoothing\n")
    found = page.locator("#search-results li:has(a[href='c2_smoothing.html']) .context")
    expect(found).to_contain_text(re.compile("smooth", re.IGNORECASE))
    assert not re.search(r"\.ipynb|\.pdf|Contents|Show the code", found.inner_text())


@pytest.mark.parametrize(
    ("query", "place"),
    [
        ("Figure 3", "obs4.html#fig-3"),
        ("Fig. 3", "obs4.html#fig-3"),
        ("Figure 2(b)", "obs2.html#fig-2b"),
        ("Observation 3", "obs3.html"),
        ("claim 4", "obs2.html#claim-4"),
        ("own objective", "own_objective.html"),
        ("custom loss", "own_objective.html"),
    ],
)
def test_search_puts_the_thing_itself_first(page, query, place):
    page.goto(f"search.html?q={query}")
    first = page.locator("#search-results li").first
    expect(first.locator("a")).to_have_attribute("href", re.compile(place))


def test_the_api_leads_to_the_source(page):
    page.goto("manual/api.html")
    page.locator("[id='dlm.objectives.dlm_loss'] a:has(.viewcode-link)").click()
    expect(page.locator(":target")).to_contain_text("def dlm_loss(")


def test_the_source_leads_back_to_the_api(page):
    for path in (HTML / "_modules/dlm").rglob("*.html"):
        page.goto(str(path.relative_to(HTML)))
        assert_links_work(page, HTML)


def test_on_a_phone_each_scale_keeps_its_column(page):
    page.goto("scoreboard.html")
    cells = page.locator(".scoreboard tr > :last-child")
    assert len(set(cells.evaluate_all("all => all.map(cell => Math.round(cell.getBoundingClientRect().left))"))) == 1
    assert not page.locator(".scoreboard td").evaluate_all(CUT_OFF)


def test_a_rerun_becomes_a_page_with_working_links(site, dlm_command):
    papermill.execute_notebook(BOOK / "obs2.ipynb", "mine.ipynb", {"dataset": "svhn"}, progress_bar=False)
    status, out, _ = dlm_command("page mine.ipynb")
    page = site[0].new_page()
    page.goto(Path(out.strip()).as_uri())
    text = page.locator("article").inner_text()
    assert status == 0 and "SVHN" in page.locator(".answer").inner_text()
    assert "(mine)" in page.locator("article h1").inner_text()
    assert "not run" not in text and "%%" not in text and page.locator("article img[alt^='Figure 2']").count() == 1
    assert_links_work(page, "/")
    page.close()


def test_the_repository_and_colab_are_offered_only_where_the_address_is_known(page):
    page.goto("obs2.html")
    links = page.locator(".bd-header-article a[href^='https:']").evaluate_all("all => all.map(link => link.href)")
    expected = ["https://arxiv.org/abs/2211.08393"]
    if repository := book_source.repository():
        expected.append(repository)
    if repository.startswith("https://github.com/"):
        colab = repository.replace("github.com", "colab.research.google.com/github")
        expected.append(f"{colab}/blob/gh-pages/_sources/obs2.ipynb")
    assert links == expected


def test_a_downloaded_chapter_says_how_to_install(page):
    page.goto("obs2.html")
    address = page.locator(".btn-download-source-button").get_attribute("href")
    title, note, *rest = page.request.get(address).json()["cells"]
    assert "pip install" in "".join(note["source"])
    assert [title, *rest] == json.loads((BOOK / "obs2.ipynb").read_text())["cells"]


def test_the_code_on_a_page_runs_in_the_download_and_gives_the_pages_number(page):
    page.goto("obs2.html")
    with page.expect_download() as download:
        page.get_by_role("link", name="Code", exact=True).click()
    shutil.unpack_archive(download.value.path(), "unpacked", "zip")
    (project,) = Path("unpacked").absolute().iterdir()

    code = page.locator(".cell_input pre:visible").all_inner_texts()
    script = "\n".join([*code, "import dlm", "print(dlm.__file__)", "print(repr(own_objective))"])
    alone = os.environ | {"PYTHONPATH": str(project), "DLM_TRAIN": "0"}
    done = subprocess.run([sys.executable, "-c", script], cwd=project, env=alone, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *_, package, number = done.stdout.splitlines()
    assert Path(package).is_relative_to(project)
    assert "95% interval" in number and number in page.locator("article").inner_text()
