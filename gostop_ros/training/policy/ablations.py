"""The GoStop paper's ablations: train variants of a plan, and score them beside fixed rules."""

import dataclasses
import functools
import json
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.parallel import in_parallel
from gostop_ros.core.records import Array, EventBatch
from gostop_ros.evaluation.metrics import score
from gostop_ros.evaluation.reports import write_csv
from gostop_ros.settings import TrackingSettings
from gostop_ros.streams.track_files import as_table
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.offline import add_seeds
from gostop_ros.training.policy.config import PolicyConfig
from gostop_ros.training.policy.episodes import Episode, episodes_for, make_episodes
from gostop_ros.training.policy.train import train_policy

logger = logging.getLogger(__name__)


# A variant is a change to the plan, or a fixed gate.
VARIANTS: dict[str, dict[str, Any] | str] = {
    "the preset": {},
    **{f"λ {cost:g}": {"stop_cost": cost} for cost in (0.0, 0.1, 0.3)},
    "state: events": {"state": "pooled", "sees": "events"},
    "state: length": {"state": "pooled", "sees": "length"},
    "state: tracker": {"state": "pooled", "sees": "track"},
    "state: all three": {"state": "pooled", "sees": "events, length, track"},
    "critic: no motion": {"privileged": "time"},
    "critic: no steps left": {"privileged": "motion"},
    "critic: neither": {"privileged": ""},
    **{f"time:{ms}": f"time:{ms}" for ms in (5, 10, 20, 50)},
    **{f"count:{n}": f"count:{n}" for n in (100, 250, 500, 1000)},
}
_FIGURES = ("fa", "efa", "live3", "stops_per_s")
_TEST_SEEDS_FROM = 50_000  # after a run's first seed: far past the scenes that it trains on
_TEST_SCENES_PER_VALIDATION_SCENE = 2


@dataclass(frozen=True)
class _Job:
    variant: str
    settings: TrackingSettings
    plan: PolicyConfig
    stem: Path


@functools.lru_cache(maxsize=1)
def _scenes(plan: PolicyConfig) -> tuple[list[Episode], list[Episode]]:
    count = _TEST_SCENES_PER_VALIDATION_SCENE * plan.validation_scenes
    first_seed = plan.first_scene_seed + _TEST_SEEDS_FROM
    tests = make_episodes(first_seed, count, plan.episode_s, plan.tracks_per_scene)
    return list(episodes_for(plan, None, None)), list(tests)


def _test(settings: TrackingSettings, episodes: list[Episode], tracks: int) -> dict[str, float]:
    parts, results = make_components(settings), []
    for episode in episodes:
        rows: list[Array] = []
        engine = Engine(episode.size, settings, rows.append, parts=parts)
        truth = episode.truth.rows()
        truth = truth[truth["id"] < tracks]
        add_seeds(engine, truth[truth["t_us"] == episode.frame.t_us])
        engine.add_frame(episode.frame)
        engine.add_events(EventBatch(episode.events, 0))
        engine.finish(int(max(truth["t_us"][-1], episode.events["t_us"].max(initial=0))) + 1)
        scores, seconds = score(as_table(truth), as_table(*rows)), np.ptp(truth["t_us"]) / 1e6
        results.append(
            (scores.fa, scores.efa, scores.live3, engine.counters.stops / seconds / tracks)
        )
    return dict(zip(_FIGURES, np.mean(results, axis=0).tolist(), strict=True))


def _run(job: _Job) -> dict[str, float]:
    """A variant's figures for one seed. They are kept, so that a broken run can go on."""
    path, run = job.stem.with_suffix(".json"), vars(job.settings) | vars(job.plan)
    if path.exists():
        if (kept := json.loads(path.read_text())).get("run") != run:
            raise GostopError(f"{path} is from a run with other settings: choose another output")
        return dict(kept["figures"])
    practice, tests = _scenes(job.plan)
    settings = dataclasses.replace(
        job.settings, referee=job.plan.referee, tick_ms=job.plan.tick_ms,
        detect=False, frames="first", frame_delay_ms=0, max_tracks=job.plan.tracks_per_scene,
    )  # fmt: skip
    if isinstance(change := VARIANTS[job.variant], str):
        settings = dataclasses.replace(settings, gate=change)
    else:
        policy = job.stem.with_suffix(".onnx")
        train_policy(
            policy, settings, dataclasses.replace(job.plan, **change), practice, lambda _: None
        )
        settings = dataclasses.replace(settings, policy=str(policy))
    figures = _test(settings, tests, job.plan.tracks_per_scene)
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"variant": job.variant, "figures": figures, "run": run}))
    return figures


def run_ablations(
    folder: Path,
    settings: TrackingSettings,
    plan: PolicyConfig,
    seeds: int,
    processes: int,
) -> list[list[str]]:
    """Write every run's figures as CSV. Return a table of their means and standard deviations."""
    make_components(dataclasses.replace(settings, gate="count:1"))  # compile once, and fail early
    folder.mkdir(exist_ok=True)
    jobs = [
        _Job(
            variant,
            settings,
            dataclasses.replace(plan, seed=seed),
            folder / f"{index:02}_seed{seed}",
        )
        for seed in range(plan.seed, plan.seed + seeds)
        for index, variant in enumerate(VARIANTS)
    ]
    rows, started_s = [], time.monotonic()
    for job, figures in zip(jobs, in_parallel(_run, jobs, processes), strict=True):
        rows.append({"variant": job.variant, "seed": job.plan.seed, **figures})
        logger.info(
            f"{len(rows)}/{len(jobs)} after {time.monotonic() - started_s:.0f} s: {job.variant}"
        )
    write_csv(folder / "ablations.csv", rows)
    table = [["variant", "FA", "EFA", "live3", "stops a second a track"]]
    for variant in VARIANTS:
        runs = np.array([[row[k] for k in _FIGURES] for row in rows if row["variant"] == variant])
        spreads = runs.std(axis=0, ddof=min(seeds - 1, 1))
        cells = zip(runs.mean(axis=0), spreads, (3, 3, 3, 0), strict=True)
        table.append([variant, *(f"{mean:.{n}f} ± {spread:.{n}f}" for mean, spread, n in cells)])
    return table
