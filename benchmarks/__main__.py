"""`python -m benchmarks [NAME... [ARGUMENT...]]` runs each `bench_NAME.py`, or all of them.

Whatever follows the names is passed on: `python -m benchmarks real --repos clones`.
"""

import subprocess
import sys
from itertools import takewhile
from pathlib import Path

known = [p.stem.removeprefix("bench_") for p in sorted(Path(__file__).parent.glob("bench_*.py"))]
names = list(takewhile(known.__contains__, sys.argv[1:]))
arguments = sys.argv[1 + len(names) :]
if arguments and not names:
    print(__doc__, f"Names: {', '.join(known)}", sep="\n", file=sys.stderr)
    sys.exit(0 if arguments[0] in ("-h", "--help") else 2)
failed = []
for name in names or known:
    print(name, flush=True)
    command = [sys.executable, "-m", f"benchmarks.bench_{name}", *arguments]
    if subprocess.run(command, check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
