"""CPU kernels for RoI pooling and RoI align, on (H, W, C) maps so that every inner loop runs over channels."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

SAMPLES = 2  # RoI align's samples a bin, along each axis


@njit(nogil=True, cache=True, inline="always")
def _bin_range(first: int, last: int, index: int, bins: int, limit: int) -> tuple[int, int]:
    # In float32, as torchvision does it: exact arithmetic would differ in the last bin of some RoIs.
    step = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    start = first + int(np.floor(np.float32(index) * step))
    stop = first + int(np.ceil(np.float32(index + 1) * step))
    return min(max(start, 0), limit), min(max(stop, 0), limit)


@njit(nogil=True, cache=True, inline="always")
def _flip_negative(bits: int, like: NDArray) -> int:
    """Make a float's bits sort as an integer in the floats' order, or undo that. numba has no bf16."""
    return bits ^ np.iinfo(like.dtype).max if bits < 0 else bits


@njit(nogil=True, cache=True)
def max_tables(bits: NDArray) -> NDArray:
    """(2, H, W, C) sortable keys: of each cell, and of the largest in the 2×2 square that begins at it."""
    height, width, channels = bits.shape
    tables = np.empty((2, height, width, channels), bits.dtype)
    keys, squares = tables[0], tables[1]
    for y in range(height - 1, -1, -1):
        for x in range(width - 1, -1, -1):
            below, beside = min(y + 1, height - 1), min(x + 1, width - 1)
            for c in range(channels):
                keys[y, x, c] = _flip_negative(bits[y, x, c], bits)
            for c in range(channels):
                squares[y, x, c] = max(keys[y, x, c], keys[y, beside, c], keys[below, x, c], keys[below, beside, c])
    return tables


@njit(nogil=True, cache=True)
def max_pool(tables: NDArray, cells: NDArray, out: NDArray) -> None:
    """`tables` from `max_tables`; `cells` (R, 4) inclusive; `out` (R, S, S, C) gets float bits."""
    _, height, width, channels = tables.shape
    bins = out.shape[1]
    best = np.empty(channels, tables.dtype)
    for roi in range(len(cells)):
        for row in range(bins):
            top, bottom = _bin_range(cells[roi, 1], cells[roi, 3], row, bins, height)
            for column in range(bins):
                left, right = _bin_range(cells[roi, 0], cells[roi, 2], column, bins, width)
                if top >= bottom or left >= right:
                    out[roi, row, column] = 0
                    continue
                # Four squares a pass cover most bins at once. They may overlap: that changes no maximum.
                side = min(bottom - top, right - left, 2)
                t, last_y, last_x = side - 1, bottom - side, right - side
                for y in range(top, bottom, 2 * side):
                    y0, y1 = min(y, last_y), min(y + side, last_y)
                    for x in range(left, right, 2 * side):
                        x0, x1 = min(x, last_x), min(x + side, last_x)
                        first, last = y == top and x == left, y1 == last_y and x1 == last_x
                        for c in range(channels):
                            upper = max(tables[t, y0, x0, c], tables[t, y0, x1, c])
                            key = max(upper, tables[t, y1, x0, c], tables[t, y1, x1, c])
                            key = key if first else max(key, best[c])
                            if last:
                                out[roi, row, column, c] = _flip_negative(key, tables)
                            else:
                                best[c] = key


@njit(nogil=True, cache=True)
def max_pool_backward(values: NDArray, cells: NDArray, grad_out: NDArray, grad_map: NDArray) -> None:
    """Add each bin's gradient to its first largest cell. Finding it again is cheaper than storing it."""
    height, width, channels = values.shape
    bins = grad_out.shape[1]
    best, winner = np.empty(channels, np.float32), np.empty(channels, np.int32)
    grad_cells = grad_map.reshape(-1, channels)
    for roi in range(len(cells)):
        for row in range(bins):
            top, bottom = _bin_range(cells[roi, 1], cells[roi, 3], row, bins, height)
            for column in range(bins):
                left, right = _bin_range(cells[roi, 0], cells[roi, 2], column, bins, width)
                if top >= bottom or left >= right:
                    continue
                best[:], winner[:] = -np.inf, top * width + left
                for y in range(top, bottom):
                    for x in range(left, right):
                        cell = np.int32(y * width + x)
                        for c in range(channels):
                            value, so_far, held = values[y, x, c], best[c], winner[c]
                            winner[c] = cell if value > so_far else held
                            best[c] = value if value > so_far else so_far
                for c in range(channels):
                    grad_cells[np.uint32(winner[c]), c] += grad_out[roi, row, column, c]


@njit(nogil=True, cache=True)
def _bilinear_taps(start: float, stop: float, limit: int, cells: NDArray, weights: NDArray) -> None:
    """Along one axis, fill (S, 2 * SAMPLES) with the cells that each bin reads and their weights."""
    bins = len(cells)
    for index in range(bins):
        for sample in range(SAMPLES):
            position = start - 0.5 + (index + (sample + 0.5) / SAMPLES) * (stop - start) / bins
            share = 1 / SAMPLES if -1 <= position <= limit else 0.0
            position = min(position, limit - 1.0) if position > 0 else 0.0  # NaN lands on 0, inside the map
            low = int(position)
            cells[index, 2 * sample], cells[index, 2 * sample + 1] = low, min(low + 1, limit - 1)
            weights[index, 2 * sample] = share * (1 - (position - low))
            weights[index, 2 * sample + 1] = share * (position - low)


@njit(nogil=True, cache=True, fastmath={"contract"})
def align(values: NDArray, boxes: NDArray, pooled: NDArray, backward: bool) -> None:
    """Read `values` (H, W, C) into `pooled` (R, S, S, C); or, `backward`, add `pooled` into `values`."""
    height, width, channels = values.shape
    bins = pooled.shape[1]
    ys, xs = np.empty((bins, 2 * SAMPLES), np.uint32), np.empty((bins, 2 * SAMPLES), np.uint32)
    y_weights, x_weights = np.empty(ys.shape, np.float32), np.empty(xs.shape, np.float32)
    for roi in range(len(boxes)):
        _bilinear_taps(boxes[roi, 1], boxes[roi, 3], height, ys, y_weights)
        _bilinear_taps(boxes[roi, 0], boxes[roi, 2], width, xs, x_weights)
        for row in range(bins):
            for column in range(bins):
                if not backward:
                    pooled[roi, row, column] = 0
                for i in range(2 * SAMPLES):
                    for j in range(2 * SAMPLES):
                        y, x, weight = ys[row, i], xs[column, j], y_weights[row, i] * x_weights[column, j]
                        if backward:
                            for c in range(channels):
                                values[y, x, c] += weight * pooled[roi, row, column, c]
                        else:
                            for c in range(channels):
                                pooled[roi, row, column, c] += weight * values[y, x, c]
