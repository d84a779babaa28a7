"""What is particular to SGLang, with a real worker and a stand-in for the server."""

from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from engine_shards import parallel
from jobs import Job, await_condition
from quantized_checkpoints import fp8_config, int_config
from safetensors.torch import load_file
from sglang_rigs import STILL_OPEN, attached, launched
from stand_in_servers.server import answering, cut_short, editing, interpreter_for
from tiny_models import save_tiny_model
from worker_rig import TAGS, StopEngine, WorkerRig, samples, shared_mappings

from baton import _messages as wire

END = 7
CONFIGS = {"bf16": None, "int4": int_config(), "fp8": fp8_config()}
BOTH = ["restore", "finalize"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), eos_token_id=END)


@pytest.fixture(scope="module")
def from_disk(model):
    with attached(model) as rig:
        yield rig


@pytest.fixture
def rig(from_disk):
    assert from_disk.update() is None
    from_disk.server.calls.clear()
    return from_disk


def assert_serves_a_new_version(rig, sleep=False):
    rig.train()
    assert rig.update(sleep=sleep) is None
    rig.assert_serves(rig.served_logprobs())


def posts(rig):
    return [call.removeprefix("POST /") for call in rig.server.calls if call.startswith("POST")]


def refusal_to_start_again(rig):
    rig.do(StopEngine())
    return rig.ask(rig.start_engine()).message


@pytest.mark.parametrize(
    ("dialect", "transport", "config", "hooks"),
    [
        ("session", "tensor", "bf16", BOTH),
        ("session", "tensor", "int4", BOTH),
        ("session", "tensor", "fp8", BOTH),
        ("post_process", "tensor", "bf16", ["finalize"]),
        ("post_process", "tensor", "int4", BOTH),
        ("post_process", "tensor", "fp8", []),
        ("no_hooks", "tensor", "fp8", []),
        ("no_hooks", "disk", "bf16", ["finalize"]),
        ("session", "disk", "fp8", ["finalize"]),
    ],
)
def test_greeting_runs_no_hook_and_each_update_those_that_it_must(model, dialect, transport, config, hooks):
    with attached(model, dialect, transport, quantization_config=CONFIGS[config]) as rig:
        assert (rig.server.hooks, rig.server.in_session, rig.server.running.is_set()) == ([], False, False)
        for sleep in False, True:
            assert_serves_a_new_version(rig, sleep)
        assert rig.server.hooks == hooks * 2


def test_every_rank_gets_each_window_and_its_devices_are_awaited_before_the_next(model):
    sizes = {"parallel": parallel(ranks=2, tp=2), "devices": ["cpu"] * 2}
    with attached(model, "session", "tensor", {"tp_size": 2}, sizes, bucket_bytes=1 << 16) as rig:
        assert_serves_a_new_version(rig)
        calls = posts(rig)
        between = calls[calls.index("begin_weight_update") + 1 : calls.index("end_weight_update")]
        assert len(between) > 2
        assert between == ["update_weights_from_tensor", "release_memory_occupation"] * (len(between) // 2)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"dialect": "no_hooks", "transport": "tensor"}, "cannot finalize .* engine.transport to disk"),
        (
            {"dialect": "no_hooks", "transport": "tensor", "quantization_config": int_config()},
            "neither /begin_weight_update nor /post_process_weights, so it cannot restore",
        ),
        ({"dialect": "post_process", "server": {"sleeps": True}}, "0.5.15.post1 does not say whether it"),
        ({"key": "another"}, "status 401: set SGLANG_ADMIN_API_KEY"),
    ],
)
def test_a_server_that_cannot_do_the_job_is_refused(model, settings, reason):
    with pytest.raises(AssertionError, match=f"SGLang failed GET .*{reason}"), attached(model, **settings):
        pass


def test_a_wrong_version_setting_or_route_is_refused_by_name_before_any_change(model):
    with attached(model, transport="tensor") as rig, pytest.MonkeyPatch.context() as patch:
        rig.server.calls.clear()
        for name, value, reason in [
            ("version", "0.5.14", "version 0.5.14 is not supported. Install one from 0.5.15 up to 1.x"),
            ("version", "2.0.0", "version 2.0.0 is not supported"),
            ("tp_size", 2, "its tp_size is 2, and the job needs 1"),
            ("dtype", "float16", 'its dtype is "float16", and the job needs "bfloat16"'),
            ("speculative_algorithm", "EAGLE", 'its speculative_algorithm is "EAGLE"'),
            ("max_req_input_len", 4095, "room for sequences of 4095 tokens, and the job needs 4096"),
        ]:
            patch.setitem(rig.server.info, name, value)
            assert reason in refusal_to_start_again(rig)
            patch.undo()
        for route in "end_weight_update", "update_weights_from_tensor", "pause_generation":
            patch.setattr(rig.server, f"post_{route}", None)
            assert f"SGLang failed GET /{route}: it has no route /{route}" in refusal_to_start_again(rig)
            patch.undo()
        assert posts(rig) == []


@pytest.mark.parametrize(("dialect", "config"), [("session", "bf16"), ("post_process", "int4")])
def test_an_update_that_was_left_open_is_never_begun_or_ended_again(model, dialect, config):
    with attached(model, dialect, "tensor", quantization_config=CONFIGS[config]) as rig:
        with rig.trainer_failing_at(bucket=1):
            assert "phase copy" in rig.update()
        assert STILL_OPEN in rig.update()
        rig.assert_gate_is_shut(STILL_OPEN)
        assert rig.server.hooks == ["restore"]


def test_a_finalize_that_failed_inside_a_200_is_not_repeated(model):
    with attached(model, "post_process", "tensor") as rig:
        rig.server.mishaps["POST /post_process_weights"] = editing(
            lambda body: body.update(success=False, message="no memory")
        )
        error = "SGLang failed POST /post_process_weights: status 200, with an error inside: no memory"
        assert error in rig.update()
        assert STILL_OPEN in rig.update()
        assert (rig.server.hooks, rig.server.running.is_set()) == (["finalize"], False)


def test_a_job_restarts_an_engine_that_is_left_with_an_open_update(tmp_path):
    python = interpreter_for("stand_in_servers.sglang", tmp_path)
    job = Job(
        tmp_path,
        f"engine={{kind: sglang, python: {python}, transport: tensor, options: {{dialect: session}}}}",
        "rollout={prompts: 2, samples_per_prompt: 2, max_new_tokens: 2}",
        "schedule.steps=2",
        "faults=[{at: finalize, version: 1, action: fail}]",
    ).finish(recovers=True)
    assert [step["versions"] for step in job.events("step")] == [[0, 0], [1, 1]]
    assert STILL_OPEN in str(job.restarts())
    assert (job.run_dir / "engine-0.log").read_text().count("call: /server_info") == 2


def test_an_old_release_gets_no_call_that_would_kill_it_and_dies_of_one(model):
    with launched(model, "no_hooks", "disk", rig=WorkerRig) as rig:
        for request in [wire.WakeUp(0, TAGS)] * 2 + [wire.Sleep(0, TAGS)] * 2 + [wire.WakeUp(0, TAGS)] * 2:
            rig.do(request)
        assert_serves_a_new_version(rig)
        in_flight = rig.send(rig.generate(count=4, tokens=100))
        assert_serves_a_new_version(rig, sleep=True)
        assert len(rig.reply_to(in_flight).samples) == 4
        assert rig.exits() == []

        (server,) = rig.worker.children()
        port = next(flag for flag in server.cmdline() if flag.startswith("--port=")).removeprefix("--port=")
        connection = HTTPConnection("127.0.0.1", int(port))
        connection.request("POST", "/resume_memory_occupation", "{}")
        rig.serve_until(rig.exits)
        connection.close()
        assert "(SGLang) was killed by signal 9" in rig.exits()[0].how
        assert "a resume of what was not released" in rig.exits()[0].how


def test_a_server_that_an_earlier_worker_left_asleep_is_woken(model):
    with attached(model) as rig:
        rig.server.asleep = {"weights"}
        rig.restart_engine()
        assert_serves_a_new_version(rig, sleep=True)


def test_weights_that_it_would_lose_are_not_put_to_sleep(model):
    with attached(model, info={"enable_weights_cpu_backup": False}) as rig:
        assert_serves_a_new_version(rig, sleep=True)
        assert "enable_weights_cpu_backup" in rig.ask(wire.Sleep(0, TAGS, keep_weights=True)).message
        assert "weights" not in rig.server.asleep


@pytest.mark.parametrize("succeeds", [True, False])
def test_the_checkpoint_is_whole_has_no_name_and_is_freed_once_it_is_answered_for(rig, succeeds):
    seen = {}

    def look(handler, usual):
        (seen["file"],) = Path(handler.body["model_path"]).iterdir()
        seen["memory"] = str(seen["file"].readlink().readlink())
        seen["norm"] = load_file(seen["file"])["model.norm.weight"].clone()
        seen["mappings"] = len(shared_mappings(rig.worker))
        handler.reply(*usual()) if succeeds else handler.reply(400, {"success": False, "message": "no"})

    rig.server.mishaps["POST /update_weights_from_disk"] = look
    rig.train()
    assert (rig.update() is None) == succeeds
    assert seen["memory"] == "/memfd:baton (deleted)"
    assert seen["norm"].equal(rig.model.model.norm.weight.bfloat16())
    assert not seen["file"].parent.exists()
    assert len(shared_mappings(rig.worker)) == seen["mappings"] - 1


def test_the_checkpoint_outlasts_rank_0s_answer_where_there_are_other_ranks(model):
    server = {"devices": ["cpu"] * 2, "parallel": parallel(ranks=2, tp=2)}
    folders = []

    def note(handler, usual):
        folders.append(Path(handler.body["model_path"]))
        handler.reply(*usual())

    with attached(model, info={"tp_size": 2}, server=server) as rig:
        rig.server.mishaps["POST /update_weights_from_disk"] = note
        assert rig.update() is None
        assert "model.norm.weight" in load_file(folders[0] / "model.safetensors")
        assert_serves_a_new_version(rig)


def test_an_incomplete_checkpoint_is_never_sent(rig):
    tensors = rig.model.state_dict()
    del tensors["model.norm.weight"]
    assert "model.norm.weight" in rig.update(tensors)
    assert "update_weights_from_disk" not in posts(rig)
    rig.assert_gate_is_shut("model.norm.weight")


@pytest.mark.parametrize(
    ("route", "mishap", "reason"),
    [
        (
            "POST /update_weights_from_disk",
            answering(200, {"success": False, "message": "bad"}),
            "inside: bad",
        ),
        ("POST /update_weights_from_disk", answering(200, b""), "is not whole JSON"),
        ("POST /flush_cache", answering(400, b"Flush cache failed."), "status 400: Flush cache failed."),
        ("GET /model_info", answering(200, {"weight_version": "default"}), 'weight_version "default"'),
        ("POST /generate", cut_short, "did not answer"),
    ],
)
def test_a_bad_reply_names_the_call_and_leaves_the_server_paused(rig, route, mishap, reason):
    rig.server.mishaps[route] = mishap
    error = rig.update()
    assert "SGLang" in error and route in error and reason in error
    rig.assert_gate_is_shut(reason)
    await_condition(lambda: not rig.server.running.is_set())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"weight_version": "theirs"}, "its tokens are of the weights 'theirs'"),
        ({"finish_reason": {"type": "stop", "matched": "NaN happened"}}, "NaN happened"),
        ({"output_token_logprobs": [[None, 1, None]] * 4}, "a log-probability is not finite"),
        ({"output_token_logprobs": [[-1.0, 1, None]]}, "ended after 1 of 4 tokens with 'length'"),
    ],
)
def test_a_flawed_answer_is_an_error(rig, change, reason):
    rig.server.mishaps["POST /generate"] = editing(lambda body: body["meta_info"].update(change))
    assert reason in rig.ask(rig.generate(count=1)).message


@pytest.mark.parametrize("stop_tokens", [[], [3]])
def test_the_models_own_end_token_ends_no_answer_unless_it_is_a_stop_token(rig, stop_tokens):
    answers = rig.do(wire.Generate(samples(8), wire.Sampling(12, 1.0, 1.0, stop_tokens))).samples
    assert any(END in answer.response[:-1] for answer in answers)
    for answer in answers:
        assert len(answer.response) == 12 or answer.response[-1] in stop_tokens
        assert not np.isin(answer.response[:-1], stop_tokens).any()


def test_a_temperature_that_it_would_replace_is_refused(rig):
    refusal = rig.ask(wire.Generate(samples(1), wire.Sampling(4, 1e-7, 1.0, [])))
    assert (refusal.code, posts(rig)) == ("bad_input", [])
    assert "cannot sample at temperature 1e-07" in refusal.message
