"""`trainledger preflight`."""

import shlex
from dataclasses import asdict
from typing import Annotated

from typer import Exit, Option

from trainledger.cli import options
from trainledger.cli.output import print_json, print_table, say, warn


def command(
    paths: options.Paths,
    devices: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Devices per server; else as many as its peers have."),
    ] = None,
    servers: Annotated[
        str | None,
        Option(metavar="LIST", help="Servers that must have a result, such as gpu[001-064]."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Give go or no-go per server, before a launch.

    Reads DCGM, nccl-tests, nvidia-smi and training results. Exits 1 on a no-go, so that a launch
    script can stop.
    """
    from trainledger import hosts
    from trainledger.diagnosis.preflight import judge, read_results

    expected = hosts.expand(servers or "")
    results, unread = read_results(paths)
    report = judge(results, devices, expected)
    warnings = [*unread, *report.warnings]
    if as_json:
        print_json(
            {
                "go": not report.excluded,
                "exclude": report.exclude_list,
                "nodes": [{"node": v.node, "go": v.go} | asdict(v) for v in report.verdicts],
                "warnings": warnings,
            }
        )
    else:
        say(report.sentence)
        print_table(
            ["Server", "Verdict", "Tests", "Why"],
            (
                [
                    verdict.node,
                    "go" if verdict.go else "NO-GO",
                    ", ".join(verdict.tests),
                    "\n".join(
                        reason.text + f" ({reason.path}:{reason.line})" * bool(reason.path)
                        for reason in (*verdict.reasons, *verdict.notes)
                    ),
                ]
                for verdict in report.verdicts
            ),
        )
        if report.excluded:
            say(f"--exclude={shlex.quote(report.exclude_list)}")
        warn(warnings)
    if report.excluded:
        raise Exit(1)
