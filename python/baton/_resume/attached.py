"""What a loop has attached, as the named pieces of state that a checkpoint holds."""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from baton._fsdp import reshard


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass(frozen=True)
class Piece:
    name: str
    get: Callable[[], Any]
    put: Callable[[Any], object]
    holds_weights: bool = False
    """What is published may come from it, so it is restored before the first publish."""
    rigid: bool = False
    """Its tensors exist already, and the checkpoint's must match them one for one."""


@dataclass(frozen=True)
class Attached:
    model: nn.Module | None = None
    optimizer: Optimizer | None = None
    reference: nn.Module | None = None
    state: Mapping[str, Stateful] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, each in self.state.items():
            if not all(callable(getattr(each, method, None)) for method in ("state_dict", "load_state_dict")):
                raise TypeError(f"state[{name!r}] must have the methods state_dict and load_state_dict")

    def __bool__(self) -> bool:
        # A reference is frozen, so alone it would restore nothing that was trained.
        return bool(self._objects().keys() - {"reference"})

    def pieces(self, device: torch.device) -> Iterator[Piece]:
        """Random state comes last, since restoring the others may draw from it."""
        objects = self._objects()
        reshard([each for each in objects.values() if isinstance(each, nn.Module)])
        for name, each in objects.items():
            if isinstance(each, Optimizer):
                yield from _optimizer_pieces(name, each)
            elif isinstance(each, nn.Module):
                yield _module_piece(name, each)
            else:
                yield Piece(name, each.state_dict, each.load_state_dict, holds_weights=True)
        yield self._gradients()
        yield _random_piece(device)

    def missing_state(self) -> str | None:
        """What a resume would lose, as far as that shows."""
        if self.optimizer is None and not self.state:
            return "no optimizer is attached, so a resume starts it afresh. Pass it to attach"
        scheduled = self.optimizer and any("initial_lr" in group for group in self.optimizer.param_groups)
        if scheduled and not any(isinstance(each, LRScheduler) for each in self.state.values()):
            return (
                "the optimizer's LR scheduler is not attached, so a resume starts its schedule again. "
                'Call attach(model, optimizer, state={"scheduler": scheduler})'
            )
        if self._lacks_an_optimizer():
            return (
                "it seems that an optimizer is not attached, so a resume starts that one afresh. "
                'Call attach(model, optimizer, state={"other": other_optimizer})'
            )
        return None

    def _lacks_an_optimizer(self) -> bool:
        # An object of the user's own may hold anything.
        if not all(isinstance(each, Optimizer | LRScheduler) for each in self.state.values()):
            return False
        optimizers = [each for each in self._objects().values() if isinstance(each, Optimizer)]
        if len(optimizers) == 1 and _hides_optimizers(optimizers[0]):
            return True
        stepped = {parameter for each in optimizers for parameter in _parameters(each)}
        trained = (
            {each for each in self.model.parameters() if each.requires_grad}
            if self.model is not None
            else set()
        )
        # An optimizer of master copies has none of the model's own.
        return bool(trained & stepped) and bool(trained - stepped)

    def _objects(self) -> dict[str, Stateful]:
        named = {"model": self.model, "reference": self.reference, "optimizer": self.optimizer}
        objects: dict[str, Stateful] = {name: each for name, each in named.items() if each is not None}
        return objects | {f"state[{name!r}]": each for name, each in self.state.items()}

    def _gradients(self) -> Piece:
        """A loop may add up gradients over several steps."""
        parameters: list[Tensor] = []
        for each in self._objects().values():
            if isinstance(each, nn.Module):
                parameters += each.parameters()
            elif isinstance(each, Optimizer):
                parameters += _parameters(each)
        distinct = dict(enumerate(dict.fromkeys(parameters)))

        def get() -> dict[int, Tensor]:
            return {index: each.grad for index, each in distinct.items() if each.grad is not None}

        def put(gradients: dict[int, Tensor]) -> None:
            for index, each in distinct.items():
                each.grad = gradients.get(index)

        return Piece("gradients", get, put)


def _module_piece(name: str, module: nn.Module) -> Piece:
    def put(saved: dict[str, Any]) -> None:
        state = module.state_dict()
        if absent := next((key for key in state if key not in saved), None):
            raise ValueError(f"it has no {absent}")
        # The module's own dict carries the versions of its layers.
        state.update(saved)
        module.load_state_dict(state)

    return Piece(name, module.state_dict, put, holds_weights=True, rigid=True)


def _optimizer_pieces(name: str, optimizer: Optimizer) -> Iterator[Piece]:
    """Its parameters may be master weights that no model holds. Those that one does are stored once."""
    parameters = _parameters(optimizer)

    def check_count(saved: list[Tensor]) -> None:
        if len(saved) != len(parameters):
            raise ValueError(f"it has {len(saved)} of them, not {len(parameters)}")

    yield Piece(f"{name}.parameters", lambda: parameters, check_count, holds_weights=True, rigid=True)
    # ZeroRedundancyOptimizer keeps this rank's state there, and its own state_dict needs a gather.
    inner = getattr(optimizer, "optim", None)
    if isinstance(inner, Optimizer):
        yield _plain_optimizer_piece(name, optimizer)
        yield _plain_optimizer_piece(f"{name}.optim", inner)
    elif _is_plain(optimizer):
        yield _plain_optimizer_piece(name, optimizer)
    else:
        yield Piece(name, optimizer.state_dict, optimizer.load_state_dict)


def _is_plain(optimizer: Optimizer) -> bool:
    """Whether its state_dict is just its state and its groups."""
    kind = type(optimizer)
    hooks = (value for name, value in vars(optimizer).items() if "state_dict" in name and "hooks" in name)
    inherited = kind.state_dict is Optimizer.state_dict and kind.load_state_dict is Optimizer.load_state_dict
    return inherited and not any(hooks)


def _hides_optimizers(optimizer: Optimizer) -> bool:
    """Whether it wraps others, whose state its own state_dict leaves out."""
    members = [value for name, value in vars(optimizer).items() if name != "optim"]
    members += [each for value in members if isinstance(value, list | tuple) for each in value]
    return _is_plain(optimizer) and any(isinstance(each, Optimizer) for each in members)


def _plain_optimizer_piece(name: str, optimizer: Optimizer) -> Piece:
    """load_state_dict would cast state to its parameter's dtype, and replace groups that a loop may hold."""
    parameters = dict(enumerate(_parameters(optimizer)))
    index_of = {parameter: index for index, parameter in parameters.items()}
    kind = f"{type(optimizer).__name__} with groups of {[len(g['params']) for g in optimizer.param_groups]}"

    def get() -> dict[str, Any]:
        return {
            "kind": kind,
            "param_groups": [group | {"params": None} for group in optimizer.param_groups],
            "state": {index_of.get(key, key): value for key, value in optimizer.state.items()},
        }

    def put(saved: dict[str, Any]) -> None:
        if saved["kind"] != kind:
            raise ValueError(f"it was saved from {saved['kind']}, and is now {kind}")
        for group, settings in zip(optimizer.param_groups, saved["param_groups"], strict=True):
            group.update(settings, params=group["params"])
        optimizer.state.clear()
        optimizer.state.update({parameters.get(key, key): value for key, value in saved["state"].items()})

    return Piece(name, get, put)


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _random_piece(device: torch.device) -> Piece:
    def get() -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def put(saved: dict[str, Any]) -> None:
        random.setstate(saved["python"])
        np.random.set_state(saved["numpy"])
        torch.set_rng_state(saved["torch"])
        if device.type == "cuda" and saved["cuda"] is not None:
            torch.cuda.set_rng_state(saved["cuda"], device)

    return Piece("random", get, put)
