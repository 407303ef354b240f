"""`init`: a first job, with the files that it needs."""

import os
from importlib.resources import files
from pathlib import Path

from hpcal.errors import BadInput, suggestion

TEMPLATES = "command", "python", "cz"


def init(template: str = TEMPLATES[0], out: str | os.PathLike[str] = ".") -> list[Path]:
    """Write `hpcal.toml` and its files into the folder `out`. Nothing is ever overwritten."""
    if template.lower() not in TEMPLATES:
        raise BadInput(f"there is no template {template!r}; {suggestion(template, TEMPLATES)}")
    sources = files("hpcal").joinpath("templates", template.lower()).iterdir()
    contents = {Path(out, each.name): each.read_bytes() for each in sources if each.is_file()}
    if taken := sorted(str(path) for path in contents if os.path.lexists(path)):
        raise BadInput(f"{', '.join(taken)} would be overwritten; choose another folder with --out")
    Path(out).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.touch(0o777 if content.startswith(b"#!") else 0o666, exist_ok=False)
        path.write_bytes(content)
    return sorted(contents)
