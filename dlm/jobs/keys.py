"""The name under which a job's files are stored."""

import hashlib
import json
import re
from typing import Any

PROTOCOL = 1


def make_key(run: Any, label: str, content: dict[str, Any]) -> str:
    """The group, network and seed of ``run``, which are readable, and a hash of ``content``."""
    text = json.dumps({"protocol": PROTOCOL, "group": run.group, **content}, sort_keys=True)
    network = re.sub(r"\W", "_", run.network.rpartition(":")[2], flags=re.ASCII)
    return f"{run.group}-{network}-{label}-s{run.seed}-{hashlib.sha256(text.encode()).hexdigest()[:10]}"
