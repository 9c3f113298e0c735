import subprocess
import sys
from pathlib import Path

RUN = Path(__file__).parents[2] / "examples" / "shop" / "run.py"


def test_the_shop_ends_the_same_in_all_four_ways():
    result = subprocess.run([sys.executable, RUN], capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stdout + result.stderr
    assert (result.stdout.count(" complete\n"), result.stdout.count(" cancelled\n")) == (8, 12)
