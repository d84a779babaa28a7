"""The task process: models, data and order."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from baton import _messages as wire
from baton._channel import Request, RequestError
from baton._loading import load_model
from baton._task import jsonl
from baton._task.service import Service
from baton._task.task import Task

QUICKSTART = Path(__file__).parents[2] / "configs" / "quickstart"
GOOD_ROW = b'{"prompt": "31=", "label": "13"}\n'
EOS, UNK = 14, 15
TEMPLATE = (
    "{{ eos_token }}{% for m in messages %}{{ m.content }},{% endfor %}{{ '=' if add_generation_prompt }}"
)


class Inputs:
    """A valid job in a folder of its own, for a test to change."""

    def __init__(self, folder):
        self.model = Path(shutil.copytree(QUICKSTART / "model", folder / "model"))
        self.data = folder / "prompts.jsonl"
        self.data.write_bytes(GOOD_ROW)
        self.reward = folder / "rewards.py"
        self.reward.write_text("def score(sample):\n    return len(sample.response)\n")
        self.job = {
            "seed": 0,
            "model": {"path": str(self.model), "dtype": "bfloat16", "train_path": None},
            "data": {"path": str(self.data), "prompt_key": "prompt", "label_key": "label"}
            | {"chat": False, "shuffle": False},
            "reward": {"function": f"{self.reward}:score", "timeout": 30},
            "rollout": {"max_new_tokens": 4},
            "cluster": {"device": "cpu"},
            "trainer": {"reference_model": None, "sharding": "replicated"},
            "engine": {"kind": "torch", "parallel": {"ranks": 1}},
        }
        self.service = Service()

    def edit(self, file="config.json", **changes):
        path = self.model / file
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))

    def save_weights(self, **options):
        load_model(str(self.model)).save_pretrained(self.model, **options)

    def ask(self, body):
        return self.service.handle(Request(1, body))

    def prepare(self):
        return self.ask(wire.Prepare(self.job))

    def take(self, position, count):
        return [(p.row, p.tokens.tolist()) for p in self.ask(wire.TakePrompts(position, count)).prompts]

    def refusal(self, key):
        with pytest.raises(RequestError) as caught:
            self.prepare()
        assert (caught.value.reply.code, caught.value.reply.key) == ("bad_input", key)
        return str(caught.value)


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Inputs(tmp_path)


def test_prepared_describes_the_model_and_the_data(inputs):
    inputs.data.write_bytes(GOOD_ROW + b'{"prompt": "98765=", "label": 1}\n' * 9)
    inputs.edit(eos_token_id=12, num_key_value_heads=2, head_dim=8)
    inputs.edit("generation_config.json", eos_token_id=[11, 12])
    prepared = inputs.prepare()
    assert (prepared.rows, prepared.longest_prompt, prepared.gpu_memory) == (10, 6, [])
    assert prepared.stop_tokens == [11, 12, EOS]
    assert prepared.kv_bytes_per_token == 2 * 2 * (8 + 8) * 2
    assert prepared.probe.tokens.tolist() == ([3, 1, 10] + [9, 8, 7, 6, 5, 10] * 5)[:32]
    assert prepared.probe.candidates.tolist() == list(range(16))


@pytest.mark.parametrize(
    ("in_file", "in_job", "expected"),
    [
        ({}, {}, None),
        ({"quantization_config": {}}, {}, {}),
        ({"quantization_config": {"quant_method": "fp8"}}, {}, {"quant_method": "fp8"}),
        ({"quantization_config": {"quant_method": "fp8"}}, {"quantization_config": None}, None),
        ({}, {"quantization_config": {}}, {}),
    ],
)
def test_absent_null_and_empty_quantization_differ(inputs, in_file, in_job, expected):
    inputs.edit(**in_file)
    inputs.job["model"] |= in_job
    assert inputs.prepare().quantization_config == expected


def test_random_start_depends_on_the_seed_alone_and_saves_as_an_ordinary_model(inputs):
    first = load_model(str(inputs.model), seed=1).lm_head.weight
    torch.rand(3)
    assert torch.equal(
        load_model(str(inputs.model), seed=1, dtype=torch.bfloat16).lm_head.weight, first.bfloat16()
    )
    assert not torch.equal(load_model(str(inputs.model), seed=2).lm_head.weight, first)
    inputs.save_weights()
    assert "baton_random_init" not in (inputs.model / "config.json").read_text()


def test_missing_weights_are_an_error_without_the_mark(inputs):
    inputs.edit(baton_random_init=False)
    assert "baton_random_init" in inputs.refusal("model.path")
    (inputs.model / "pytorch_model.bin").touch()
    assert "pickled" in inputs.refusal("model.path")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1])])
def test_an_absent_or_cut_shard_is_named(inputs, damage):
    inputs.save_weights(max_shard_size="1MB")
    inputs.prepare()
    shard = max(inputs.model.glob("*.safetensors"))
    damage(shard)
    assert shard.name in inputs.refusal("model.path")


@pytest.mark.parametrize(
    ("replacement", "cause"),
    [({}, "is missing"), ({"model.norm.weight": torch.ones(129)}, "is .129. instead")],
)
def test_weights_that_do_not_fit_are_never_replaced_by_random_ones(inputs, replacement, cause):
    inputs.save_weights()
    tensors = load_file(inputs.model / "model.safetensors")
    kept = {name: tensor.clone() for name, tensor in tensors.items() if name != "model.norm.weight"}
    save_file(kept | replacement, inputs.model / "model.safetensors")
    assert "model.norm.weight" in inputs.refusal("model.path")
    with pytest.raises(ValueError, match=f"model.norm.weight {cause}"):
        load_model(str(inputs.model))


def test_a_models_own_code_is_never_run(inputs):
    (inputs.model / "own.py").write_text(f"open({str(inputs.model / 'ran')!r}, 'w')")
    inputs.edit(model_type="own", auto_map={"AutoConfig": "own.Config"})
    assert "runs no code" in inputs.refusal("model.path")
    assert not (inputs.model / "ran").exists()


def test_a_missing_tokenizer_config_or_folder_is_named(inputs):
    for file in inputs.model.glob("tokenizer*"):
        file.unlink()
    assert "tokenizer" in inputs.refusal("model.path")
    (inputs.model / "config.json").unlink()
    assert "no config.json" in inputs.refusal("model.path")
    inputs.model.rmdir()
    assert "not a folder" in inputs.refusal("model.path")


def test_the_reference_must_share_the_vocabulary(inputs, tmp_path):
    other = Inputs(tmp_path / "other")
    inputs.job["trainer"]["reference_model"] = str(other.model)
    inputs.prepare()
    tokenizer = other.model / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"+"', '"-"'))
    assert "'+' at id 11" in inputs.refusal("trainer.reference_model")
    other.edit(vocab_size=32)
    assert "32 tokens" in inputs.refusal("trainer.reference_model")


def test_byte_order_mark_line_ends_and_blank_lines_change_nothing(inputs):
    inputs.data.write_bytes(
        b'\xef\xbb\xbf\r\n{"prompt": "1", "label": 1}\r\n \r\n{"prompt": "2", "label": "\xe2\x80\xa8"}'
    )
    assert inputs.prepare().rows == 2
    assert inputs.take(0, 3) == [(0, [1]), (1, [2]), (0, [1])]


@pytest.mark.parametrize(
    ("line", "key", "cause"),
    [
        (b'{"prompt": "1", "label": 1', "data.path", "not valid JSON"),
        (b'["1", 1]', "data.path", "not an object"),
        (b'{"prompt": "\xe9", "label": 1}', "data.path", "not UTF-8"),
        (b'{"prompt": "\\ud83d", "label": 1}', "data.path", "half a character"),
        (b'{"prompt": "1", "label": 1, "label": 2}', "data.path", "'label' is repeated"),
        pytest.param(b"[" * 100_000, "data.path", "nested too deeply", id="nesting"),
        (b'{"Prompt": "1", "label": 1}', "data.prompt_key", "did you mean 'Prompt'"),
        (b'{"prompt": "1", "answer": 1}', "data.label_key", "it has 'prompt', 'answer'"),
        (b'{"prompt": " ", "label": 1}', "data.path", "is empty"),
        (b'{"prompt": [], "label": 1}', "data.path", "is empty"),
        (b'{"prompt": 12, "label": 1}', "data.path", "not 12"),
        (b'{"prompt": [{"from": "human"}], "label": 1}', "data.path", "message 1"),
        (b'{"prompt": [{"role": "user", "content": "1"}], "label": 1}', "data.path", "no chat template"),
    ],
)
def test_a_bad_row_is_reported_with_its_line(inputs, line, key, cause):
    inputs.data.write_bytes(GOOD_ROW + b"\n" + line + b"\n" + GOOD_ROW)
    message = inputs.refusal(key)
    assert message.startswith(f"{inputs.data}:3: ")
    assert cause in message


def test_an_overlong_empty_or_absent_file_is_refused(inputs, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 8)
    assert "longer than" in inputs.refusal("data.path")
    inputs.data.write_text("\n")
    assert "no rows" in inputs.refusal("data.path")
    inputs.data.unlink()
    assert "No such file" in inputs.refusal("data.path")


def test_a_prompt_must_fit_the_context_and_the_vocabulary(inputs):
    inputs.edit(max_position_embeddings=7, vocab_size=11, eos_token_id=None)
    inputs.prepare()
    inputs.edit(max_position_embeddings=6)
    assert ":1: the prompt's 3 tokens and 4 new ones" in inputs.refusal("data.path")
    inputs.edit(vocab_size=10)
    assert ":1: the prompt has token id 10 ('=')" in inputs.refusal("data.path")


def test_chat_prompts_get_the_template_and_one_start_token(inputs):
    inputs.job["data"]["chat"] = True
    assert "no chat template" in inputs.refusal("data.chat")
    start = {"<eos>": {"id": "<eos>", "ids": [EOS], "tokens": ["<eos>"]}}
    single = [{"SpecialToken": {"id": "<eos>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    adds_start = {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": start}
    inputs.edit("tokenizer.json", post_processor=adds_start)
    inputs.edit("tokenizer_config.json", chat_template=TEMPLATE)
    inputs.data.write_text('{"prompt": [{"role": "user", "content": "5"}]}\n{"prompt": "5"}')
    inputs.job["data"]["label_key"] = None
    inputs.prepare()
    assert inputs.take(0, 2) == [(0, [EOS, 5, 12, 10]), (1, [EOS, 5, 12, 10])]
    inputs.job["data"]["chat"] = False
    inputs.prepare()
    assert inputs.take(0, 2) == [(0, [EOS, 5, 12, 10]), (1, [EOS, 5])]


def test_each_epoch_is_a_new_seeded_permutation(inputs):
    inputs.data.write_bytes(GOOD_ROW * 20)
    inputs.job["data"]["shuffle"] = True
    inputs.prepare()
    stream = inputs.take(0, 40)
    rows = [row for row, _ in stream]
    assert sorted(rows[:20]) == sorted(rows[20:]) == list(range(20))
    assert rows[:20] != rows[20:]
    assert inputs.take(17, 9) == stream[17:26]
    inputs.job["seed"] = 1
    inputs.prepare()
    assert inputs.take(0, 40) != stream


def test_a_row_is_given_as_typed_and_a_response_without_its_stop_token(inputs):
    inputs.data.write_bytes(GOOD_ROW + b'\n{"prompt": "7", "label": "007", "extra": [7]}')
    inputs.edit(eos_token_id=12)
    task = Task(inputs.job)
    task.row(1).columns["extra"].clear()
    row = task.row(1)
    assert (row.prompt, row.label, row.columns["extra"]) == ("7", "007", [7])
    assert task.decode([0, UNK, 7, 12]) == "07"
    assert task.decode([0, UNK, 7, 12], special=True) == "0<unk>7,"


def test_a_prompt_past_max_prompt_tokens_is_refused(inputs):
    inputs.job["rollout"]["max_prompt_tokens"] = 3
    assert inputs.prepare().longest_prompt == 3
    inputs.job["rollout"]["max_prompt_tokens"] = 2
    assert "has 3 tokens" in inputs.refusal("rollout.max_prompt_tokens")


def test_a_service_needs_no_reward_no_label_and_no_data(inputs):
    inputs.job |= {"served": True, "reward": {"function": None}}
    inputs.data.write_text('{"prompt": "31="}\n')
    assert inputs.prepare().longest_prompt == 3
    inputs.job["data"]["path"] = None
    prepared = inputs.prepare()
    assert prepared.longest_prompt == 512 - 4
    assert len(set(prepared.probe.tokens.tolist())) > 4
    inputs.job["rollout"]["max_prompt_tokens"] = 509
    assert "context of 512" in inputs.refusal("rollout.max_prompt_tokens")
