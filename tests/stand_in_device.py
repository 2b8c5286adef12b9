"""A stand-in for a GPU, which computes on the CPU.

Like a real device, it refuses to mix its tensors with the CPU's or to share them with NumPy, and
like Apple's it has no float64. It must be registered before the first gradient and cannot be
removed, so it needs a process of its own.
"""

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

NAME = "standin"
aten = torch.ops.aten
TAKE_CPU_TENSORS = aten.copy_, aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_
waits = []  # How many values came back to the CPU, each time. A real device must finish for these.
operations = []  # Python takes about as long to start one on a real device, whatever its size.


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        assert values.dtype != torch.float64
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{NAME}:0")
        tensor.values_on_cpu = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        assert force
        return self.detach().cpu().numpy()

    def new_tensor(self, values):
        return torch.tensor(values, dtype=self.dtype).to(self.device)

    def data_ptr(self):
        return self.values_on_cpu.data_ptr()

    def __deepcopy__(self, _memo):
        return self.detach().clone()

    @classmethod
    def __torch_dispatch__(cls, function, _types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def dispatch(function, args, kwargs):
    operations.append(function)
    leaves = tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    there = {id(t.values_on_cpu): t for t in tensors if isinstance(t, Elsewhere)}
    if there and function.overloadpacket not in TAKE_CPU_TENSORS:
        assert all(isinstance(t, Elsewhere) or t.ndim == 0 for t in tensors), function
    stays = kwargs["device"].type == NAME if kwargs.get("device") else bool(there)
    if function.overloadpacket in TAKE_CPU_TENSORS:
        stays = isinstance(args[0], Elsewhere)
        assert stays or not there or function.overloadpacket is aten.copy_, function

    def on_cpu(leaf):
        if isinstance(leaf, torch.device):
            return torch.device("cpu")
        return leaf.values_on_cpu if isinstance(leaf, Elsewhere) else leaf

    def back(values):
        return there[id(values)] if id(values) in there else Elsewhere(values)

    result = function(*tree_map(on_cpu, args), **tree_map(on_cpu, kwargs))
    if there and (not stays or function is aten._local_scalar_dense.default):
        waits.append(torch.as_tensor(result).numel())
    return tree_map_only(torch.Tensor, back, result) if stays else result


def register():
    """Keep what this returns for as long as the device is used."""
    backend_registration._setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    library = torch.library.Library("aten", "IMPL")
    for factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step):
        library.impl(factory, lambda *a, f=factory, **k: dispatch(f, a, k), "PrivateUse1")
    return library
