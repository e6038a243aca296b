"""Run jobs in other processes."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import cv2

from gostop_ros.core.logs import send_logs_to_stderr

Job = TypeVar("Job")
Result = TypeVar("Result")


def in_parallel(
    run: Callable[[Job], Result], jobs: Sequence[Job], processes: int
) -> Iterator[Result]:
    """Yield `run(job)` for each job, in order. 0 `processes` means one for each core."""
    processes = min(processes or len(os.sched_getaffinity(0)), len(jobs))
    if processes <= 1:
        cv2.setNumThreads(1)
        yield from map(run, jobs)
        return
    with worker_pool(processes) as pool:
        yield from pool.map(run, jobs)


def worker_pool(processes: int) -> ProcessPoolExecutor:
    """Return a pool whose processes end with this one, even if it is killed."""
    context = multiprocessing.get_context("spawn")  # a fork would inherit ONNX Runtime's threads
    return ProcessPoolExecutor(processes, context, initializer=_set_up_worker)


def _set_up_worker() -> None:
    cv2.setNumThreads(1)
    send_logs_to_stderr()  # a spawned process does not inherit the command's logging
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
