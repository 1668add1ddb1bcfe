import re

import pytest

END = ("All scores", "Settings", "Data")
SECTIONS = {
    "map_page": ("Training", "Skill by lead", "Maps", "Spectra", "Drift", "Uncertainty"),
    "event_page": ("Training", "Events", "Maps", "Spectra", "Drift"),
    "quantile_page": (
        *("Across sites", "Training", "Skill by lead", "High and low flows", "Observed and predicted"),
        *("Time series", "Scores by site", "Uncertainty"),
    ),
}
# For each table that is wider than the screen, once it is scrolled to its end: whether its last row's name is what
# shows at the left edge, and leaves room for the numbers.
SCROLLED = """[...document.querySelectorAll(".scroll")].filter(box => box.scrollWidth > box.clientWidth).map(box => {
    const name = box.querySelector("tbody tr:last-child > :first-child");
    name.scrollIntoView({block: "center"});
    box.scrollLeft = box.scrollWidth;
    const {top, width} = name.getBoundingClientRect();
    const shown = document.elementFromPoint(box.getBoundingClientRect().left + 10, top + 8);
    return name.contains(shown) && name.innerText.trim() !== "" && width < 0.5 * box.clientWidth;
})"""


@pytest.fixture
def opened(browser, tmp_path):
    """Open a copy of a folder's page with all its folds, and return it with a list of what it requests."""

    def open_page(folder, width=1200):
        alone = tmp_path / "sent.html"
        alone.write_bytes((folder / "report.html").read_bytes())
        # The page's own policy would hide a request that it tried to make.
        page, requests = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(alone.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return page, [url for url in requests if not url.startswith("data:") and url != alone.as_uri()]

    return open_page


@pytest.mark.parametrize("width", [1200, 360])
@pytest.mark.parametrize("kind", SECTIONS)
def test_a_page_stands_alone_and_fits_the_screen(opened, request, kind, width):
    folder = request.getfixturevalue(kind)
    page, requests = opened(folder, width)
    assert requests == []
    assert page.locator("h2").all_inner_texts() == ["Verdict", *SECTIONS[kind], *END]
    assert "could not be made" not in page.inner_text("main")
    sizes = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.clientWidth])")
    assert len(sizes) == len(list(folder.glob("figures/*.png"))) > 3
    # Whole, and not shrunk so far that their words can't be read.
    assert all(0 < natural < 2.3 * shown for natural, shown in sizes), sizes
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    if width < 640:
        assert set(page.evaluate(SCROLLED)) == {True}


def test_names_stay_text(opened, map_page, quantile_page):
    page, _ = opened(map_page)
    assert page.locator("script").count() == 0
    assert page.title() == page.inner_text("h1") == "Forecasts of <script>"
    assert '"><img src=missing.png>' in page.inner_text("main")
    page, _ = opened(quantile_page)
    assert "<b>Bond</b> River" in page.inner_text("main")


def test_a_click_selects_the_whole_command_of_evaluate(opened, quantile_page):
    page, _ = opened(quantile_page, 360)
    page.locator("pre").first.click()
    selected = page.evaluate("getSelection().toString()").strip()
    assert selected.startswith("hybridcast evaluate ")
    assert selected.endswith(f"checkpoint={quantile_page.parent / 'run'} output={quantile_page}")


def test_a_projected_grid_has_its_events_and_its_worst_place_in_degrees(opened, event_page):
    page, _ = opened(event_page)
    assert "FSS of tp ≥ 0.002 m, 3 × 3 cells" in page.inner_text("main")
    assert page.get_by_text(re.compile(r"It is largest at 5\d[.\d]*°N [.\d]+°[EW], 6 h ahead")).count() == 1
