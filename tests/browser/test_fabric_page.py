from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

from tests.driving import click_mark, visit


def test_clicks_fail_parts_and_the_link_keeps_them(page, url, opened):
    visit(page, f"{url}/fabric?from=Meta%27s+example")
    expect(page.get_by_text("100% longer on RoCE with pinned paths and 33%")).to_be_visible()

    traces = page.locator(".js-plotly-plot").first.locator(".scatterlayer .trace")
    click_mark(page, traces.last.locator(".point").nth(3))
    expect(page.get_by_role("button", name="spine 1 dead")).to_be_visible()
    expect(page.get_by_text("With 2 faults")).to_contain_text("100% longer, both on RoCE")
    said = opened("fabric", **dict(parse_qsl(urlsplit(page.url).query))).get("html")
    assert any("With 2 faults" in one.proto.body for one in said)

    click_mark(page, traces.last.locator(".point").first)
    expect(page.get_by_text("The fabric is cut")).to_contain_text("leaf 0")
    page.get_by_role("button", name="Restore all").click()
    expect(page.get_by_text("On the healthy fabric")).to_be_visible()

    click_mark(page, traces.nth(-2).locator(".point").nth(2))
    expect(page.get_by_text("With uplink 0 of leaf 0 dead")).to_be_visible()
