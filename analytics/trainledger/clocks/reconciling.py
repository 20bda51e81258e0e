"""Moves the files and scheduler rows of one job that disagree by a whole zone offset."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainledger.clocks import zones
from trainledger.clocks.exports import ExportRow
from trainledger.clocks.file_times import FileTimes
from trainledger.clocks.jobs import JobOutput
from trainledger.clocks.zones import SKEW_S
from trainledger.notices import notice
from trainledger.records import Event
from trainledger.units import HOUR, MINUTE

_OPENINGS = [Event.WRAPPER_START, Event.LAUNCH]
_START_UP_S = 13 * MINUTE


def reconcile_files(job: JobOutput) -> None:
    """Moves a file, such as standard error, that is a whole zone off its job's fullest log."""
    for file in job.files:
        unsure = file is not job.lead and file.zoneless and not file.source.zone
        if unsure and (offset := _file_ahead_by(file, job.lead)):
            _move(file, offset, "moved_to_job")


def _move(file: FileTimes, ahead_s: float, code: str) -> None:
    file.set_clock(file.wall_clock.ahead_by(ahead_s))
    file.note(code, offset=zones.offset_name(-ahead_s))


def _file_ahead_by(file: FileTimes, lead: FileTimes) -> float | None:
    """Returns the zone offset by which `file` is ahead of its job's fullest log, if any.

    A late ending alone proves nothing: hangs and time limits last whole hours too.
    """
    own, other = file.extent(), lead.extent()
    if not (own and other):
        return None
    (first, last), (began, ended) = own, other
    ours, theirs = file.reading["steps"]["step"], lead.reading["steps"]["step"]
    offset = zones.whole_offset(first - began, SKEW_S, SKEW_S)
    if ours.len():
        twins = offset and (ours[0], ours[-1]) == (theirs[0], theirs[-1])
        return offset if twins and abs(last - ended - (offset or 0)) <= SKEW_S else None
    # Beside epoch times, an offset is to be expected, so a short job shows it too.
    is_telling = ended - began > 10 * MINUTE or (not lead.zoneless and first < began)
    if offset and is_telling and -SKEW_S <= last - offset - ended <= HOUR:
        return offset
    ends_early = last < ended - 10 * MINUTE and file.lines_of(Event.END).size
    if ends_early and (last < began - SKEW_S or lead.lines_of(Event.TRAIN_START).size == 1):
        return zones.whole_offset(last - ended, SKEW_S, _START_UP_S)
    return None


def read_rows_in_jobs_zone(job: JobOutput, rows: Sequence[ExportRow]) -> None:
    """Gives a row without a zone the one that its job's files state or show."""
    for row in rows:
        export = row.export
        if export.is_open(row.position):
            own = job.stated_zone or export.given.is_assumed
            export.set_clock(row.position, job.host_clock if own else export.given)
            if own and not job.host_clock.is_assumed and export.given.is_assumed:
                job.notices.append(notice("zone_from_jobs", source_id=export.file.source.id))
    job.spans = [row.span() for row in rows]


def reconcile_rows(
    series: Sequence[JobOutput], rows: Mapping[JobOutput, Sequence[ExportRow]]
) -> None:
    """Moves whichever of a job's rows and its logs is less sure of its zone."""
    moved: list[float] = []
    for job in (job for job in series if job in rows):
        ahead_s, own = _log_ahead_by(job), rows[job]
        if ahead_s and _has_surer_zone(job, own):
            for row in own:
                row.export.set_clock(row.position, row.clock.ahead_by(-ahead_s))
                listed_in, offset = row.export.file.source.id, zones.offset_name(ahead_s)
                job.notices.append(notice("moved_to_logs", source_id=listed_in, offset=offset))
            ahead_s = None
        _move_logs(job, ahead_s)
        moved.append(ahead_s or 0.0)
        job.row_clock = next((row.clock for row in own if row.is_local), None)
    if len(set(moved)) == 1:  # The jobs that the export leaves out keep the same clock.
        for job in series:
            if job not in rows and not job.stated_zone:
                _move_logs(job, moved[0])


def _move_logs(job: JobOutput, ahead_s: float | None) -> None:
    for file in job.files:
        if ahead_s and file.zoneless:
            _move(file, ahead_s, "moved_to_rows")


def _has_surer_zone(job: JobOutput, rows: Sequence[ExportRow]) -> bool:
    """Returns whether its logs know their zone better than its rows do."""
    if not all(row.is_local for row in rows):
        return False
    if job.stated_zone or not job.lead.zoneless:
        return True
    return job.log_clock.zone is not None and all(row.export.lacks_zone for row in rows)


def _log_ahead_by(job: JobOutput) -> float | None:
    """Returns the zone offset by which a job's logs are ahead of its scheduler rows, if any."""
    first, last = job.extent() or (0.0, 0.0)

    def fits(offset: float) -> bool:
        return all(
            any(
                start - SKEW_S <= time - offset <= (end or np.inf) + 5 * MINUTE
                for start, end in job.spans
            )
            for time in (first, last)
        )

    starts, ends = zip(*job.spans, strict=True)
    if not fits(0.0):
        offsets = [zones.whole_offset(first - start, SKEW_S, _START_UP_S) for start in starts]
        offsets += [zones.whole_offset(last - end, 5 * MINUTE, SKEW_S) for end in ends if end]
    elif any(abs(first - start) < 30 * MINUTE for start in starts):
        return None
    elif any(file.reading["events"]["kind"].is_in(_OPENINGS).any() for file in job.files):
        # A long or unfinished job spans its log in either zone, so only the launch can tell.
        offsets = [zones.whole_offset(first - start, 5, SKEW_S) for start in starts]
    else:
        return None
    return next((offset for offset in offsets if offset and fits(offset)), None)
