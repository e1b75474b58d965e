"""Chooses the accelerator, the precision and the number of workers for this machine."""

import contextlib
import ctypes
import os
import platform
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from guess_solo.config.schema import Config, Machine
from guess_solo.errors import InputError

FAST = "fast"
"""8 bits on a CPU, for the networks that allow it, and half precision on a GPU."""
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h
INTERACTIVE_JOBS = ("bash", "interactive")
"""The names of SLURM jobs in which Lightning starts the ranks itself."""


def choose_device(cfg: Machine) -> torch.device:
    """The first device that the config asks for, or the best one there is."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    wanted = {"auto": ["cuda", "mps", "cpu"], "gpu": ["cuda", "mps"]}
    for kind in wanted.get(cfg.accelerator, [cfg.accelerator]):
        if present.get(kind, True):
            if kind == "cuda" and isinstance(cfg.devices, list):
                return torch.device(kind, cfg.devices[0])
            return torch.device(kind)
    raise InputError(f"accelerator={cfg.accelerator}, but torch finds none. Try accelerator=cpu.")


def count_devices(cfg: Machine) -> int:
    """The number of processes on this node. `auto` means every GPU, or one on a CPU."""
    if isinstance(cfg.devices, list):
        return len(cfg.devices)
    if cfg.devices in ("auto", -1):
        return torch.cuda.device_count() if choose_device(cfg).type == "cuda" else 1
    return int(cfg.devices)


def is_in_a_slurm_shell() -> bool:
    """Whether an interactive shell has started this process, as after `srun -n4 --pty bash`.

    The shell's variables tell of all its step's tasks, but the others will never run the command.
    """
    env = os.environ
    if (task := env.get("SLURM_TASK_PID")) == str(os.getpid()):
        return False
    try:  # An srun inside that shell inherits its variables, but gives its tasks no terminal.
        return Path(f"/proc/{task}/fd/0").readlink().is_relative_to("/dev/pts")
    except OSError:  # A container may hide the task.
        return "SLURM_PTY_PORT" in env or env.get("SLURM_JOB_NAME") in INTERACTIVE_JOBS


def whole_batch(cfg: Config) -> int:
    """The images that one step sees, on all ranks together."""
    return cfg.optimizer.batch_size * count_devices(cfg) * cfg.num_nodes


def effective_rate(cfg: Config) -> float:
    """The rate that the optimiser is given. `optimizer.lr` is per 256 images."""
    return cfg.optimizer.lr * whole_batch(cfg) * cfg.accumulate_grad_batches / 256


def count_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def count_workers(cfg: Config) -> int:
    return min(cfg.data.num_workers, count_cores())


def choose_precision(cfg: Machine, device: torch.device) -> str:
    """The precision asked for, or else bf16 where the hardware has it: emulation is slow."""
    short = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
    asked = short.get(str(cfg.precision), cfg.precision)
    # Lightning would turn fp16 on a CPU into bf16, emulated or not.
    if asked not in (None, "auto") and (asked, device.type) != ("16-mixed", "cpu"):
        return str(asked)
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16-mixed" if has_bf16 else "16-mixed"
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16-mixed"
    return "32-true"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    dtype = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def is_half(device: torch.device, precision: str) -> bool:
    """Whether features are computed in fp16, which ends at 65,504."""
    return precision in (FAST, "16-mixed") and device.type != "cpu"


@contextlib.contextmanager
def scoring(device: torch.device, precision: str) -> Iterator[None]:
    """As `autocast`, but fp32 is fp32. NVIDIA's convolutions would keep only ten bits of it."""
    backends: Any = torch.backends
    kinds = [backends.cudnn.conv, backends.cuda.matmul] if device.type == "cuda" else []
    if is_half(device, precision):
        precision = "16-mixed"
    before = [kind.fp32_precision for kind in kinds]
    try:
        for kind in kinds:
            kind.fp32_precision = "ieee"
        with autocast(device, precision):
            yield
    finally:
        for kind, setting in zip(kinds, before, strict=True):
            kind.fp32_precision = setting


def wants_cudnn_tuning(cfg: Config) -> bool:
    if cfg.benchmark is not None:
        return cfg.benchmark
    return not cfg.deterministic


@contextlib.contextmanager
def tuning_as_in_training(cfg: Config) -> Iterator[None]:
    """For a trial step. cuDNN keeps its first choice for a shape, whether it was tuned or not."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = wants_cudnn_tuning(cfg)
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def seconds_of(work: Callable[[], torch.Tensor]) -> float:
    """The time until the device has computed the one number that `work` returns."""
    start = time.perf_counter()
    work().item()
    return time.perf_counter() - start


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels last, which is faster, except on MPS, where it gives wrong gradients."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def allow_determinism() -> None:
    """Set cuBLAS up for determinism early, as torch may read the setting only once."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def keep_freed_memory(cfg: Machine) -> None:
    """Have glibc reuse large blocks, in a process that trains on the CPU.

    It would return each activation to the kernel, and fault its pages in again at the next step.
    """
    is_wanted = choose_device(cfg).type == "cpu" and cfg.performance.keep_freed_memory
    if is_wanted and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


def describe_hardware(cfg: Machine) -> str:
    device, ranks = choose_device(cfg), count_devices(cfg) * cfg.num_nodes
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    if device.type == "cpu":
        name += f" ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} thread(s))"
    return f"{ranks} x {name}, {choose_precision(cfg, device)}"


def trainer_hardware(cfg: Machine) -> dict[str, Any]:
    """The `Trainer` arguments that depend on the machine."""
    device, count = choose_device(cfg), count_devices(cfg)
    is_cuda, is_parallel = device.type == "cuda", count * cfg.num_nodes > 1
    ids = cfg.devices if isinstance(cfg.devices, list) else list(range(count))
    gpus = torch.cuda.device_count() if is_cuda else 1
    if device.type != "cpu" and max(ids) >= gpus:
        raise InputError(f"devices={cfg.devices}, but this machine has {gpus} GPU(s).")
    strategy = "ddp" if cfg.strategy in (None, "auto") else cfg.strategy
    syncs_norms = is_cuda if cfg.sync_batchnorm is None else cfg.sync_batchnorm
    return {
        "accelerator": device.type,
        "devices": ids if is_cuda else count,
        "strategy": strategy if is_parallel else "auto",
        "precision": choose_precision(cfg, device),
        "sync_batchnorm": is_parallel and syncs_norms,
    }


def evaluation_precision(cfg: Config) -> str:
    """The precision of features. It is fp32 by default, so scores agree between machines."""
    if cfg.evaluation.precision == FAST:
        return FAST
    asked = cfg.model_copy(update={"precision": cfg.evaluation.precision})
    return choose_precision(asked, choose_device(cfg))
