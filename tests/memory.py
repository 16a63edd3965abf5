"""Measuring what a computation allocates and keeps."""

import torch
from torch.overrides import TorchFunctionMode


def largest_tensor(call):
    """Return the most elements in any tensor that a torch function returns during `call`."""
    sizes = [0]

    class Watching(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                sizes.append(result.untyped_storage().nbytes() // result.itemsize)
            return result

    with Watching():
        call()
    return max(sizes)


def saved_bytes(call):
    """Return the size of all that `call` keeps for the backward pass."""
    storages = {}

    def keep(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        call()
    return sum(storage.nbytes() for storage in storages.values())
