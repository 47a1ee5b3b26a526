"""The web map, in headless Chromium if it is installed."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from sharpfit import geo

TITLE = "$$x$$ </script></title><img src=missing.png onerror='window.isInjected=1'>"
FIND_MODEL = "Bokeh.documents[0].get_model_by_name"
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def page():
    if (executable := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        yield browser.new_page(viewport={"width": 1000, "height": 700}, offline=True)
        browser.close()


def test_page_is_interactive_offline_and_keeps_text_as_text(page, house_model, tmp_path):
    path = tmp_path / "map.html"
    geo.write_web_map(house_model, path, title=TITLE)
    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(path.as_uri())
    page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
    assert page.title() == TITLE
    assert page.evaluate("window.isInjected") is None

    page.mouse.move(600, 350)
    page.get_by_text("standard error").wait_for()
    region = house_model.regions_.iloc[0]
    assert page.get_by_text(f"{region['value']:.5g}").is_visible()
    page.screenshot(path=tmp_path / "value.png")
    for name, index in (("Regions", 1), ("Uncertainty", 3)):
        page.get_by_role("button", name=name).click()
        page.wait_for_function(f"{FIND_MODEL}('map').renderers[{index}].visible")
        assert not page.evaluate(f"{FIND_MODEL}('map').renderers[0].visible")
        page.screenshot(path=tmp_path / f"{name}.png")

    x_range = f"{FIND_MODEL}('map').x_range"
    width = page.evaluate(f"{x_range}.end - {x_range}.start")
    page.mouse.move(500, 350)
    page.mouse.wheel(0, -300)
    page.wait_for_function(f"{x_range}.end - {x_range}.start < {0.95 * width}")
    start = page.evaluate(f"{x_range}.start")
    page.mouse.down()
    page.mouse.move(300, 350, steps=5)
    page.mouse.up()
    page.wait_for_function(f"{x_range}.start > {start + 100}")
    assert errors == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


def test_only_a_basemap_allows_a_server(house_model, tmp_path, monkeypatch):
    monkeypatch.setattr("sharpfit.geo.web_map._IMAGE_CELLS", 20)
    path = tmp_path / "map.html"
    geo.write_web_map(house_model, path, basemap="OpenStreetMap.Mapnik")
    text = path.read_text(encoding="utf-8")
    assert 'img-src data: blob: https://tile.openstreetmap.org">' in text
    assert "default-src 'none'" in text
