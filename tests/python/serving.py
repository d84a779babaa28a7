"""Starts `baton serve`, and makes what its tests share."""

import signal
from contextlib import contextmanager

from jobs import ROOT, Job, await_condition
from transformers import AutoTokenizer

import baton

MODEL = ROOT / "configs/quickstart/model"
PROMPT = [6, 3, 1, 1, 10]


@contextmanager
def service(folder, *overrides, **options):
    """A job that waits for trainers at its `endpoint`. SIGTERM must end it well."""
    job = Job(folder, *overrides, command="serve", **options)
    file = job.run_dir / "endpoint"
    try:
        await_condition(lambda: file.exists() or job.process.poll() is not None)
        assert job.process.poll() is None, job.process.communicate()
        job.endpoint = file.read_text().strip()
        yield job
        job.process.send_signal(signal.SIGTERM)
        job.stdout, job.stderr = job.process.communicate(timeout=120)
    finally:
        job.process.kill()
    assert job.process.returncode == 0, job.stderr
    assert job.processes() == []
    assert not file.exists()


def saved_model(folder):
    """The quickstart's model, with weights on disk."""
    baton.load_model(str(MODEL), seed=7).save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return folder


def distance(model, prompt, tokens, logprobs):
    """The largest difference between an engine's log-probabilities and the model's."""
    whole = model.lm_head.weight.new_tensor([prompt + tokens]).long()
    expected = model(whole).logits[0, len(prompt) - 1 : -1].log_softmax(-1)[range(len(tokens)), tokens]
    return (expected - expected.new_tensor(logprobs)).abs().max().item()
