"""Follows Overview's links without loading the page again, and shows the figure that is open."""

from functools import partial
from urllib.parse import parse_qsl, urlsplit

import streamlit as st

from pages.widgets.cluster.overview_filters import go_to
from pages.widgets.common.downloads import download
from pages.widgets.common.text import plain
from trainledger.errors import InputError
from trainledger.models.cluster import Overview
from trainledger.models.cluster.behind import Figure, rows_behind
from trainledger.views.cluster import overview_links, overview_lists

_PAGES = ("run", "incidents", "servers", "problems")
_FOLLOW = """
export default function ({setTriggerValue}) {
  const follow = event => {
    const link = event.target.closest?.("a.tl-go");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    setTriggerValue("address", link.getAttribute("href"));
  };
  document.addEventListener("click", follow);
  return () => document.removeEventListener("click", follow);
}
"""


def follow_links() -> None:
    """Goes where the link that was just clicked leads."""
    with st.container(key="overview_links"):
        clicked = st.components.v2.component("overview_links", js=_FOLLOW)(
            key="_overview_links", on_address_change=lambda: None
        )
    if address := clicked.get("address"):
        parts = urlsplit(address)
        if parts.path in _PAGES:
            st.switch_page(f"pages/{parts.path}.py", query_params=dict(parse_qsl(parts.query)))
        st.query_params.from_dict(dict(parse_qsl(parts.query)))


def _close() -> None:
    go_to(**dict.fromkeys(overview_links.PARAMETERS))


def show(whole: Overview) -> None:
    """Shows what is behind the figure in the address, if there is one."""
    try:
        if figure := overview_links.figure_in(st.query_params.to_dict(), whole.facts):
            overview = figure.narrowed(whole)
            title = plain(overview_lists.title(overview, figure))
            st.dialog(title, width="large", on_dismiss=_close)(_list)(overview, figure)
    except InputError as error:
        st.toast(plain(error), icon=":material/link_off:")
        _close()


def _list(overview: Overview, figure: Figure) -> None:
    rows = rows_behind(overview, figure)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.text(overview_lists.summary(overview, figure, rows), width="stretch")
        if figure.group and figure.group[0] in overview_links.FILTERS:
            kept = {k: v for k, v in st.query_params.items() if k not in overview_links.PARAMETERS}
            label = f"Show only this {figure.group[0]}"
            query = kept | dict([figure.group])
            st.html(overview_links.link("", query, label, "tl-underlined"), width="content")
        download(
            "CSV",
            partial(overview_lists.csv, overview, figure, rows),
            f"{figure.name}.csv",
            "text/csv",
            disabled=rows.is_empty(),
        )
    if rows.height:
        st.html(overview_lists.table(overview, figure, rows))
