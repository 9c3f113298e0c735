import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/refunds/refunds.py"


def test_both_ways_pay_each_committed_refund_once():
    ended = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=300)
    assert (ended.returncode, ended.stderr) == (0, "")
    paid = "{'card-blocked': 40, 'dies-after-commit': 30, 'smooth': 10}"
    assert ended.stdout.count(paid) == 2
