"""Settings of the whole process. Only the command line makes them: a library has no say in its host's."""

import ctypes
import gc
import io
import platform
import sys
import threading

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def set_up_process() -> None:
    keep_freed_memory()
    gc.set_threshold(10_000)  # torch's modules hold so many objects that searching them for cycles slows the import
    threading.excepthook = _report_thread_error
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may be beyond the terminal's encoding


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, which then has to zero them again on every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if not mallopt(M_MMAP_THRESHOLD, 450 * 2**20):  # keeps VGG16's fc6, but not a 48-megapixel photo
            mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that older versions take
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def _report_thread_error(error: threading.ExceptHookArgs) -> None:
    """TensorBoard raises its thread's error again in the main thread, where a full disk gets one message."""
    from_tensorboard = type(error.thread).__module__.startswith("tensorboard.")
    if not (from_tensorboard and isinstance(error.exc_value, OSError)):
        threading.__excepthook__(error)
