"""The Hugging Face folder that a run ends with."""

import shutil
from pathlib import Path

from transformers import AutoTokenizer, GenerationConfig, PreTrainedModel
from transformers.utils import GENERATION_CONFIG_NAME

from baton._loading import RANDOM_INIT_MARK


def save_model(model: PreTrainedModel, source_folder: str, output_folder: str) -> None:
    """The folder gets its name only once it is whole."""
    partial = Path(f"{output_folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    vars(model.config).pop(RANDOM_INIT_MARK, None)
    # transformers loads generation settings that it refuses to save, such as a temperature without do_sample.
    generation, model.generation_config = model.generation_config, GenerationConfig()
    try:
        model.save_pretrained(partial)
    finally:
        model.generation_config = generation
    generation.to_json_file(partial / GENERATION_CONFIG_NAME)
    AutoTokenizer.from_pretrained(source_folder, trust_remote_code=False).save_pretrained(partial)
    partial.rename(output_folder)
