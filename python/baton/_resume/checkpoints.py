"""When a rank's state is saved and restored.

A checkpoint holds the state with which the loop asked for its next batch. A resumed script runs from its
top, so each piece comes back as late as it can. Until then, the script sees what it saw the first time.
"""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from baton._channel import RequestError
from baton._messages import CheckpointSaved, SaveCheckpoint, Welcome
from baton._offload import Offloader
from baton._resume.attached import Attached, Piece
from baton._resume.copies import Copies, find_copies
from baton._resume.folder import CheckpointError, Owner, StoredFolder, write_folder
from baton._resume.snapshot import Restoration, Snapshot, tensors_in
from baton._resume.tree import UnsavableError

_log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, welcome: Welcome, rank: int, offloader: Offloader) -> None:
        self.enabled = False
        self._rank, self._ranks, self._offloader = rank, welcome.ranks, offloader
        self._device = torch.device(welcome.device)
        self._first_version = welcome.version
        self._attached = Attached()
        self._publishes_casts = self._derives_weights = False
        self._pending: StoredFolder | None = None
        if welcome.checkpoint is not None:
            self._pending = StoredFolder(
                Path(welcome.checkpoint), Owner(welcome.version, rank, welcome.ranks)
            )
            self._derives_weights = self._pending.state["derives_weights"]

    def attach(self, attached: Attached) -> None:
        self._attached = attached
        # Such a script reads the weights before it calls publish, and this is the last moment before that.
        if self._pending is not None and self._derives_weights:
            self._restore_weights(self._pending)

    def before_publish(self, version: int, given: Mapping[str, Tensor]) -> None:
        if version != self._first_version:
            return
        self.enabled = bool(self._attached)
        if self._pending is None:
            if not self.enabled and self._rank == 0:
                _log.warning("this run saves no checkpoints: nothing is attached before the first publish")
        elif self.enabled:
            copies = self._copies_in(given)
            self._restore_weights(self._pending)
            copies.refresh()
        else:
            raise CheckpointError(f"nothing is attached that {self._pending.index} could restore")

    def inspect(self, version: int, given: Mapping[str, Tensor]) -> None:
        """Learns what a save and a resume will need, from tensors that are fit to publish."""
        steps = version - self._first_version
        # A merged adapter or an average begins equal to the weights, so a cast is looked at again, ever
        # more rarely. A resume repeats the script's first call, so without copies there, none matter.
        if self.enabled and (steps == 0 or (self._publishes_casts and steps.bit_count() == 1)):
            copies = self._copies_in(given)
            self._derives_weights |= copies.has_others
            self._publishes_casts = bool(copies.casts) and not self._derives_weights
        # An optimizer makes its state at its own first step, which may come after many batches.
        if self.enabled and steps > 0:
            self._survey(self._pieces())
        # By now the loop has attached all that it will.
        if self.enabled and steps == 1 and self._rank == 0 and (missing := self._attached.missing_state()):
            _log.warning("checkpoints are incomplete: %s", missing)

    def finish_restoring(self) -> None:
        """For the first batch. It also undoes what the script has done to the pieces restored earlier."""
        if (folder := self._pending) is None:
            return
        pieces, trees = self._pieces(), folder.state["pieces"]
        names = [piece.name for piece in pieces]
        if unclaimed := [name for name in trees if name not in names]:
            raise CheckpointError(f"{folder.index} holds {unclaimed[0]}, which is not attached")
        if unsaved := [name for name in names if name not in trees]:
            raise CheckpointError(f"{folder.index} does not hold {unsaved[0]}, which is attached")
        self._restore(folder, pieces)
        self._pending = None

    def save(self, request: SaveCheckpoint) -> CheckpointSaved:
        if self._pending is not None:
            raise RequestError("refused", "the rank has not trained since it resumed")
        owner = Owner(request.version, self._rank, self._ranks)
        try:
            snapshot = Snapshot(self._pieces(), self._device, self._offloader)
            state = {"derives_weights": self._derives_weights, "pieces": snapshot.trees}
            return CheckpointSaved(write_folder(Path(request.folder), owner, state, snapshot.shelves))
        except UnsavableError as error:
            raise RequestError("failed", str(error)) from error
        except OSError as error:
            place = error.filename or request.folder
            raise RequestError("failed", f"cannot write {place}: {error.strerror}") from error

    def _pieces(self) -> list[Piece]:
        return list(self._attached.pieces(self._device))

    def _copies_in(self, given: Mapping[str, Tensor]) -> Copies:
        held = self._survey(piece for piece in self._pieces() if piece.holds_weights)
        model = self._attached.model
        return find_copies(given, held, {} if model is None else model.state_dict())

    def _restore_weights(self, folder: StoredFolder) -> None:
        trees = folder.state["pieces"]
        self._restore(folder, [each for each in self._pieces() if each.holds_weights and each.name in trees])

    def _restore(self, folder: StoredFolder, pieces: Iterable[Piece]) -> None:
        restoration = Restoration(folder, self._device)
        for piece in pieces:
            restoration.restore(piece, folder.state["pieces"][piece.name])

    def _survey(self, pieces: Iterable[Piece]) -> list[Tensor]:
        """A model or optimizer that cannot be saved can still train. `state` is given only to be saved."""
        tensors: list[Tensor] = []
        for piece in pieces:
            try:
                tensors += tensors_in(piece)
            except UnsavableError as error:
                if piece.name.startswith("state["):
                    raise
                self.enabled = False
                _log.warning("this run saves no checkpoints: %s", error)
                break
        return tensors
