"""The process that runs one user's query. A script, so that it loads nothing but DuckDB and Arrow.

It reads a JSON request from standard input and writes the rows to standard output as an Arrow
stream, or exits with `REFUSED` and DuckDB's message. DuckDB is given no path: it sees the tables
as Arrow datasets, with external access off and its configuration locked. The kernel bounds the
process's memory and time, and lets it write to no file.
"""

import json
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

REFUSED, OUT_OF_MEMORY = 3, 4
_PLAIN = {"boolean", "varchar", "float", "double", "decimal"} | {
    f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}


class _WithoutPandas:
    """Arrow loads pandas wherever it finds it, which takes longer than most queries."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def _confine(request: dict[str, Any]) -> None:
    os.nice(10)
    signal.alarm(int(request["seconds"]) + 5)  # In case the parent is no longer there to stop it.
    for limit, value in (
        (resource.RLIMIT_DATA, 2 * request["memory_bytes"]),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(limit)[1]
        lowest = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(limit, (lowest, lowest))


def _connect(request: dict[str, Any]) -> Any:
    import duckdb
    import pyarrow as pa
    import pyarrow.dataset

    pa.set_cpu_count(2)
    pa.set_io_thread_count(2)
    database = duckdb.connect(
        config={
            "threads": 2,
            "memory_limit": f"{request['memory_bytes']}B",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "allow_persistent_secrets": False,
        }
    )
    for name, path in request["tables"].items():
        database.register(name, pyarrow.dataset.dataset(path, format="parquet"))
    database.execute(
        "SET python_enable_replacements = false; SET enable_progress_bar = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return database


def _portable(relation: Any) -> Any:
    """Gives every column a distinct name, and makes it text unless its type is always safe."""
    names: dict[str, str] = {}
    for place, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        while name.lower() in names:
            name += f"_{place}"
        cast = "" if kind.id in _PLAIN else "::VARCHAR"
        names[name.lower()] = f'#{place}{cast} AS "{name.replace(chr(34), chr(34) * 2)}"'
    return relation.project(", ".join(names.values()))


def _typed(column: Any, kind: str) -> Any:
    """Turns sums and times back into their own type, unless one is beyond it, as infinity is."""
    import pyarrow as pa

    types = {"hugeint": pa.int64(), "date": pa.date32(), "timestamp": pa.timestamp("us")}
    if wanted := types.get(kind.removeprefix("u")):
        with suppress(pa.ArrowInvalid):
            return column.cast(wanted)
    return column


def _answer(request: dict[str, Any], output: Any) -> None:
    import pyarrow as pa

    relation = _connect(request).sql(request["sql"])
    if relation is None:
        raise ValueError("That statement gives no rows, and changes nothing. Write a SELECT.")
    reader = _portable(relation).limit(request["rows"] + 1).to_arrow_reader(1024)
    batches, size = [], 0
    for batch in reader:
        if (size := size + batch.nbytes) > request["result_bytes"]:
            raise ValueError(
                f"The result is larger than the limit of {request['result_bytes'] >> 20} MB. "
                "Ask for fewer rows or columns."
            )
        batches.append(batch)
    found = pa.Table.from_batches(batches, reader.schema).columns
    columns = [_typed(column, kind.id) for column, kind in zip(found, relation.types, strict=True)]
    table = pa.table(columns, names=reader.schema.names)
    with pa.ipc.new_stream(output, table.schema) as stream:
        stream.write_table(table)


def main() -> None:
    request = json.load(sys.stdin)
    _confine(request)
    sys.meta_path.insert(0, _WithoutPandas())
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Some statements print.
    status = 0
    try:
        _answer(request, output)
        output.flush()
    except Exception as error:
        said = f"{type(error).__name__} {error}"[:200].lower()
        signs = ("memoryerror", "out of memory", "bad_alloc", "allocation fail")
        status = OUT_OF_MEMORY if any(sign in said for sign in signs) else REFUSED
        print(str(error)[:2000], file=sys.stderr, flush=True)
    os._exit(status)


if __name__ == "__main__":
    main()
