"""A second device that any machine has. It computes on the CPU, and is as strict as a GPU.

It stays registered for good, so `install` needs a process of its own.
"""

import collections

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
NAME, CPU = "standin", torch.device("cpu")
REGISTER = getattr(backend_registration, "_setup_privateuseone_for_python_backend", None)
COUNTS = collections.Counter()
"""Of `copies` to the device, and of `waits` for it."""
KERNELS = torch.library.Library("aten", "IMPL", "PrivateUse1")

INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
WAITING = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.bincount)


class Held(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=f"{NAME}:0", **layout
        )
        self.inner = inner
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, value):  # torch cannot change a wrapper's device, so it stays.
        self.inner = value.inner if isinstance(value, Held) else value

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    def __repr__(self):
        return f"Held({self.inner})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def tolist(self):
        return self.cpu().tolist()


def dispatch(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    is_here, asked = any(isinstance(own, Held) for own in tensors), kwargs.get("device")
    goes_here = torch.device(asked).type == NAME if asked else is_here
    if not (is_here or goes_here):
        return func(*args, **kwargs)

    op, hosts = func.overloadpacket, [t for t in tensors if not isinstance(t, Held) and t.ndim]
    if op in (aten._to_copy, aten.copy_):
        goes_here = isinstance(args[0], Held) if op is aten.copy_ else goes_here
        COUNTS["copies" if goes_here else "waits"] += bool(hosts) or not goes_here
    elif op in INDEXING and isinstance(args[0], Held):
        COUNTS["copies"] += len(hosts)
        COUNTS["waits"] += any(i is not None and i.dtype == torch.bool for i in args[1])
    elif op is aten._has_compatible_shallow_copy_type:
        return False
    elif is_here and (hosts or (func._schema.is_mutable and not isinstance(tensors[0], Held))):
        raise RuntimeError(f"{func} got tensors on two devices, {NAME} and cpu.")
    COUNTS["waits"] += op in WAITING
    if op is aten.nll_loss2d_forward and args[3] and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(f"On CUDA, {func} has no deterministic reduction.")

    plain, named = tree_map_only(Held, lambda own: own.inner, (args, kwargs))
    out = func(*plain, **named | ({"device": CPU} if asked else {}))
    if not goes_here:
        return out
    out = tree_map_only(torch.Tensor, Held, out)
    return return_and_correct_aliasing(func, args, kwargs, out)


class Everything(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})


def _empty_strided(size, stride, dtype=None, **_):
    return Held(torch.empty_strided(size, stride, dtype=dtype))


def _copy_from(source, target, non_blocking=False):
    COUNTS["copies"] += 1
    target.inner.copy_(source)
    return target


def install():
    """Make it the device that `accelerator=auto` finds."""
    import sys

    from guess_solo.config import hardware
    from guess_solo.solo.lightning import pl

    REGISTER(NAME)
    backend = getattr(torch, NAME)
    backend.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    backend.empty_cache = lambda: None
    backend.get_rng_state = lambda *_: torch.get_rng_state()
    backend.set_rng_state = lambda state, *_: torch.set_rng_state(state)
    # `torch.tensor(..., device=)` bypasses Python's dispatch, and takes these two.
    KERNELS.impl("empty_strided", _empty_strided)
    KERNELS.impl("_copy_from", _copy_from)
    torch.autograd.set_multithreading_enabled(False)
    device, choose, create = torch.device(NAME, 0), hardware.choose_device, pl.Trainer.__init__

    def choose_device(cfg):
        return device if cfg.accelerator == "auto" else choose(cfg)

    for module in list(sys.modules.values()):
        if vars(module).get("choose_device") is choose:
            module.choose_device = choose_device

    class Accelerator(pl.accelerators.CPUAccelerator):
        def setup_device(self, device):
            pass

    def on_the_device(self, **arguments):
        if arguments["accelerator"] == NAME:
            strategy = pl.strategies.SingleDeviceStrategy(device, Accelerator())
            arguments |= {"accelerator": "auto", "strategy": strategy, "inference_mode": False}
        create(self, **arguments)

    pl.Trainer.__init__ = on_the_device
    Everything().__enter__()
    return device
