"""The trainers whose console output is known, each described as a `Grammar`."""

from trainledger.readers.text.trainers.huggingface import HUGGING_FACE
from trainledger.readers.text.trainers.maxtext import MAXTEXT
from trainledger.readers.text.trainers.megatron import MEGATRON, NEOX
from trainledger.readers.text.trainers.nemo import NEMO
from trainledger.readers.text.trainers.olmo import OLMO
from trainledger.readers.text.trainers.torchtitan import TORCHTITAN

KNOWN = (NEOX, MEGATRON, TORCHTITAN, NEMO, OLMO, MAXTEXT, HUGGING_FACE)
"""The first whose step lines are found is taken."""
