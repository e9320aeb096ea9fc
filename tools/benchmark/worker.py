"""The fresh process: `python -m tools.benchmark.worker JOB` calls one function and leaves its result in JOB."""

import pickle
import sys
from importlib import import_module
from pathlib import Path

from fastrcnn.errors import UserError
from fastrcnn.system.process import keep_freed_memory

if __name__ == "__main__":
    keep_freed_memory()  # as the command line does. The peer gets it too.
    job = Path(sys.argv[1])
    name, arguments = pickle.loads(job.read_bytes())
    module, function = name.split(".")
    try:
        job.write_bytes(pickle.dumps(getattr(import_module(f"tools.benchmark.{module}"), function)(*arguments)))
    except UserError as error:
        sys.exit(f"Error: {error}")
