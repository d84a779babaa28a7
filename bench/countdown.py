"""A task whose answers are as long as its data says, from a model that is built to count down.

The prompt `7a` gets an answer such as `6b 5a 4a 3b 2b 1a <eos>`. The letters are sampled and rewarded, so the
samples of a group differ and the weights change. The model stops by itself, through its stop token.
"""

import json
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

_HIDDEN = 64
# The next count's logit. Another count's is a fraction of it, so that one is never drawn.
_MARGIN = 128


def write_model(folder: Path, longest: int, head_size: int = 16) -> None:
    words = ["<eos>", *(f"{count}{letter}" for count in range(1, longest + 1) for letter in "ab")]
    tokenizer = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}, "<eos>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>").save_pretrained(folder)

    torch.manual_seed(0)
    shape = {"hidden_size": _HIDDEN, "intermediate_size": 2 * _HIDDEN, "num_hidden_layers": 2}
    heads = {"num_attention_heads": _HIDDEN // head_size, "num_key_value_heads": 2}
    tokens = {"vocab_size": len(words), "bos_token_id": None, "eos_token_id": 0}
    model = LlamaForCausalLM(LlamaConfig.from_dict(shape | heads | tokens))
    # Each count has a code that outweighs what the random layers add, and the head maps it to the next count.
    codes = torch.randn(longest + 2, _HIDDEN).sign()
    counts = (torch.arange(len(words)) + 1) // 2
    with torch.no_grad():
        model.model.embed_tokens.weight.copy_(codes[counts])
        model.lm_head.weight.copy_(codes[counts + 1] * _MARGIN / _HIDDEN)
    model.save_pretrained(folder)


def write_prompts(file: Path, lengths: list[int]) -> None:
    file.write_text(
        "".join(json.dumps({"prompt": f"{length}a", "label": length}) + "\n" for length in lengths)
    )


def write_reward(file: Path) -> None:
    file.write_text('def score(sample):\n    return sample.response.count("a") / sample.label\n')
