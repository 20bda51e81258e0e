"""The parts of the Reviews page that share a draft: masks, preview, exports and links."""

import time
from collections.abc import Collection
from dataclasses import asdict
from functools import partial

import streamlit as st

from pages.widgets.common import context, session
from pages.widgets.common.downloads import download
from pages.widgets.common.outdated import dropped_on_change
from pages.widgets.common.text import plain
from pages.widgets.share import review_form, review_lines
from pages.widgets.share.review_editing import errors_as_toasts
from trainledger.errors import InputError
from trainledger.reviews import drafts, exports, publishing
from trainledger.reviews.document import document
from trainledger.reviews.drafts import Draft
from trainledger.reviews.masking import Masks, SensitiveNames
from trainledger.reviews.publishing import Version
from trainledger.units import DAY, counted, when
from trainledger.views.run.documents import Document

_ALSO_MASKED = {"users": "Teams and accounts too.", "servers": "Racks and the cluster too."}
_LIFETIMES = {"Never": None, "In a day": 1, "In a week": 7, "In 30 days": 30, "In a year": 365}


def choose_masks(draft: Draft) -> Masks:
    """Draws the mask toggles. An editor's are stored, and a viewer can only add a mask."""
    editing, chosen = context.can_edit(), {}
    where = (
        "Stored with the draft, for its preview, exports and every new version."
        if editing
        else "In the preview and the exports."
    )
    with st.container(horizontal=True, gap="medium"):
        for kind, stored in asdict(draft.masks).items():
            key = f"_mask-{kind}-{draft.id}"
            if editing or stored:
                st.session_state[key] = stored
            chosen[kind] = st.toggle(
                f"Mask {kind.removesuffix('s')} names",
                key=key,
                help=f"{_ALSO_MASKED[kind]} {where} Tokens and keys are always masked.",
                disabled=stored and not editing,
                on_change=partial(_mask, draft.id, kind, key) if editing else None,
            )
    return Masks(**chosen)


def _mask(review_id: str, kind: str, key: str) -> None:
    with errors_as_toasts():
        drafts.mask(
            context.workspace(), review_id, context.author(), **{kind: st.session_state[key]}
        )


@dropped_on_change
@st.cache_resource(max_entries=1, show_spinner=False)
def _names(version: str) -> SensitiveNames:
    return SensitiveNames.of(context.analysis())


@st.cache_resource(max_entries=8, show_spinner=False)
def _document(
    key: tuple[object, ...], _draft: Draft, _masks: Masks, _known: SensitiveNames
) -> Document:
    return document(_draft, _masks, _known)


def document_of(draft: Draft, masks: Masks) -> Document:
    """Returns the masked document, cached until the draft or the workspace changes."""
    version = context.version()
    known = _names(version) if masks.users or masks.servers else SensitiveNames()
    return _document((draft.id, draft.revision, repr(masks), version), draft, masks, known)


def preview(draft: Draft, review: Document) -> None:
    """Draws the download buttons, and the review as its readers will see it."""
    if context.can_edit():
        review_form.unsaved_notice("preview")
    with st.container(horizontal=True):
        for kind, name in exports.NAMES.items():
            download(
                name,
                partial(exports.render, review, kind),
                f"review-{draft.id}.{kind}",
                exports.MEDIA_TYPES[kind],
            )
    st.iframe(exports.web_page(review), height=900, alt="The draft as its readers will see it")


def publish(draft: Draft, review: Document) -> None:
    """Draws the Publish tab. Its button only asks: `publish_if_asked` does the work."""
    st.write("Publishing freezes the draft, as the first tab shows it, behind a new link.")
    review_lines.show(draft, review)
    _state_masks(draft)
    review_form.unsaved_notice("publish")
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        st.selectbox("The link expires", _LIFETIMES, key="_expires", width=160)
        st.checkbox("Team only", key="_team_only", help="Readers must sign in first.")
        # A callback keeps the draft that was on the screen, not one that was saved since.
        asked = partial(st.session_state.update, _publishing=(draft, review))
        st.button("Publish", "publish-button", type="primary", on_click=asked)
    if refusal := st.session_state.pop("_unpublished", None):
        st.error(plain(refusal))
    if session.settings().is_local:
        st.caption(
            "This server listens on this machine only, so nobody else can open its links. Send "
            "the HTML file, or serve with `--host` or `--public-url`."
        )


def _state_masks(draft: Draft) -> None:
    masks = asdict(draft.masks)
    sentences = [
        f"{kind.removesuffix('s').capitalize()} names are **{'masked' if on else 'not masked'}**."
        for kind, on in masks.items()
    ]
    versions = publishing.versions(context.workspace(), draft.id)
    dropped = [
        kind for kind, on in masks.items() if not on and versions and kind in versions[0].masked
    ]
    if dropped:
        sentences.append(
            f"Version {versions[0].number} masked the names of {' and '.join(dropped)}."
        )
    if any(masks.values()):
        sentences.append("Your own sentences are not reworded, so check them for names.")
    sentences.append("Tokens and keys that are recognised are always masked.")
    box = st.warning if dropped else st.info
    box(" ".join(sentences), icon=f":material/visibility{'_off' * all(masks.values())}:")


def publish_if_asked() -> None:
    """Publishes after all callbacks have run, so a mask or edit sent with the click is kept."""
    if "_publishing" not in st.session_state:
        return
    draft, review = st.session_state.pop("_publishing")
    days = _LIFETIMES[st.session_state["_expires"]]
    try:
        publishing.publish(
            context.workspace(),
            draft,
            review,
            context.author(),
            expires=days and time.time() + days * DAY,
            team_only=st.session_state["_team_only"],
        )
    except InputError as error:
        st.session_state["_unpublished"] = error.for_page()
    else:
        st.toast("Published. The link is at the top of the page.", icon=":material/link:")


def links(draft: Draft) -> None:
    """Lists the published versions with their links."""
    versions = publishing.versions(context.workspace(), draft.id)
    with st.container():
        if not versions:
            return
        with st.container(border=True):
            _version(versions[0])
            st.caption(
                "The draft has not changed since."
                if versions[0].revision == draft.revision
                else "The draft has changed since. Publishing it makes a new version."
            )
        if older := versions[1:]:
            live = counted(sum(version.live for version in older), "live link")
            with st.expander(f"{counted(len(older), 'earlier version')}, {live}"):
                for version in older:
                    _version(version)


def _version(version: Version) -> None:
    if version.revoked:
        state = f"Revoked by {version.revoked_by}, {when(version.revoked)}."
    elif not version.live:
        state = f"Expired {when(version.expires)}."
    else:
        state = "For the team only" if version.team_only else "For anyone with the link"
        state += f", until {when(version.expires)}." if version.expires else "."
    state += (
        f" Names of {version.masked} are masked." if version.masked else " No names are masked."
    )
    made = f"published by {version.author}, {when(version.published)}. {state}"
    st.markdown(f"**Version {version.number}**, {plain(made)}")
    if not version.live:
        saved = publishing.read_version(context.workspace(), version.link, "html", ended_too=True)
        name = f"review-version-{version.number}.html"
        if saved:
            download("Download it", saved.content, name, key=f"_get-{version.link}")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.code(url := session.link_url(version.link), language=None, width="stretch")
        st.link_button("Open", url)
        if context.can_edit():
            with st.popover("Revoke", key=f"_revoking-{version.link}"):
                st.write("This link will never work again.")
                if st.button("Revoke the link", key=f"_revoke-{version.link}", type="primary"):
                    publishing.revoke(context.workspace(), version.link, context.author())
                    st.rerun()


def offer_purge(source_ids: Collection[str]) -> list[str]:
    """Lists the reviews that rest on these files, and returns the ids of those to erase."""
    quoting = drafts.listing(context.workspace(), quoting=source_ids)
    if not quoting:
        return []
    st.write("These reviews keep their own copy of its lines and figures. Tick any to purge.")
    ticked = []
    for draft in quoting:
        live = sum(version.live for version in publishing.versions(context.workspace(), draft.id))
        label = plain(f"Purge “{draft.title}” ({counted(live, 'live link')})")
        if st.checkbox(label, key=f"_purge-{draft.id}"):
            ticked.append(draft.id)
    return ticked
