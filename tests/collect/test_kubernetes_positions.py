from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from tests.collect.kubelet import ContainerLog
from trainledger.workspace.collect.sources.kubernetes.positions import LogPosition, advance

WRITES = st.tuples(
    st.sampled_from([0, 0, 1, 4 * 10**8, 10**9, 7 * 10**9]),  # since the last write
    st.sampled_from([0, 0, 5, 9 * 10**8]),  # how much too early it is timestamped
    st.sampled_from([b"same\n", b"same\n", b"\n", b"a\rb\n", b"half", b"\xff\n"]),
    st.sampled_from([None, None, 10**6, 60, 200]),  # the limit of a fetch after it
)


def fetch(log, position, limit, *, is_whole=False):
    since = datetime.fromtimestamp(position.since, UTC).isoformat()
    answer = log.answer({"sinceTime": since, "limitBytes": limit})
    return advance(position, answer, is_whole=is_whole)


@given(st.lists(WRITES, max_size=60))
def test_no_line_is_lost_or_doubled_whenever_it_is_fetched(writes):
    log, position, lines, now = ContainerLog(), LogPosition(), [], 1_800_000_000 * 10**9
    for later, early, text, limit in writes:
        log.write((now := now + later) - early, text)
        if limit:
            new, position, _ = fetch(log, position, limit)
            lines += new
    last = fetch(log, position, 10**6, is_whole=True)
    assert last.continues
    assert b"\n".join([*lines, *last.lines]) == log.answer({}).removesuffix(b"\n")


def test_a_kubelet_may_give_local_times_and_fewer_digits():
    answer = b"2026-03-02T09:00:05.5+01:00 one\n"
    position = advance(LogPosition(), answer, is_whole=False).position
    assert position.last_ns == 1772438405_500_000_000
    assert advance(position, answer, is_whole=False).lines == []
