"""`baton serve` on an engine that is a server of its own."""

import pytest
from servers import NO_COMPILER, interpreter_of
from serving import PROMPT, distance, service
from stand_in_servers.server import interpreter_for
from test_vllm_live import tiny_moe

import baton


def stand_in(folder):
    return [f"engine={{kind: vllm, python: {interpreter_for('stand_in_servers.vllm', folder)}}}"]


def live(folder):
    return [f"engine={{kind: vllm, python: {interpreter_of('vllm')}, options: {{enforce_eager: true}}}}"]


@pytest.mark.parametrize("engine", [stand_in, pytest.param(live, marks=pytest.mark.engines)])
def test_vllm_sleeps_aborts_and_is_replaced_within_an_update(tmp_path, monkeypatch, engine):
    for name, value in NO_COMPILER.items():
        monkeypatch.setenv(name, value)
    weights = tiny_moe(tmp_path)
    overrides = (
        f"model={{path: {weights}, dtype: float32}}",
        "rollout={prompts: 1, samples_per_prompt: 2, max_prompt_tokens: 8, max_new_tokens: 400}",
        "faults=[{at: finalize, role: engine, version: 2, action: crash}]",
    )
    with service(tmp_path, *engine(tmp_path), *overrides) as job, baton.Client(job.endpoint) as engines:
        for version in range(3):
            model = baton.load_model(weights, seed=version)
            engines.sleep()
            engines.pause_generation()
            engines.wake_up(["weights"])
            engines.update_weights(model)
            engines.wake_up(["kv_cache"])
            engines.continue_generation()
            (answer,) = engines.generate([PROMPT], max_new_tokens=4, stop_tokens=[])
            assert answer.versions == [version] * 4
            assert distance(model, PROMPT, answer.tokens, answer.logprobs) < 1e-3

        with pytest.raises(baton.JobError, match="the server was planned for 408"):
            engines.generate([PROMPT], max_new_tokens=404)
        pending = engines.begin_generate([PROMPT], stop_tokens=[])
        engines.pause_generation(abort=True)
        assert pending()[0].finish == "aborted"
        engines.sleep(keep_weights=True)
        engines.wake_up()
        engines.continue_generation()
        assert (
            engines.generate([PROMPT], max_new_tokens=4, stop_tokens=[], seeds=[answer.seed])[0].tokens
            == answer.tokens
        )
    assert [row["action"] for row in job.restarts()] == ["restart"]
