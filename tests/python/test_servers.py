"""What a worker makes of a server that misbehaves, and whole jobs on servers. All run on a stand-in."""

from functools import partial

import pytest
import torch
from jobs import HALT, Job, await_condition
from quantized_checkpoints import fp8_config, int_config
from servers import rig_on_stand_in, server_settings
from stand_in_servers.server import answering, cut_short, dying, editing, interpreter_for, stalling
from stand_in_servers.vllm import Vllm
from tiny_models import save_tiny_model
from worker_rig import TAGS, StopEngine, UpdateWeights, WorkerRig, fault, samples

from baton import _messages as wire

FINISH = "POST /finish_weight_update"
FLUSH = "POST /reset_prefix_cache?reset_external=true"
GENERATE = "POST /inference/v1/generate"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def started(folder):
    with rig_on_stand_in(folder, timeout_s=8, bucket_bytes=1 << 16) as rig:
        yield rig


@pytest.fixture
def rig(started):
    started.version = -1
    started.restart_engine([fault("finalize", 50, "drop")])
    assert started.update(sleep=True) is None
    started.train()
    started.server.calls.clear()
    return started


def refusal_at_start(folder, server, **settings):
    rig = WorkerRig(folder, server=server_settings("vllm", url=server.url, **settings))
    try:
        return rig.reply_to(rig.begin_start([0])).message
    finally:
        rig.close()


def test_an_old_release_a_missing_route_other_ranks_and_no_server_are_refused_by_name(folder):
    with Vllm(folder) as server:
        assert "it has 1 ranks, and engine.parallel has 2" in refusal_at_start(
            folder, server, devices=["cpu"] * 2
        )
        server.post_start_weight_update = None
        assert "it has no route /start_weight_update" in refusal_at_start(folder, server)
        server.release = "0.24.0+cpu"
        assert "vLLM failed GET /version: version 0.24.0+cpu is not supported" in refusal_at_start(
            folder, server
        )
    assert "vLLM did not answer GET /health: Connection refused" in refusal_at_start(folder, server)


@pytest.mark.parametrize(
    ("route", "mishap", "finding"),
    [
        (FINISH, answering(500, {"error": {"message": "no room"}}), "status 500: no room"),
        (FINISH, answering(200, {"error": "no room"}), "status 200, with an error inside: no room"),
        (FINISH, answering(200, b'{"message": "fini'), "its reply of 17 bytes is not whole JSON"),
        (FINISH, answering(502, b"\xff<html>\n"), "status 502:  <html>"),
        ("POST /update_weights", answering(200, {}), "its reply has no 'message'"),
        (FLUSH, answering(200, {"success": False}), "status 200, with an error inside"),
        ("POST /v1/completions", answering(200, {"choices": 3}), "a value in its reply has the wrong type"),
    ],
)
def test_a_bad_answer_names_the_server_and_the_call_and_leaves_it_paused(rig, route, mishap, finding):
    rig.server.mishaps[route.partition("?")[0]] = mishap
    assert f"vLLM failed {route}: {finding}" in rig.update()
    rig.assert_gate_is_shut(route)
    rig.do(wire.Sleep(rig.version, ["kv_cache"]))
    assert not rig.server.running.is_set()
    assert rig.retry() is None
    rig.assert_serves(rig.fresh_load())


@pytest.mark.parametrize(
    ("mishap", "finding"),
    [
        (cut_short, f"vLLM did not answer {FINISH}: its reply was cut short"),
        (stalling, f"waited 8s (update.timeout) for vLLM to answer {FINISH}"),
    ],
)
def test_after_a_call_with_no_answer_the_server_gets_no_other_until_it_is_restarted(rig, mishap, finding):
    rig.server.mishaps[FINISH] = mishap
    assert finding in rig.update()
    rig.assert_gate_is_shut(finding)
    assert f"it never answered {FINISH}, so it needs a restart" in rig.retry()
    assert rig.server.calls[-1] == FINISH


def test_a_server_of_several_ranks_gets_no_call_after_an_error(folder):
    with rig_on_stand_in(folder, partial(Vllm, ranks=2), {"devices": ["cpu"] * 2}) as rig:
        rig.server.mishaps[FINISH] = answering(500, {"error": "rank 0 failed"})
        assert "rank 0 failed" in rig.update()
        assert f"it failed {FINISH}, so it needs a restart" in rig.retry()
        assert rig.server.calls[-1] == FINISH


@pytest.mark.parametrize(("temperature", "top_p"), [(0.001, 1.0), (1.0, 0.9)])
def test_sampling_that_vllm_would_change_or_misreport_is_refused(rig, temperature, top_p):
    assert rig.ask(wire.Generate(samples(1), wire.Sampling(4, temperature, top_p, []))).code == "bad_input"
    assert GENERATE not in rig.server.calls


def test_a_server_that_dies_in_an_update_is_named_with_the_call(folder):
    with rig_on_stand_in(folder) as rig:
        rig.server.mishaps["POST /update_weights"] = dying
        assert "vLLM did not answer POST /update_weights: it closed the connection" in rig.update()
        rig.assert_gate_is_shut("/update_weights")
        rig.do(StopEngine())
        assert "Connection refused" in rig.ask(rig.start_engine()).message


def test_the_wake_that_resumes_waits_for_the_checks_in_whatever_order_it_is_asked_for(rig):
    rig.do(wire.Sleep(rig.version, TAGS))
    rig.do(wire.WakeUp(rig.version, TAGS))
    tensors = rig.model.state_dict()
    del tensors["model.norm.weight"]
    assert "missing: model.norm.weight" in rig.update(tensors)
    assert FINISH in rig.server.calls
    rig.do(wire.WakeUp(rig.version, TAGS))
    assert rig.server.asleep == {"kv_cache"}
    assert "POST /resume" not in rig.server.calls
    assert rig.update() is None
    assert rig.server.calls.index("POST /wake_up?tags=kv_cache") > rig.server.calls.index(FINISH)


def test_a_finish_that_was_left_out_and_a_window_that_the_server_lost_are_caught(rig):
    rig.server.mishaps["POST /update_weights"] = answering(200, {"message": "updated"})
    assert "rank 0 reports: model.embed_tokens.weight did not arrive" in rig.update()
    rig.version = 49
    assert "the update was not finished" in rig.update()
    assert not rig.server.running.is_set()


def test_a_failed_probe_pauses_the_server_again(rig):
    rig.server.mishaps[FINISH] = lambda handler, usual: (
        rig.server.model.tensors["lm_head.weight"].neg_(),
        handler.reply(*usual()),
    )
    assert "probe: the engine's log-probabilities are" in rig.update()
    rig.ask(UpdateWeights(rig.version))
    await_condition(lambda: not rig.server.running.is_set(), patience=30)


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (
            {"weight_versions": [{"version": "default"}]},
            "of the weights 'default', and Baton installed 'baton-0'",
        ),
        ({"token_ids": [1, 2]}, "it gave 2 tokens and 4 log-probabilities"),
        ({"logprobs": {"content": [{"logprob": -9999}] * 4}}, "a log-probability is not finite"),
        ({"token_ids": [], "finish_reason": "abort"}, "it ended after 0 of 4 tokens with 'aborted'"),
    ],
)
def test_an_answer_that_cannot_be_trusted_is_an_error_and_no_sample(rig, change, finding):
    rig.server.mishaps[GENERATE] = editing(lambda body: body["choices"][0].update(change))
    reply = rig.ask(rig.generate(count=1))
    assert reply.code == "failed"
    assert f"sample 0 (row 0): vLLM failed {GENERATE}" in reply.message
    assert finding in reply.message


def test_a_request_that_an_abort_missed_is_aborted_again_before_the_pause(rig):
    def arrive_late(handler, usual):
        await_condition(lambda: "POST /abort_requests" in rig.server.calls)
        handler.reply(*usual())

    rig.server.mishaps[GENERATE] = arrive_late
    late = rig.send(rig.generate(count=1, tokens=4000))
    await_condition(lambda: GENERATE in rig.server.calls)
    rig.do(wire.PauseGeneration(rig.version, abort=True))
    assert rig.reply_to(late).samples[0].finish == "aborted"


@pytest.mark.parametrize(
    ("config", "phases"),
    [
        (int_config(symmetric=False), {"restore": "ok", "finalize": "ok"}),
        (fp8_config(), {"restore": "skipped", "finalize": "skipped"}),
    ],
    ids=["int4", "fp8"],
)
def test_quantized_windows_make_a_checkpoint_and_skipped_calls_are_part_of_copy(folder, config, phases):
    with rig_on_stand_in(folder, quantization_config=config, bucket_bytes=1 << 16) as rig:
        for _ in range(2):
            rig.train()
            assert rig.update() is None
            rig.assert_serves(rig.served_logprobs())
        ended = {notice.phase: notice.status for notice in rig.notices if hasattr(notice, "status")}
        assert ended.items() >= phases.items()
        assert rig.server.calls.count(FINISH) == 2
        assert rig.server.calls.count("POST /update_weights") > 2
        assert {tensor.dtype for tensor in rig.server.model.tensors.values()} > {torch.bfloat16}


def launching_a_stand_in(folder):
    python = interpreter_for("stand_in_servers.vllm", folder)
    small = "rollout={prompts: 2, samples_per_prompt: 2, max_new_tokens: 4}"
    return f"engine={{kind: vllm, python: {python}}}", small, "schedule.steps=3"


def test_a_server_of_two_devices_is_launched_with_its_options_and_replaced_when_killed_in_an_update(tmp_path):
    job = Job(
        tmp_path,
        *launching_a_stand_in(tmp_path),
        "engine.options={enforce_eager: true, enable_prefix_caching: false, "
        "tags: [a, 'b; c'], limits: {image: 0}}",
        "engine.parallel.tp=2",
        "cluster.devices=2",
        "trainer.sharding=fsdp2",
        "faults=[{at: finalize, role: engine, version: 2, action: crash}]",
    ).finish(recovers=True)
    (restart,) = job.restarts()
    assert "engine 0 (vLLM) was killed by signal 9" in restart["reason"]
    assert max(job.metric("logprob/mean_abs_diff")) < 0.01
    assert [row["versions"] for row in job.events("step")] == [[0, 0], [1, 1], [2, 2]]
    log = (job.run_dir / "engine-0.log").read_text()
    assert log.count('--enforce-eager --no-enable-prefix-caching --tags a b; c --limits={"image":0}') == 2
    assert "--host=127.0.0.1" in log


def test_an_environment_without_the_server_ends_the_job_with_its_error(tmp_path):
    job = Job(tmp_path, "engine={kind: vllm}", HALT).finish(status=1)
    assert "engine 0 (vLLM) exited with status 1" in job.stderr
    assert "No module named 'vllm'" in job.stderr
