"""Runs the commands on a pretended GPU: `python standin.py '[["train", "data=toy"], ...]'`.

Its tensors hold CPU tensors. Like CUDA's, they cannot be mixed with CPU tensors, bar scalars and indices, and NumPy
cannot read them. The device is registered for the whole process.
"""

import json
import sys
import traceback
from contextlib import nullcontext

import torch
from conftest import run_command
from lightning import Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
GPU = torch.device("pretend:0")
MAY_CROSS = {"copy_", "_to_copy"}
TAKE_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, local):
        layout = {"strides": local.stride(), "storage_offset": local.storage_offset(), "dtype": local.dtype}
        remote = cls._make_wrapper_subclass(cls, local.shape, device=GPU, **layout)
        remote.local = local
        return remote

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return compute(operation, arguments, options or {})

    # What torch does not route through its dispatcher.

    def tolist(self):
        return self.local.tolist()

    def __format__(self, spec):
        return format(self.local, spec)

    def new_tensor(self, values):
        return self.local.new_tensor(values).to(GPU)

    def __reduce_ex__(self, protocol):
        return self.local.__reduce_ex__(protocol)


def require_one_device(operation, arguments, options):
    name = operation.overloadpacket.__name__
    if name in TAKE_CPU_INDICES and isinstance(arguments[0], Remote):
        arguments = arguments[2:]
    on_cpu = [leaf for leaf in pytree.tree_leaves((arguments, options)) if torch.is_tensor(leaf) and leaf.is_cpu]
    if name not in MAY_CROSS and any(tensor.ndim for tensor in on_cpu):
        raise RuntimeError(f"{operation} got tensors on two devices")


def compute(operation, arguments, options):
    require_one_device(operation, arguments, options)
    leaves_gpu = options.get("device") is not None and options["device"].type == "cpu"
    local_options = options | ({"device": torch.device("cpu")} if "device" in options else {})
    local_arguments, local_options = pytree.tree_map_only(Remote, lambda t: t.local, (arguments, local_options))
    result = operation(*local_arguments, **local_options)
    given = [leaf for leaf in pytree.tree_leaves((arguments, options)) if torch.is_tensor(leaf)]

    def placed(tensor):
        written = (t for t in given if operation._schema.is_mutable and getattr(t, "local", t) is tensor)
        return next(written, tensor if leaves_gpu else Remote(tensor))

    return pytree.tree_map_only(torch.Tensor, placed, result)


def copy_from(source, target, non_blocking=False):
    getattr(target, "local", target).copy_(getattr(source, "local", source))
    return target


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer(accelerator, devices, **options):
    if accelerator == "cpu":
        return Trainer(accelerator="cpu", **options)
    return Trainer(strategy=SingleDeviceStrategy(GPU, Accelerator()), **options)


if __name__ == "__main__":
    import anodetect.cli.devices
    import anodetect.trainer

    kernels, aten = torch.library.Library("aten", "IMPL", "PrivateUse1"), torch.ops.aten
    for factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step):
        kernels.impl(factory, lambda *arguments, _own=factory, **options: compute(_own, arguments, options))
    kernels.impl("_copy_from", copy_from)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.pretend.get_amp_supported_dtype = lambda: [torch.bfloat16]
    torch.pretend.get_rng_state, torch.pretend.set_rng_state = lambda *_: torch.get_rng_state(), lambda *_: None

    anodetect.trainer.Trainer = trainer
    anodetect.cli.devices.job_device = lambda keys: nullcontext(
        torch.device("cpu") if keys["accelerator"] == "cpu" else GPU
    )
    results = []
    for command in json.loads(sys.argv[1]):
        try:
            results.append(run_command(*command))
        except Exception:
            results.append((1, traceback.format_exc()))
    print(json.dumps(results))
