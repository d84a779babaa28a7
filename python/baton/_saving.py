"""The Hugging Face folders that a run ends with. Each gets its name, or replaces another, only once whole."""

import copy
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer, GenerationConfig, PreTrainedModel
from transformers.utils import GENERATION_CONFIG_NAME

from baton._checkpoint.saved_config import explicit_config, misread_by_transformers
from baton._checkpoint.weights_writer import WeightsWriter
from baton._durable import replace_folder
from baton._loading import RANDOM_INIT_MARK
from baton._messages import Manifest, ParameterSpec
from baton._model.skeleton import build_described
from baton._published.assemble import Sources, assemble_model, compute_dtype, widest_dtype
from baton._published.gathering import Gathering
from baton._quantization.served import checkpoint_arrays, model_dtype, named_tiles, served_dtype

_Arrays = Callable[[ParameterSpec, Tensor], Iterator[tuple[str, Tensor]]]

_log = logging.getLogger(__name__)


def save_model(model: PreTrainedModel, source_folder: str, output_folder: str) -> None:
    vars(model.config).pop(RANDOM_INIT_MARK, None)
    with _partial(output_folder) as partial:
        # transformers loads generation settings that it refuses to save, as a temperature without do_sample.
        generation, model.generation_config = model.generation_config, GenerationConfig()
        try:
            model.save_pretrained(partial)
        finally:
            model.generation_config = generation
        _complete(partial, generation, source_folder, output_folder)


@dataclass(frozen=True)
class FinalModel:
    """Of sharded tensors, every rank makes one and makes the same calls, and one of them `writes`."""

    source_folder: str
    manifest: Manifest
    gathering: Gathering
    sources: Sources
    owner: PreTrainedModel | None
    """The model whose state the tensors are, if there is one. Its settings are then the ones saved."""
    writes: bool

    def save(self, folder: str) -> None:
        """In the trainer's precision."""
        if self.gathering.sharded:
            dtypes = [widest_dtype(tiles) for tiles in self.sources]
            self._stream(folder, dtypes, named_tiles, {"dtype": compute_dtype(self.manifest, self.sources)})
        else:
            model = self.owner or assemble_model(self.source_folder, self.manifest, self.gathering.tensors)
            assert model is not None
            save_model(model, self.source_folder, folder)

    def save_quantized(self, folder: str, quantization_config: Mapping[str, Any]) -> None:
        """As an engine holds it."""
        settings = {
            "dtype": model_dtype(self.manifest),
            "quantization_config": explicit_config(quantization_config, self.manifest),
        }
        dtypes = [served_dtype(spec) for spec in self.manifest.parameters]
        self._stream(folder, dtypes, checkpoint_arrays, settings)
        if self.writes and (form := misread_by_transformers(self.manifest)):
            _log.warning("transformers misreads %s, so load %s with baton.load_model", form, folder)

    def _stream(
        self, folder: str, dtypes: list[torch.dtype], arrays_of: _Arrays, settings: Mapping[str, Any]
    ) -> None:
        together = self.gathering.failing_together
        with ExitStack() as cleanup:
            with together():
                writer = WeightsWriter(cleanup.enter_context(_partial(folder))) if self.writes else None
            for spec, tiles, dtype in zip(self.manifest.parameters, self.sources, dtypes, strict=True):
                weight = self.gathering.whole(spec, tiles, dtype)
                with together():
                    if writer is not None:
                        for name, array in arrays_of(spec, weight):
                            writer.add(name, array)
                del weight
            with together():
                if writer is not None:
                    writer.finish()
                    self._describe(writer.folder, settings, folder)

    def _describe(self, partial: Path, settings: Mapping[str, Any], folder: str) -> None:
        skeleton = build_described(self.source_folder, torch.float32)
        model = self.owner or skeleton
        config = copy.deepcopy(model.config)
        vars(config).pop(RANDOM_INIT_MARK, None)
        # FSDP2 gives the owner a class of another name.
        config.update({"architectures": [type(skeleton).__name__], **settings})
        config.save_pretrained(partial)
        _complete(partial, model.generation_config, self.source_folder, folder)


@contextmanager
def _partial(output_folder: str) -> Iterator[Path]:
    partial = Path(f"{output_folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _complete(partial: Path, generation: GenerationConfig, source_folder: str, output_folder: str) -> None:
    generation.to_json_file(partial / GENERATION_CONFIG_NAME)
    AutoTokenizer.from_pretrained(source_folder, trust_remote_code=False).save_pretrained(partial)
    replace_folder(partial, Path(output_folder))
