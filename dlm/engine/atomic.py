"""Writing a file so that it is never seen half written."""

import os
import shutil
import uuid
from pathlib import Path


def write_bytes(path: Path, content: bytes) -> None:
    """Replace the contents of ``path`` in one step. On any failure the old file stays whole.

    The file keeps its permissions, a symbolic link stays a link to it, and a pipe or a device is written to directly.
    """
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f"{target.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if partial.exists():
            partial.unlink()
