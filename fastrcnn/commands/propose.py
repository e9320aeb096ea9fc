from pathlib import Path
from typing import Annotated

import typer

from fastrcnn.commands.arguments import Images, split_settings


def propose(images: Images, out: Annotated[Path, typer.Option(help="The .npz file to write.")]) -> None:
    """Write proposals for images: one (N, 4) array each, best first."""
    from fastrcnn.proposals.propose import propose

    paths, overrides = split_settings(images)
    propose(paths, out, overrides)
