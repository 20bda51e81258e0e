import polars as pl
import pytest

from tests.reviews.planted import SECRET_FORMS, plant
from trainledger import signatures
from trainledger.reviews.excerpts import excerpt, row_excerpt, without_payloads

KEY = "Ab3" * 8
BAR = "{0}%|  | {0}/100 [00:17<24:45, 17.41s/it]"


@pytest.mark.parametrize("form", SECRET_FORMS)
def test_no_planted_secret_is_quoted_even_from_a_line_that_was_cut_short(form):
    for seed in range(25):
        values = plant(seed)
        line = form.format(**values)
        for quoted in (excerpt(line), without_payloads(line), excerpt(line[:-1])):
            assert not any(values[field][:7] in quoted for field in ("secret", "other", "key"))
            assert quoted.split()[0] == line.split()[0]
            assert without_payloads(quoted) == quoted


@pytest.mark.parametrize(
    "line",
    [
        f"export WANDB_API_KEY={KEY}",
        f"AWS_SECRET_ACCESS_KEY: {KEY}",
        f'password: "two {KEY}"',
        f"Authorization: Bearer {KEY}",
        f"401 for ghp_{KEY}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{KEY}",
    ],
)
def test_a_secret_is_marked_as_one(line):
    assert KEY not in (quoted := excerpt(line)) and "[secret]" in quoted


@pytest.mark.parametrize(
    "line",
    [
        "consumed tokens: 1048576 | tokens per second: 9000.5 | time per token: 0.35ms",
        "tokenizer=GPT2BPETokenizer eos_token: </s> hf_token=None",
        "KeyError: 'loss' in task-scheduler-for-long-running-jobs",
        "AssertionError: --micro-batch-size must divide batch['size'], not -1",
        "TypeError: Qwen2VLForConditionalGeneration has no hf_quantizer_for_this_model",
        "{'loss': nan, 'learning_rate': 1e-05, 'epoch': 0.3}",
    ],
)
def test_ordinary_lines_are_quoted_whole(line):
    assert excerpt(line) == line


@pytest.mark.parametrize(
    ("line", "quoted"),
    [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. See a/b.",
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. …",
        ),
        (
            "Loaded 'x'. OSError: [Errno 28] No space left on device",
            "… OSError: [Errno 28] No space left on device",
        ),
        (
            "OSError: " + "and so on " * 90 + "No space left on device",
            "… No space left on device",
        ),
        (
            "[launch.py:321:sigkill_handler] ['python', '-u', 'a.py'] exits with return code = -9",
            "[launch.py:321:sigkill_handler] […] exits with return code = -9",
        ),
        ("\r".join(map(BAR.format, range(99))), BAR.format(98)),
        ("{'loss': 2.5, 'sample': 'my text'}", "{'loss': 2.5, …}"),
    ],
)
def test_only_the_evidence_is_quoted(line, quoted):
    assert excerpt(line) == quoted


@pytest.mark.parametrize("between", ["|", ",", "\t", "  "])
def test_of_a_row_only_the_job_and_how_it_ended_are_quoted(between):
    cells = ["41", "ana", "1004", "NODE_FAIL", "2026-03-02T09:09:03", "gpu[01-04,07]", "sbatch go"]
    quoted = row_excerpt(between.join(cells)).split(between[0])
    assert between[0].join(quoted) == between[0].join(["41", "…", *cells[3:6], "…"])


@pytest.mark.parametrize("general", [False, True])
def test_an_excerpt_still_shows_its_signature(general):
    # A launcher's exit line is told by the arguments, and names no cause.
    known = [s for s in signatures.catalogue().values() if "Command '" not in s.test]
    known = [s for s in known if (s.role == "general") == general]
    found = signatures.classify(pl.Series([excerpt(s.test) for s in known]), general)
    assert found["signature"].to_list() == [s.id for s in known]
