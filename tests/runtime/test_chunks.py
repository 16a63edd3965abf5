import pytest
import torch

from torchfeat._runtime import memory, splitting


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("fresh_bytes", [0, 1 << 30])
def test_chunks_join_to_the_whole_in_either_kind_of_memory(monkeypatch, dtype, fresh_bytes):
    monkeypatch.setattr(memory, "_FRESH_BYTES", fresh_bytes)
    x = torch.arange(303).view(101, 3).to(dtype)
    assert splitting.map_chunks(torch.neg, x, floats_each=1 << 17).equal(-x)
