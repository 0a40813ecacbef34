import numpy as np
import pytest
import torch

from shardbag import Bucketizer, InputError, _native


def test_gives_arrays_of_the_inputs_library_and_types():
    bucketize = Bucketizer([[0, 4, 4, 10]], on_bad_id="skip")
    indices, weights = np.array([3, 4, 10, 9, 1], np.int32), np.arange(5, dtype=np.float16)
    buckets = bucketize(indices, np.array([0, 5]), weights, positions=True, permutation=True)
    assert buckets.lengths.tolist() == [2, 0, 2]
    assert buckets.indices.tolist() == [3, 1, 0, 5]
    assert buckets.sample_weights.tolist() == buckets.positions.tolist() == [0, 4, 1, 3]
    assert buckets.permutation.tolist() == [0, 2, -1, 3, 1]
    assert buckets.bad_ids == 1
    assert (buckets.indices.dtype, buckets.sample_weights.dtype) == (np.int32, np.float16)


def test_bad_input_is_named():
    with pytest.raises(InputError, match=r"boundaries\[0\] is 0, but must be a sequence"):
        Bucketizer([0, 4])
    with pytest.raises(InputError, match="id 4 is outside"):
        Bucketizer([[0, 4]])(np.array([4]), np.array([0, 1]))
    with pytest.raises(InputError, match="offsets is float64"):
        Bucketizer([[0, 4]])(np.array([1]), np.array([0.0, 1.0]))


@pytest.mark.parametrize(
    ("settings", "torch_uses_cuda", "expected"),
    [({}, True, 3), ({}, False, 0), ({"gpu": 0}, True, 0)],
)
def test_the_default_gpu_is_pytorchs_current_one(monkeypatch, settings, torch_uses_cuda, expected):
    chosen = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: torch_uses_cuda)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(_native, "Bucketizer", lambda _, gpu: chosen.append(gpu))
    Bucketizer([[0, 4]], device="cuda", **settings)
    assert chosen == [expected]
