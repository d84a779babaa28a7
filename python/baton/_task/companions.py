"""Whether a job's other models, the trained one and the reference, fit the one that is served."""

from transformers import PreTrainedTokenizerBase

from baton._task.errors import bad_input
from baton._task.model import ModelSource

# They change what a model computes and none of its shapes.
_COMPUTING_FIELDS = ("model_type", "num_attention_heads", "num_experts_per_tok", "rope_parameters")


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
    return traits | {field: getattr(model.text_config, field, None) for field in _COMPUTING_FIELDS}
