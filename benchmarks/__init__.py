"""Speed, memory and the soak. They start the same servers as the tests."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
