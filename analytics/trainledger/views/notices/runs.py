"""The wording of notices about a run's books."""

from trainledger.views.notices.wording import IN_SETTINGS, Wording

_EXPORT = "Add the scheduler's export of its jobs."
_ADD_TIMESTAMPS = "Put `date` first in the job script, and a timestamp on each step line."
_SPLIT = "If a new run began there, split it on the Incidents page."
_PATTERNS = "Check how its lines were read, under Files on the Runs page."
_ZONE = ("Give --timezone.", f"Set the time zone {IN_SETTINGS}.")


def _unknown(why: str, remedy: str, on_page: str | None = None) -> Wording:
    return Wording(
        f"{{seconds:duration}} of it is unknown, mostly because {why}. Over the whole wall time, "
        "goodput is between {low:percent} and {high:percent}.",
        remedy,
        on_page,
    )


WORDINGS: dict[str, Wording] = {
    # The reasons for a level of trust that are no warning.
    "stamped_steps": Wording(
        "its steps carry timestamps, and the accounts agree with the logs' other figures."
    ),
    "no_step": Wording("it logged no training step."),
    "jobs_alone": Wording(
        "it is made from scheduler rows alone. A job that was cut off is assumed to lose half of "
        "a {interval_s:duration} checkpoint interval, and all its other time to be productive, "
        "so goodput is an upper bound.",
        "Add the jobs' logs.",
    ),
    # Unknown time.
    "no_clock": Wording(
        "the logs have no clock, so the wall time and goodput are unknown.", _ADD_TIMESTAMPS
    ),
    "unknown_log_stops": _unknown("a log stops before its job does", "Add the rest of the log."),
    "unknown_beginning_missing": _unknown(
        "a log's beginning is missing", "Add the first part of the log."
    ),
    "unknown_lines_missing": _unknown("part of a log is missing", "Add the whole log."),
    "unknown_log_missing": _unknown(
        "training resumes from a step that no log reaches", "Add the missing log."
    ),
    "unknown_job_without_log": _unknown("a job of the run has no log", "Add that job's log."),
    "unknown_long_wait": _unknown(
        "over a day passed between attempts, which may be an outage or a break",
        "If it was a break, mark it as a planned pause on the Incidents page. If the job was "
        "queued, add the scheduler's export.",
    ),
    "unknown_undated_gap": _unknown("some attempts have a date and others none", _ADD_TIMESTAMPS),
    "unknown_untimed_steps": _unknown(
        "steps have neither timestamps nor durations", _ADD_TIMESTAMPS
    ),
    "unknown_unseen_steps": _unknown(
        "no step line was found in a job that may have trained",
        "Add the output of the rank that prints steps, with both of its streams.",
    ),
    "unknown_kill_or_zone": _unknown(
        "a kill came after a hang, or its timestamp is in another zone", _EXPORT
    ),
    "unknown_clock_change": _unknown("the clocks may have gone forward", *_ZONE),
    "unknown_long_silence": _unknown("a log shows no step for over a day", _EXPORT),
    "unknown_time_unexplained": _unknown(
        "the step times that the trainer reports add up to much less than the job's time",
        _ADD_TIMESTAMPS,
    ),
    "unknown_durations_disagree": _unknown(
        "the step times that the trainer reports add up to more than the job's time", _PATTERNS
    ),
    "unknown_total_disagrees": _unknown(
        "the trainer's own total contradicts the time of its steps", _PATTERNS
    ),
    "unknown_outside_job": _unknown(
        "steps are logged at times when the scheduler says the job was not running", *_ZONE
    ),
    "unknown_count_starts_again": _unknown(
        "all islands restarted and counted from the start, and the logs do not show whether they "
        "loaded a checkpoint",
        "Add the trainer's own log, which shows its saves and loads.",
    ),
    "unknown_clock_goes_back": _unknown("a log's clock goes back", _PATTERNS),
    # How steps were timed.
    "loop_only": Wording(
        "nothing gives a date, so only the training loop is seen, without start-up or shutdown, "
        "and goodput is an upper bound.",
        _ADD_TIMESTAMPS,
    ),
    "waits_unseen": Wording(
        "some attempts have no date, so the waits around them are not counted, and goodput "
        "is an upper bound.",
        _ADD_TIMESTAMPS,
    ),
    "steps_by_elapsed": Wording(
        "step lines have no date, so they are placed in their job by their elapsed times.",
        "Put a timestamp on each step line.",
    ),
    "steps_between_timestamps": Wording(
        "step lines have no times, so they take the pace that other lines or attempts show.",
        "Put a timestamp on each step line.",
    ),
    "steps_by_durations": Wording(
        "step lines have no timestamps, so they are placed by the durations that they report.",
        "Put a timestamp on each step line.",
    ),
    "loop_start_unseen": Wording(
        "no line says when steps began, so how the time outside them divides between start-up "
        "and detect is a guess. Goodput does not depend on it; ETT does."
    ),
    "pauses_hidden": Wording(
        "saves or evaluations without timestamps fall in every logging interval, so their time "
        "cannot be separated from the steps' and counts as training.",
        "Log steps more often than you save or evaluate.",
    ),
    "last_steps_overran": Wording(
        "the last steps before {place} ends took {seconds:duration} longer than those before them. "
        "That counts as slow training, but may have been a hang: no later step shows which.",
        "Quote paced goodput, which leaves that time out.",
    ),
    "lines_guessed": Wording(
        "no reader knows this trainer, so its step, save and resume lines were guessed.", _PATTERNS
    ),
    "clock_goes_back_at_step": Wording(
        "in {place}, the clock goes back at step {step:,}, so some time is not counted.",
        "If summer time ended there, give --timezone.",
        f"If summer time ended there, set the time zone {IN_SETTINGS}.",
    ),
    "ending_on_other_clock": Wording(
        "the ending in {place} is timed by another clock than its steps, so any hang before it "
        "is not seen.",
        _EXPORT,
    ),
    "ending_hours_later": Wording(
        "{place} ends {seconds:duration} after its last work, which counts as lost, but could also "
        "be a time zone offset.",
        "If its last lines are in another zone than its steps, add the scheduler's export.",
    ),
    # Which steps count.
    "joined_by_circumstance": Wording(
        "{place} starts afresh, and is taken as a restart only because it shares a file or a job "
        "name with the attempt before, whose steps therefore count as lost.",
        _SPLIT,
    ),
    "steps_renumbered": Wording(
        "{place} numbers each step one {way} than the trainer's log does. Steps are given as the "
        "trainer numbers them."
    ),
    "counter_reset": Wording(
        "{place} loads the run's own checkpoint of step {step:,}, yet its step counter starts "
        "again. The earlier work is kept.",
        _SPLIT,
    ),
    "resume_unreached": Wording(
        "{place} resumes from step {step:,}, which no log reaches, so the time before it is "
        "unknown.",
        "Import the missing log.",
    ),
    "false_start": Wording(
        "{place} starts afresh and has saved nothing, so it does not replace the earlier "
        "checkpoint and its steps count as lost.",
        _SPLIT,
    ),
    "sparse_logging": Wording(
        "one step in {interval:,} is logged, and those after an attempt's last line are not seen. "
        "Lost steps are a lower bound; their time is in the detect phase."
    ),
    "start_up_unseen": Wording(
        "{place} shows no start-up, and no save holds the step before its first. If its beginning "
        "was cut off, some training is booked as a restart."
    ),
    "earlier_work_missing": Wording(
        "the logs begin at step {step:,}; earlier work is not in these figures.",
        "Add the run's earlier logs.",
    ),
    "no_save_logged": Wording(
        "no save is logged, so any time spent saving is counted as training or as idle."
    ),
    "islands_unsynced": Wording(
        "the logs do not show when islands sync, so an island's steps between its last sync and "
        "a restart count as productive, unless it went back over them.",
        "Add torchft's logs, or call the Recorder's `synced`.",
    ),
    "islands_missing": Wording(
        "it has at least {islands} islands, and the figures are those of the {logged} with a log.",
        "Add the other islands' logs, or the lighthouse's.",
    ),
    "syncs_for_steps": Wording(
        "no step has a timestamp, so each commit counts as one step. Saves and evaluations "
        "between commits count as productive, and the work that an island dies with as a wait.",
        "Add the trainer's own log, with a date and time on each step.",
    ),
    "syncs_second_hand": Wording(
        "an island is seen only at its syncs, each of which counts as one step. Its start-up, "
        "saves, evaluations and death are not seen.",
        "Add each island's output and error files.",
    ),
    "smaller_after_failure": Wording(
        "it went on with fewer accelerators after a failure, and the missing share is booked as "
        "a wait.",
        "If the smaller size was planned, mark the incident before it as planned.",
    ),
    # Jobs without logs.
    "jobs_before_logs": Wording(
        "no log was given for {jobs:#job} of its name ({ids}) before its first log. That time is "
        "not in these figures."
    ),
    "jobs_between_logs": Wording("no log was given for {jobs:#job} of its name ({ids})."),
    "jobs_after_logs": Wording(
        "no log was given for {jobs:#job} of its name ({ids}) after its last log. That time is "
        "not in these figures."
    ),
    "requeue_overwrote_log": Wording(
        "job {job} was requeued, and its log shows only the last launch: Slurm overwrites a "
        "requeued job's output.",
        "Submit with `sbatch --open-mode=append` to keep every launch.",
    ),
    # Launches that are in no run, and merges that cannot be.
    "only_loads_weights": Wording(
        "this job only loads weights, as inference, evaluation and conversion do, so it is no "
        "training run."
    ),
    "merge_lacks_run": Wording("the other run is no longer in the logs."),
    "merge_overlaps": Wording("the two runs trained at the same time."),
    "merge_mixes_islands": Wording("only one of the two runs trains as islands."),
}
