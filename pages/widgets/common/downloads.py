"""The button that saves a file."""

from collections.abc import Callable
from typing import Any

import streamlit as st


def download(
    label: str,
    content: str | bytes | Callable[[], str | bytes],
    name: str,
    media_type: str | None = None,
    icon: str = ":material/download:",
    **options: Any,
) -> None:
    """Draws the button, which does not run the page again. `options` go to Streamlit's."""
    st.download_button(label, content, name, media_type, icon=icon, on_click="ignore", **options)
