"""How much work a plan has left, and how long that would take."""

from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.job import Job
from guess_solo.experiments.local import Slot
from guess_solo.experiments.plan import Plan
from guess_solo.training.cost import STEP_OVERHEAD, seconds_here

JOB_SECONDS = 10
DETECTION_SECONDS_AN_IMAGE = 0.01
"""Matching anchors, suppressing boxes and aligning regions on a CPU, for the generated scenes."""
GPU_FLOPS = 1e14
"""The pace that is assumed for a GPU that cannot be timed."""


def flops_left(job: Job) -> float:
    """The operations of a job's training, and of its fine-tuning for detection."""
    return job.flops_left() + sum(benchmark.flops(job.cfg) for benchmark in _benchmarks(job))


def seconds_locally(plan: Plan, slots: list[Slot]) -> float:
    """How long the pending jobs would take on this machine, each given to the first free slot."""
    ends, devices = [0.0] * len(slots), plan.request.devices
    for job in plan.pending():
        counted = seconds_here(job.cfg, flops_left(job) / devices, slots[0].threads)
        scenes = sum(benchmark.training_images() for benchmark in _benchmarks(job)) / devices
        uncounted = scenes * DETECTION_SECONDS_AN_IMAGE
        ends[ends.index(min(ends))] += JOB_SECONDS + STEP_OVERHEAD * counted + uncounted
    return max(ends, default=0)


def _benchmarks(job: Job) -> list[Benchmark]:
    return [target for target in job.unscored() if isinstance(target, Benchmark)]
