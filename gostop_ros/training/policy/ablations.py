"""The GoStop paper's ablations: train variants of a preset, and score them beside fixed gates."""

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
from gostop_ros.training.policy.train import check_tracker, train_policy

logger = logging.getLogger(__name__)

# The variants that train a policy, and how each changes the preset.
_CONFIG_CHANGES: dict[str, dict[str, Any]] = {
    "the preset": {},
    "λ 0": {"stop_cost": 0.0},
    "λ 0.1": {"stop_cost": 0.1},
    "λ 0.3": {"stop_cost": 0.3},
    "state: events": {"state": "pooled", "sees": "events"},
    "state: length": {"state": "pooled", "sees": "length"},
    "state: tracker": {"state": "pooled", "sees": "track"},
    "state: all three": {"state": "pooled", "sees": "events, length, track"},
    "critic: no motion": {"privileged": "time"},
    "critic: no steps left": {"privileged": "motion"},
    "critic: neither": {"privileged": ""},
}
_TIME_GATES = ("time:5", "time:10", "time:20", "time:50")
_COUNT_GATES = ("count:100", "count:250", "count:500", "count:1000")
VARIANTS = (*_CONFIG_CHANGES, *_TIME_GATES, *_COUNT_GATES)

# Each metric's heading in the summary, and its number of decimals.
_METRICS = {
    "fa": ("FA", 3),
    "efa": ("EFA", 3),
    "live3": ("live3", 3),
    "stops_per_s": ("stops/s per track", 0),
}
_TEST_SEED_OFFSET = 50_000  # from a run's first scene seed: far past the scenes that it trains on
_TEST_SCENES_PER_VALIDATION_SCENE = 2


@dataclass(frozen=True)
class _Job:
    """One variant with one seed. Its files are `stem` with a suffix."""

    variant: str
    settings: TrackingSettings
    config: PolicyConfig
    stem: Path


@functools.lru_cache(maxsize=1)  # consecutive jobs have the same seed, and so the same episodes
def _training_and_test_episodes(config: PolicyConfig) -> tuple[list[Episode], list[Episode]]:
    count = _TEST_SCENES_PER_VALIDATION_SCENE * config.validation_scenes
    first_seed = config.first_scene_seed + _TEST_SEED_OFFSET
    test_episodes = make_episodes(first_seed, count, config.episode_s, config.tracks_per_scene)
    return list(episodes_for(config, None, None)), list(test_episodes)


def _evaluate(settings: TrackingSettings, episodes: list[Episode], tracks: int) -> dict[str, float]:
    """Track the first `tracks` corners of each episode, and return the mean of each metric."""
    components = make_components(settings)
    results = []
    for episode in episodes:
        rows: list[Array] = []
        engine = Engine(episode.size, settings, rows.append, components=components)
        truth = episode.truth.rows()
        truth = truth[truth["id"] < tracks]
        add_seeds(engine, truth[truth["t_us"] == episode.frame.t_us])
        engine.add_frame(episode.frame)
        engine.add_events(EventBatch(episode.events, 0))
        last_us = max(truth["t_us"][-1], episode.events["t_us"].max(initial=0))
        engine.finish(int(last_us) + 1)
        scores = score(as_table(truth), as_table(*rows))
        seconds = np.ptp(truth["t_us"]) / 1e6
        stops_per_s = engine.counters.stops / seconds / tracks
        results.append((scores.fa, scores.efa, scores.live3, stops_per_s))
    return dict(zip(_METRICS, np.mean(results, axis=0).tolist(), strict=True))


def _train_and_evaluate(job: _Job) -> dict[str, float]:
    training_episodes, test_episodes = _training_and_test_episodes(job.config)
    settings = dataclasses.replace(
        job.settings,
        referee=job.config.referee,
        tick_ms=job.config.tick_ms,
        detect=False,
        frames="first",
        frame_delay_ms=0,
        max_tracks=job.config.tracks_per_scene,
    )
    if job.variant in _CONFIG_CHANGES:
        config = dataclasses.replace(job.config, **_CONFIG_CHANGES[job.variant])
        policy_path = job.stem.with_suffix(".onnx")
        train_policy(policy_path, settings, config, training_episodes, report=lambda _: None)
        settings = dataclasses.replace(settings, policy=str(policy_path))
    else:
        settings = dataclasses.replace(settings, gate=job.variant)
    return _evaluate(settings, test_episodes, job.config.tracks_per_scene)


def _run_job(job: _Job) -> dict[str, float]:
    """Return a job's metrics. They are saved, so that an interrupted run can resume."""
    path = job.stem.with_suffix(".json")
    identity = vars(job.settings) | vars(job.config)
    if path.exists():
        saved = json.loads(path.read_text())
        if saved.get("run") != identity:
            raise GostopError(f"{path} is from a run with other settings: choose another output")
        return dict(saved["figures"])
    metrics = _train_and_evaluate(job)
    with replacing(path) as scratch:
        scratch.write_text(
            json.dumps({"variant": job.variant, "figures": metrics, "run": identity})
        )
    return metrics


def _summary_table(results: list[dict[str, Any]]) -> list[list[str]]:
    """Return a header, then each variant's means and standard deviations over its seeds."""
    table = [["variant", *(heading for heading, _ in _METRICS.values())]]
    for variant in VARIANTS:
        runs = [result for result in results if result["variant"] == variant]
        row = [variant]
        for metric, (_, decimals) in _METRICS.items():
            values = [run[metric] for run in runs]
            deviation = np.std(values, ddof=1) if len(values) > 1 else 0
            row.append(f"{np.mean(values):.{decimals}f} ± {deviation:.{decimals}f}")
        table.append(row)
    return table


def run_ablations(
    folder: Path, settings: TrackingSettings, config: PolicyConfig, seeds: int, processes: int
) -> list[list[str]]:
    """Run every variant with each seed, and return a table that summarises them.

    Args:
        folder: Receives each run's policy and metrics, and `ablations.csv` with all the metrics.
        settings: Selects the tracker and its device.
        config: The preset that the variants change.
        seeds: The number of seeds, counted up from the config's.
        processes: The number of runs at once; 0 is one for each core.
    """
    check_tracker(settings)  # this also compiles the kernels once, for all the processes
    folder.mkdir(exist_ok=True)
    jobs = []
    for seed in range(config.seed, config.seed + seeds):
        seeded_config = dataclasses.replace(config, seed=seed)
        for index, variant in enumerate(VARIANTS):
            jobs.append(_Job(variant, settings, seeded_config, folder / f"{index:02}_seed{seed}"))

    results = []
    started_s = time.monotonic()
    for job, metrics in zip(jobs, in_parallel(_run_job, jobs, processes), strict=True):
        results.append({"variant": job.variant, "seed": job.config.seed, **metrics})
        elapsed_s = time.monotonic() - started_s
        logger.info(f"{len(results)}/{len(jobs)} after {elapsed_s:.0f} s: {job.variant}")
    write_csv(folder / "ablations.csv", results)
    return _summary_table(results)
