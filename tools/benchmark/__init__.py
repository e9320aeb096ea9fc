"""Times fastrcnn beside a detector made of stock parts: `python -m tools.benchmark --help`. It needs Linux."""
