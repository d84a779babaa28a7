"""Whether a job's other models, the trained one and the reference, fit the one that is served."""

import dataclasses
import re

from transformers import PreTrainedTokenizerBase

from baton._task.errors import bad_input
from baton._task.model import ModelSource

# Two checkpoints of one model differ in these, and compute the same in evaluation mode.
_HARMLESS_FIELD = re.compile(
    r"_.*|architectures|dtype|initializer_range|max_position_embeddings"
    r"|num_nextn_predict_layers|output_.*|use_cache|.*(dropout|_pdrop|_loss_.*|_token_id|_version)"
)


def check_vocabulary(other: ModelSource, model: ModelSource, tokenizer: PreTrainedTokenizerBase) -> None:
    """Both are given the same token ids, so these must mean the same to both."""
    advice = "use a model with the same tokenizer"
    if other.vocabulary != model.vocabulary:
        sizes = f"{other.vocabulary} tokens and that of {model.key} has {model.vocabulary}"
        raise bad_input(other.key, f"this model's vocabulary has {sizes}; {advice}")
    if other.has_tokenizer():
        # Fine-tuning often renames or adds special tokens, so only the base vocabulary is compared.
        added = tokenizer.added_tokens_decoder
        theirs = other.load_tokenizer().get_vocab()
        for token, index in tokenizer.get_vocab().items():
            if index not in added and theirs.get(token) != index:
                raise bad_input(other.key, f"this model's vocabulary lacks {token!r} at id {index}; {advice}")


def check_same_model(other: ModelSource, model: ModelSource) -> None:
    theirs, ours = _traits(other), _traits(model)
    for name in ours | theirs:
        if theirs.get(name) != ours.get(name):
            raise bad_input(
                other.key,
                f"{name} is {theirs.get(name, 'absent')} in {other.folder} but {ours.get(name, 'absent')} in "
                f"{model.folder}; give a checkpoint of the same model as {model.key}",
            )


def _traits(model: ModelSource) -> dict[str, object]:
    traits: dict[str, object] = {}
    for spec in model.manifest.parameters:
        traits |= {spec.name: spec.shape} | dict.fromkeys(spec.aliases, f"tied to {spec.name}")
    # A field that the config's class does not declare is some tool's own note.
    known = {"model_type", *(field.name for field in dataclasses.fields(model.text_config))}
    settings = model.text_config.to_dict().items()
    return traits | {
        key: value for key, value in settings if key in known and not _HARMLESS_FIELD.fullmatch(key)
    }
