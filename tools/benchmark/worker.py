"""The fresh process: `python -m tools.benchmark.worker JOB` calls one function and leaves its result in JOB."""

import pickle
import sys
from importlib import import_module
from pathlib import Path

from fastrcnn.errors import UserError

if __name__ == "__main__":
    job = Path(sys.argv[1])
    name, arguments = pickle.loads(job.read_bytes())
    module, function = name.split(".")
    try:
        job.write_bytes(pickle.dumps(getattr(import_module(f"tools.benchmark.{module}"), function)(*arguments)))
    except UserError as error:
        sys.exit(f"Error: {error}")
