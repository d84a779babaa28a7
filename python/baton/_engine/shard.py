"""The part of a model that an engine's process holds."""

from baton._channel import RequestError
from baton._messages import HeldParameter, LoadModel, Parallel, Shard, StoredArray


def shard_of(load: LoadModel) -> Shard:
    shard = load.shard or _whole_model(load)
    if shard.parallel.ranks > 1 and (load.rendezvous is None or load.timeout_s is None):
        raise RequestError("bad_input", f"{shard.parallel.ranks} ranks need a rendezvous and a timeout_s")
    return shard


def _whole_model(load: LoadModel) -> Shard:
    specs = load.manifest.parameters
    if quantized := next((spec.name for spec in specs if spec.scheme), None):
        raise RequestError("bad_input", f"{quantized} has a scheme, so the engine needs a shard")
    parameters = [
        HeldParameter(
            name=spec.name,
            aliases=spec.aliases,
            dtype=spec.dtype,
            shape=spec.shape,
            role=spec.role,
            scheme=None,
            cut=None,
            arrays={"weight": StoredArray(offset, spec.dtype, spec.shape)},
        )
        for spec, offset in zip(specs, load.offsets, strict=True)
    ]
    experts = next((spec.shape[0] for spec in specs if spec.role != "plain"), 0)
    return Shard(0, Parallel(1, 1, 1, 1, 1, 1, 1, "linear"), list(range(experts)), parameters)
