"""The digests by which a resume tells that the data or a model has changed."""

import os
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from test_task import Inputs

from baton._task import inputs as digests

ROWS = b'{"prompt": "31=", "label": "13"}\n{"prompt": "42=", "label": "24"}\n'


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Inputs(tmp_path)


def digests_of(inputs):
    return {each.key: each.digest for each in inputs.prepare().inputs}


def changed_by(inputs, change):
    before = digests_of(inputs)
    change()
    return [key for key, digest in digests_of(inputs).items() if before[key] != digest]


def nudge_a_weight(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["model.norm.weight"][0] += 1
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def test_the_data_counts_as_it_is_parsed(inputs):
    windows = b"\xef\xbb\xbf" + ROWS.replace(b"\n", b"\r\n\r\n").replace(b": ", b":")
    reordered = b"\n".join(reversed(ROWS.splitlines()))
    for text, changed in (
        (windows, []),
        (reordered, ["data.path"]),
        (ROWS.replace(b"24", b"25"), ["data.path"]),
    ):
        inputs.data.write_bytes(ROWS)
        assert changed_by(inputs, lambda text=text: inputs.data.write_bytes(text)) == changed


def test_a_model_counts_by_its_config_tokenizer_template_and_weights(inputs):
    for change in (
        inputs.save_weights,
        lambda: nudge_a_weight(inputs.model),
        lambda: inputs.edit(rms_norm_eps=1e-3),
        lambda: inputs.edit("tokenizer_config.json", add_bos_token=True),
        lambda: (inputs.model / "chat_template.jinja").write_text("{{ messages }}"),
    ):
        assert changed_by(inputs, change) == ["model.path"]


def test_a_copy_in_other_files_and_with_notes_is_the_same_model(inputs, tmp_path):
    inputs.save_weights()

    def move():
        inputs.save_weights(max_shard_size="1MB")
        (inputs.model / "model.safetensors").unlink()
        (inputs.model / "results.json").write_text("{}")
        inputs.job["model"]["path"] = str(shutil.copytree(inputs.model, tmp_path / "copy"))

    assert changed_by(inputs, move) == []


def test_each_model_has_its_own_key_and_unused_weights_do_not_count(inputs, tmp_path):
    inputs.save_weights()
    trained, reference = (shutil.copytree(inputs.model, tmp_path / name) for name in ("trained", "reference"))
    inputs.job["model"]["train_path"], inputs.job["trainer"]["reference_model"] = str(trained), str(reference)
    assert changed_by(inputs, lambda: nudge_a_weight(trained)) == ["model.train_path"]
    assert changed_by(inputs, lambda: nudge_a_weight(reference)) == ["trainer.reference_model"]
    assert changed_by(inputs, lambda: nudge_a_weight(inputs.model)) == []


def test_of_a_large_model_a_little_of_every_tensor_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_READ_WHOLE_BYTES", 0)
    monkeypatch.setattr(digests, "_BYTES_PER_BLOCK", 1 << 18)
    pread, lengths = os.pread, []
    monkeypatch.setattr(os, "pread", lambda *given: lengths.append(given[1]) or pread(*given))
    tensors = {"large": torch.zeros(1 << 18), "middling": torch.zeros(1 << 12), "small": torch.zeros(3)}

    def digest(**changes):
        save_file(tensors | changes, tmp_path / "model.safetensors")
        return digests.model_digest(tmp_path, weights=True)

    found = {digest()}
    assert sorted(lengths) == [12, *[4096] * 6]
    found |= {digest(**{name: tensor + 1}) for name, tensor in tensors.items()}
    found |= {digest(large=(torch.arange(1 << 18) > 3 << 16).float()), digest(small=torch.zeros(3, 1))}
    assert len(found) == 6
