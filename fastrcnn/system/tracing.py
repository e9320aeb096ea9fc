"""Help for code that `export` traces, where an image's sides are symbols and not numbers."""

import torch


def traced_size(size: int, least: int = 1) -> int:
    """`size` itself. A tracer gets a new symbol, so it neither assumes the example's value nor drags a formula on."""
    if not torch.compiler.is_compiling():
        return size
    symbol: int = torch.scalar_tensor(size, dtype=torch.int64).item()  # type: ignore[assignment]
    torch._check(symbol >= least)
    return symbol
