import pytest


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_stands_alone_and_names_stay_text(browser, map_page, tmp_path, width):
    alone = tmp_path / "sent.html"
    alone.write_bytes((map_page / "report.html").read_bytes())
    # The page's own policy would hide a request that it tried to make.
    page, requests = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(alone.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    sizes = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.clientWidth])")
    assert len(sizes) == len(list(map_page.glob("figures/*.png"))) > 10
    # Whole, and not shrunk so far that their words can't be read.
    assert all(0 < natural < 2.3 * shown for natural, shown in sizes), sizes
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    assert page.locator("script").count() == 0
    assert page.title() == page.inner_text("h1") == "Forecasts of <script>"
    assert '"><img src=missing.png>' in page.inner_text("main")
    assert page.locator("h2").all_inner_texts() == [
        *("Verdict", "Training", "Skill by lead", "Maps", "Spectra", "Uncertainty", "All scores", "Settings", "Data")
    ]
