"""The Hugging Face folder that a run ends with."""

import shutil
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedModel

from baton._loading import RANDOM_INIT_MARK


def save_model(model: PreTrainedModel, source_folder: str, output_folder: str) -> None:
    """The folder gets its name only once it is whole."""
    partial = Path(f"{output_folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    vars(model.config).pop(RANDOM_INIT_MARK, None)
    model.save_pretrained(partial)
    AutoTokenizer.from_pretrained(source_folder, trust_remote_code=False).save_pretrained(partial)
    partial.rename(output_folder)
