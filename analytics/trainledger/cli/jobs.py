"""From the flags of `plan` to a job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainledger import config
from trainledger.errors import InputError
from trainledger.whatif.layout import catalogues, runs, shapes
from trainledger.whatif.layout import job as jobs
from trainledger.whatif.layout.hardware import TRAFFIC
from trainledger.whatif.layout.hugging_face import from_hugging_face
from trainledger.whatif.layout.job import Fixed, Job

Flags = Mapping[str, Any]
_SHAPE = ("layers", "hidden", "heads", "vocab", "ffn", "kv_heads", "gated", "experts", "top_k")
_NEEDED = ("model", "accelerator", "count", "seq", "batch")
_EXAMPLE = "--model llama3-70b --accelerator h100 --count 1024 --seq 8192 --batch 1024"


def _given(flags: Flags, *names: str) -> dict[str, Any]:
    return {name: flags[name] for name in names if flags.get(name) is not None}


def _model(flags: Flags, base: Job | None) -> shapes.Model | None:
    model, name = base.model if base else None, flags["model"]
    if name and ("/" in name or name.endswith(".json")):
        path = Path(name, "config.json") if Path(name).is_dir() else Path(name)
        model = from_hugging_face(config.read(path), str(path))
    elif name:
        model = catalogues.named(shapes.models(), name, "--model")
    if not (typed := _given(flags, *_SHAPE)):
        return model
    if model is None and (absent := [f"--{name}" for name in _SHAPE[:4] if name not in typed]):
        raise InputError(f"A typed model also needs {', '.join(absent)}.")
    return config.build(shapes.Model, typed | {"name": "your model"}, model)


def from_flags(flags: Flags, logged: runs.Logged | None) -> Job:
    base = None
    if flags["preset"]:
        base = catalogues.named(jobs.presets(), flags["preset"], "--preset").job
    if flags["file"]:
        base = jobs.loads(config.read(flags["file"]), str(flags["file"]), base)
    table: dict[str, Any] = dict(logged.values) if logged else {}
    table |= _given(flags, "accelerator", "count", "seq", "batch", "attention", "recovery")
    table["fixed"] = _given(flags, *vars(Fixed()))
    if model := _model(flags, base):
        table["model"] = model
    if flags["tokens"]:
        table["tokens"] = jobs.parse_tokens(flags["tokens"])
    if flags["overlap"]:
        listed = flags["overlap"].replace(",", " ").split()
        table["overlap"] = {"all": TRAFFIC, "none": ()}.get(flags["overlap"], listed)
    if base is None and (absent := [f"--{name}" for name in _NEEDED if name not in table]):
        raise InputError(f"Give {', '.join(absent)}, as in {_EXAMPLE}; or --preset llama-3.")
    job = jobs.build(table, base)
    return jobs.build({"accelerator": _given(flags, "price")}, job)
