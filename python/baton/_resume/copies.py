"""How the tensors given to publish relate to the attached ones, which a resume changes under them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from baton._published.parts import local_values


@dataclass(frozen=True)
class Copies:
    casts: list[tuple[Tensor, Tensor]]
    """Each given tensor that is the model's of the same name in another dtype or place, with that one."""
    has_others: bool
    """Whether any was made in a way that only the script can repeat."""

    def refresh(self) -> None:
        for copy, source in self.casts:
            copy.detach().copy_(source.detach())


def find_copies(given: Mapping[str, Tensor], held: Iterable[Tensor], model: Mapping[str, Tensor]) -> Copies:
    storages = {local_values(tensor).untyped_storage() for tensor in held}
    casts, has_others = [], False
    for name, tensor in given.items():
        values = local_values(tensor)
        if not values.numel() or values.untyped_storage() in storages:
            continue
        source = local_values(model[name]) if name in model else None
        if source is not None and torch.equal(source.to(values.device, values.dtype), values):
            casts.append((values, source))
        else:
            has_others = True
    return Copies(casts, has_others)
