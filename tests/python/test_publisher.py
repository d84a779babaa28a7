"""What a trainer rank offers, and the fingerprints by which replicas are compared."""

import numpy as np
import pytest
import torch

from baton import _messages as wire
from baton._channel import Request, RequestError
from baton._published.parts import LocalPart
from baton._publisher import Publisher

WHOLE = torch.arange(24.0).view(6, 4)


def publishing(tensors):
    publisher = Publisher(torch.device("cpu"), 1)
    publisher._staging = torch.zeros(4096, dtype=torch.uint8)
    publisher.hold(0, tensors, None)
    return publisher


def offer(publisher, known_revision=None):
    return publisher.serve(Request(1, wire.OfferWeights(0, "", known_revision)))


def fill(publisher, offset, length):
    publisher.serve(Request(1, wire.Fill(0, 0, np.array([0, offset, length, 0, 0, 0], np.uint64), False)))
    return publisher._staging[:length].view(torch.float32).tolist()


def rows(start, stop, whole=WHOLE):
    return LocalPart(whole[start:stop], (start, 0), tuple(whole.shape))


def test_a_fill_counts_bytes_within_the_part():
    publisher = publishing({"w": LocalPart(WHOLE[2:4, 1:3], (2, 1), (6, 4))})
    assert offer(publisher).tensors == [
        wire.OfferedTensor("w", "float32", [6, 4], None, wire.Part([2, 1], [2, 2]))
    ]
    assert fill(publisher, 4, 12) == [10, 13, 14]
    with pytest.raises(RequestError, match="out of bounds"):
        fill(publisher, 8, 12)


@pytest.mark.parametrize(
    ("piece", "cause"),
    [
        ([1, 0, 4, 0], "names no tensor"),
        ([0, 2**64 - 4, 8, 0], "out of bounds"),
        ([0, 0, 8, 4092], "out of bounds"),
        ([0, 0, 8, 2**64 - 4], "out of bounds"),
    ],
)
def test_a_fill_reaches_no_other_memory(piece, cause):
    request = wire.Fill(0, 7, np.array([*piece, 0, 0], np.uint64), True)
    with pytest.raises(RequestError, match=f"bucket 7: a piece .*{cause}"):
        publishing({"w": WHOLE}).serve(Request(1, request))


def test_each_worker_gets_the_list_that_it_lacks_whatever_the_others_asked():
    publisher = publishing({"w": rows(0, 2)})
    revision = offer(publisher).revision
    assert offer(publisher, revision).tensors is None
    assert fill(publisher, 0, 4) == [0]
    assert offer(publisher).tensors is not None
    publisher.hold(0, {"w": rows(2, 4)}, None)
    assert offer(publisher, revision).tensors[0].part.offsets == [2, 0]


def test_only_the_same_box_in_the_same_memory_is_tied():
    elsewhere = LocalPart(WHOLE[:2], (4, 0), (6, 4))
    tensors = {"a": rows(0, 2), "b": rows(0, 2), "c": elsewhere, "d": rows(6, 6), "e": rows(6, 6)}
    assert [each.same_as for each in offer(publishing(tensors)).tensors] == [None, 0, None, None, None]


def test_fingerprints_match_between_replicas_and_show_any_change():
    def fingerprints(**tensors):
        return publishing(tensors).fingerprints()

    changed = WHOLE.clone()
    changed[1, 3] += 1 / 1024
    whole, parts = fingerprints(a=WHOLE, b=-WHOLE, c=rows(0, 2))
    assert fingerprints(c=rows(0, 2), b=-WHOLE, a=WHOLE.clone()) == [whole, parts]
    assert fingerprints(a=WHOLE, b=-WHOLE) == [whole]
    for same, other in [
        (whole, fingerprints(a=changed, b=-WHOLE)),
        (whole, fingerprints(a=-WHOLE, b=WHOLE)),
        (parts, fingerprints(c=rows(0, 2, changed))),
    ]:
        assert other[0].tensors == same.tensors
        assert other[0].values != same.values
    for other in rows(2, 4), rows(6, 6), rows(0, 2, WHOLE.bfloat16()):
        assert fingerprints(c=other)[0].tensors != parts.tensors


@pytest.mark.parametrize(
    "change",
    [
        lambda w: {"other": w},
        lambda w: {"w": w.clone()},
        lambda w: {"w": w.view(2, 8)},
        lambda w: {"w": w.view(torch.int32)},
        lambda w: {"w": w.T},
        lambda w: {"w": w.share_memory_()},
        lambda w: {"w": w, "more": w},
    ],
)
def test_what_is_known_of_the_tensors_is_kept_only_while_nothing_about_them_changes(change):
    weight = torch.arange(16.0).view(4, 4)
    publisher = publishing({"w": weight})
    assert publisher.hold(0, {"w": weight.detach()}, None)
    changed = change(weight)
    assert not publisher.hold(0, changed, None)
    assert offer(publisher).tensors == offer(publishing(changed)).tensors
    assert fill(publisher, 0, 64) == next(iter(changed.values())).flatten().view(torch.float32).tolist()


def test_a_tensor_that_has_to_be_copied_is_copied_each_time():
    weight = torch.arange(4.0).view(2, 2)
    publisher = publishing({"w": weight.T})
    weight += 1
    publisher.hold(0, {"w": weight.T}, None)
    assert fill(publisher, 0, 16) == [1, 3, 2, 4]
