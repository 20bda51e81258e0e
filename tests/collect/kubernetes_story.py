"""What a real control plane answered while toy jobs failed, and what must be made of it.

The benchmark `collect_kubernetes` plays the story and records the answers. The jobs are synthetic,
and no real kubelet ran: see `benchmarks/kubernetes_lab/`.
"""

import gzip
import json
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlencode

from trainledger.pipeline import analyze_paths
from trainledger.workspace.collect.base import Batch
from trainledger.workspace.collect.sources.kubernetes.client import ApiServer, RequestError

ANSWERS = Path(__file__).with_name("kubernetes_answers.jsonl.gz")
SECRET = "correct-horse-battery"
_MEMORY = "Out of memory on the accelerator"


class Collector:
    """Appends a source's batches to plain files."""

    def __init__(self, folder, source):
        self.folder, self.source, self.cursor, self.scenes = folder, source, {}, {}

    def fetch(self, scene="", now=None):
        """Returns all of one fetch as a batch."""
        appended, warnings = {}, []
        for batch in self.source.fetch(self.cursor, now or time.time()):
            for name, content in batch.appended.items():
                appended[name] = appended.get(name, b"") + content
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (self.folder / name).open("ab") as file:
                    file.write(content)
            warnings += batch.warnings
            self.cursor = json.loads(json.dumps(batch.cursor))
        self.scenes[scene] = Batch(cursor=self.cursor, appended=appended, warnings=warnings)
        return self.scenes[scene]

    def analysis(self):
        return analyze_paths([self.folder])


def request_of(path, query):
    return f"{path}?{urlencode(sorted((key, value) for key, value in query.items() if value))}"


class Recording:
    def __init__(self, collector):
        self.collector, self.rows = collector, []

    def fetch(self, scene):
        self.rows.append({"scene": scene, "now": (now := time.time())})
        self.collector.fetch(scene, now)

    def save(self, *private_folders):
        text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in self.rows)
        for folder in private_folders:
            text = text.replace(folder, "/lab")
        ANSWERS.write_bytes(gzip.compress(text.encode(), mtime=0))


@contextmanager
def recording(collector):
    recorded, get = Recording(collector), ApiServer.get

    def noting(api, path, query, *rest):
        row = {"request": request_of(path, query), "status": 200}
        try:
            body = get(api, path, query, *rest)
        except RequestError as error:
            recorded.rows.append(row | {"status": error.status, "text": error.reason})
            raise
        if path.endswith("/log"):
            recorded.rows.append(row | {"text": body.decode()})
        else:
            documents = [json.loads(line, object_hook=_trimmed) for line in body.splitlines()]
            recorded.rows.append(row | {"documents": documents})
        return body

    with patch.object(ApiServer, "get", noting):
        yield recorded


def _trimmed(found):
    """Drops the bulkiest field."""
    return {key: value for key, value in found.items() if key != "managedFields"}


def failures(collector):
    """Returns how the collected story differs from what happened."""
    analysis, scenes = collector.analysis(), collector.scenes
    stored = b"".join(text for batch in scenes.values() for text in batch.appended.values())
    jobs = analysis.jobs.sort("name", "start")
    causes = {run.name: [found.cause for found in run.incidents] for run in analysis.runs}
    crash = next(run for run in analysis.runs if run.name == "crash")
    paths = {source.id: Path(source.path) for source in analysis.sources}
    quoted = paths[crash.incidents[0].evidence[0].source_id].name
    facts = {
        "jobs": (
            jobs.select("name", "state", "node_list", "accelerators", "exit_code").rows(),
            [
                ("crash", "FAILED", "gpu1", 16, "1:0"),
                ("flaky", "CANCELLED", "gpu1", 8, "143:0"),
                ("forgotten", "UNKNOWN", "gpu1", 8, None),
                ("llm", "FAILED", "gpu2", 16, "1:0"),
                ("llm", "CANCELLED", "gpu2", 16, "143:0"),
                ("stranded", "NODE_FAIL", "gpu3", 8, None),
            ],
        ),
        "jobs without an end": (jobs["end"].null_count(), 0),
        "accelerator types": (set(jobs["accelerator_type"]), {"nvidia-h100"}),
        "causes": (
            causes,
            {
                "crash": [_MEMORY],
                "flaky": [_MEMORY, "Cancelled"],
                "forgotten": [],
                "llm": [_MEMORY, "Cancelled"],
                "stranded": ["Server failed"],
            },
        ),
        "the evidence of a crash": (quoted, "0.log"),
        "secrets": (stored.count(SECRET.encode()), 0),
        "other pods": (stored.count(b"vllm") + stored.count(b"backup"), 0),
        "stored when idle": (dict(scenes["idle"].appended), {}),
        "warnings at first": (scenes["running"].warnings, []),
    }
    return [f"{what}: {got} != {wanted}" for what, (got, wanted) in facts.items() if got != wanted]
