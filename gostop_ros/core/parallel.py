"""Run jobs in other processes."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import cv2

Job = TypeVar("Job")
Result = TypeVar("Result")


def in_parallel(
    run: Callable[[Job], Result], jobs: Sequence[Job], processes: int
) -> Iterator[Result]:
    """The results in order, from that many processes; 0 is one for each core."""
    processes = min(processes or len(os.sched_getaffinity(0)), len(jobs))
    if processes <= 1:
        cv2.setNumThreads(1)
        yield from map(run, jobs)
        return
    spawning = multiprocessing.get_context("spawn")  # a fork would inherit ONNX Runtime's threads
    with ProcessPoolExecutor(processes, spawning, cv2.setNumThreads, (1,)) as pool:
        yield from pool.map(run, jobs)
