"""Weights streamed through real workers on several hosts, judged by arenas and by the bytes on the wires."""

import pytest
import torch
from engine_shards import parallel
from quantized_checkpoints import int_config
from servers import rig_on_stand_in
from sglang_rigs import attached
from tiny_models import save_tiny_model
from worker_rig import SHARDED, STREAMED, TAGS, StopEngine, UpdateWeights, WorkerRig

from baton import _messages as wire

# The chain runs from the trainer through d, which has no engine, and c to b.
HOSTS = ["b", "c", "c", "d", "a"]
FAR, DEPOT, NEIGHBOUR, RELAY, TRAINER = range(5)
ENGINES = FAR, DEPOT, NEIGHBOUR
TIMEOUT_S = 8
# Headers, the list of tensors, and the probe's values.
OVERHEAD_BYTES = 32 << 10


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("model"), "llama", intermediate_size=4096)
    settings = {"hosts": HOSTS, "replicas": len(ENGINES), "timeout_s": TIMEOUT_S, "threads": 1}
    with WorkerRig(folder, separate=True, **settings) as rig:
        rig.model_bytes = 2 * sum(parameter.numel() for parameter in rig.model.parameters())
        yield rig


@pytest.fixture
def rig(started):
    started.hosts.chain = [RELAY, DEPOT, FAR]
    assert started.update() is None
    return started


def replace_all(rig):
    """Leaves no element that a delta would pay for."""
    with torch.no_grad():
        for parameter in rig.model.parameters():
            parameter.normal_(std=0.02)


def nudge(rig, share=0.01):
    """Moves that share of the elements to the next BF16 value."""
    with torch.no_grad():
        for parameter in rig.model.parameters():
            chosen = torch.rand(parameter.shape, device=rig.device) < share
            parameter.copy_((parameter.bfloat16().view(torch.int16) + chosen).view(torch.bfloat16))


def assert_holds_the_trainers_weights(rig, workers):
    for worker in workers:
        arena = rig.arena(worker)
        for name, parameter in rig.model.named_parameters():
            assert parameter.detach().bfloat16().view(torch.uint8).numpy().tobytes() in arena, name


def copy(rig, workers=ENGINES, request=None):
    """Returns the workers' replies, and what each worker sent to other hosts meanwhile."""
    before = {each: each.sent for each in rig.hosts.wires.values()}
    replies = rig.replies_to(rig.send(request or UpdateWeights(rig.version), ranks=workers), workers)
    return replies, {worker: each.sent - before[each] for worker, each in rig.hosts.wires.items()}


def update(rig, workers=ENGINES):
    """Returns what came to each host by its workers' count, and what each worker sent."""
    rig.offer()
    replies, sent = copy(rig, workers)
    assert not [reply for reply in replies if isinstance(reply, wire.Error)]
    assert_holds_the_trainers_weights(rig, workers)
    came = {HOSTS[worker]: {"bytes": 0, "full_bytes": 0} for worker in workers}
    for worker, reply in zip(workers, replies, strict=True):
        for key, count in reply.streamed.items():
            came[HOSTS[worker]][key] += count
    return came, sent


def catch_up(rig, worker):
    """The trainer fails the test if it is asked for anything."""
    usual, rig._serve = rig._serve, lambda *_: pytest.fail("the trainer was asked")
    try:
        (reply,), sent = copy(rig, [worker], rig.hosts.update_for(worker, rig.version, from_trainers=False))
    finally:
        rig._serve = usual
    return reply, sent


def ask(rig, worker, request):
    (reply,) = rig.replies_to(rig.send(request, ranks=[worker]), [worker])
    return reply


def damage_mirror(rig, worker):
    with rig.memory(f"mirror-{TRAINER}", worker) as mirror:
        mirror[len(mirror) // 2] ^= 1


def test_each_byte_enters_a_host_once_and_the_trainers_host_sends_one_copy(rig):
    replace_all(rig)
    came, sent = update(rig)
    assert came == {host: {"bytes": rig.model_bytes, "full_bytes": rig.model_bytes} for host in "bc"}
    for worker in TRAINER, RELAY, DEPOT:
        assert rig.model_bytes < sent[worker] < rig.model_bytes + OVERHEAD_BYTES
    assert sent[FAR] == sent[NEIGHBOUR] == 0


def test_a_change_of_one_element_in_a_hundred_crosses_every_link_in_a_hundredth_of_the_bytes(rig):
    for _ in range(2):
        nudge(rig)
        came, sent = update(rig)
        assert came["b"] == came["c"]
        assert came["b"]["full_bytes"] == rig.model_bytes
        assert 0.005 < came["b"]["bytes"] / rig.model_bytes < 0.01
        for worker in TRAINER, RELAY, DEPOT:
            assert came["b"]["bytes"] < sent[worker] < came["b"]["bytes"] + OVERHEAD_BYTES


def test_a_host_that_missed_a_version_gets_the_next_whole_and_the_others_a_delta(rig):
    nudge(rig)
    update(rig, [DEPOT])
    nudge(rig)
    came, _ = update(rig)
    assert came["b"]["bytes"] == rig.model_bytes
    assert came["c"]["bytes"] < 0.01 * rig.model_bytes


def test_other_bytes_under_the_same_version_replace_the_first(rig):
    nudge(rig)
    rig.version -= 1
    came, _ = update(rig)
    assert came["b"]["bytes"] > 0


@pytest.mark.parametrize("worker", [TRAINER, RELAY, DEPOT])
def test_a_delta_is_never_built_on_a_damaged_base(rig, worker):
    damage_mirror(rig, worker)
    nudge(rig)
    _, sent = update(rig)
    feeder = {TRAINER: TRAINER, RELAY: TRAINER, DEPOT: RELAY}[worker]
    assert 1 << 20 < sent[feeder] < 0.5 * rig.model_bytes


def test_a_mirror_that_is_damaged_before_it_is_read_fails_the_copy(rig):
    replace_all(rig)
    update(rig, [DEPOT])
    damage_mirror(rig, DEPOT)
    assert "in the mirror of worker 1 on c is damaged" in catch_up(rig, NEIGHBOUR)[0].message
    rig.assert_gate_is_shut("damaged", NEIGHBOUR)
    assert "worker 0 on b cannot keep chunk 3 from worker 1 on c" in catch_up(rig, FAR)[0].message
    rig.assert_gate_is_shut("digest", FAR)


def test_a_newcomer_catches_up_from_its_peers_while_the_trainer_is_away_and_the_others_generate(rig):
    replace_all(rig)
    update(rig, [DEPOT, NEIGHBOUR])
    assert ask(rig, DEPOT, wire.ContinueGeneration(rig.version)) == wire.Ok()
    rig.relaunch_worker(FAR)
    rig.workers[TRAINER].suspend()
    try:
        assert ask(rig, FAR, wire.PauseGeneration(rig.version)) == wire.Ok()
        reply, sent = catch_up(rig, FAR)
    finally:
        rig.workers[TRAINER].resume()
    assert reply.streamed["bytes"] == rig.model_bytes
    assert sent[RELAY] == sent[TRAINER] == 0
    assert ask(rig, FAR, wire.ContinueGeneration(rig.version)) == wire.Ok()
    first, second = (ask(rig, worker, rig.generate()).samples[0] for worker in (FAR, DEPOT))
    assert list(first.logprobs) == list(second.logprobs)
    assert set(first.versions) == {rig.version}


def test_a_newcomer_draws_through_mirrors_that_lack_the_round(rig):
    replace_all(rig)
    rig.hosts.chain = [DEPOT]
    update(rig, [DEPOT])
    rig.hosts.chain = [RELAY, FAR]
    reply, sent = catch_up(rig, FAR)
    assert reply.streamed["bytes"] == rig.model_bytes < min(sent[RELAY], sent[TRAINER])
    assert_holds_the_trainers_weights(rig, [FAR])


def test_a_round_that_is_gone_or_never_was_is_refused_and_disturbs_no_other(rig):
    rig.offer()
    copy(rig, [DEPOT])
    now = rig.hosts.round
    rig.hosts.round = now - 1
    error = catch_up(rig, NEIGHBOUR)[0].message
    assert f"worker 1 on c has gone on from round {now - 1} to round {now}" in error
    rig.hosts.round, rig.hosts.chain = now + 1, [FAR]
    assert f"worker 4 on a did not read its trainer in round {now + 1}" in catch_up(rig, FAR)[0].message
    rig.hosts.round, rig.hosts.chain = now, [RELAY, DEPOT]
    assert ask(rig, NEIGHBOUR, wire.PauseGeneration(rig.version)) == wire.Ok()
    assert catch_up(rig, NEIGHBOUR)[0].streamed["bytes"] == 0
    rig.hosts.round = now + 1


def test_a_silent_relay_is_named_by_all_behind_it_and_another_route_succeeds(rig):
    nudge(rig)
    rig.offer()
    rig.workers[RELAY].suspend()
    try:
        for reply in copy(rig)[0]:
            assert "worker 3 on d has not answered worker 1 for 3.2s" in reply.message
        rig.hosts.chain = [DEPOT, FAR]
        came, _ = update(rig)
    finally:
        rig.workers[RELAY].resume()
    assert came["b"]["bytes"] < 0.01 * rig.model_bytes


def test_a_relay_that_was_replaced_and_connections_that_were_lost_cost_no_attempt(rig):
    rig.relaunch_worker(RELAY)
    nudge(rig)
    update(rig)
    for each in rig.hosts.wires.values():
        each.hang_up()
    nudge(rig)
    came, _ = update(rig)
    assert came["b"]["bytes"] < 0.01 * rig.model_bytes


def test_a_trainer_whose_bytes_do_not_match_its_digests_reaches_no_mirror(rig):
    def miscount(rank, request):
        return wire.Filled(rig._publishers[rank].serve(request).digests + 1)

    with rig.trainers_at(1, miscount):
        error = rig.update()
    assert "worker 4 on a cannot read its trainer: what was read is different" in error


@pytest.mark.full
def test_a_worker_whose_engine_is_dead_keeps_the_mirrors_for_the_others(rig):
    nudge(rig)
    rig.offer()
    assert ask(rig, DEPOT, StopEngine()) == wire.Ok()
    replies, _ = copy(rig, [FAR, NEIGHBOUR])
    assert all(reply.streamed["full_bytes"] == rig.model_bytes for reply in replies)
    assert_holds_the_trainers_weights(rig, [FAR, NEIGHBOUR])
    for request in rig.start_engine(), wire.WakeUp(rig.version, TAGS):
        assert ask(rig, DEPOT, request) == wire.Ok()


QUANTIZED = {"quantization_config": int_config(symmetric=False), "sizes": parallel(ranks=2, ep=2)}


@pytest.mark.full
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("settings", "hosts"),
    [
        pytest.param(SHARDED | QUANTIZED, ["a", "b"], id="quantized"),
        pytest.param(
            {"separate": True, "dtype": "float32", "bucket_bytes": 5000}, ["a", "a"], id="fp32_one_host"
        ),
    ],
)
def test_a_stream_gives_the_arenas_that_the_other_transports_give(tmp_path, device, settings, hosts):
    """The model has an FP32 router bias among its BF16 weights."""
    folder = save_tiny_model(tmp_path, "deepseek_v3", n_routed_experts=3, n_group=1, vocab_size=80)
    arenas = []
    for way in None, hosts:
        with WorkerRig(folder, device, hosts=way, **settings) as rig:
            for _ in range(2):
                rig.train()
                assert rig.update() is None
            arenas.append([rig.arena(rank) for rank in range(rig.ranks)])
    assert arenas[0] == arenas[1]


@pytest.mark.parametrize("start", [rig_on_stand_in, attached], ids=["vllm_stand_in", "sglang_stand_in"])
def test_a_server_takes_streamed_weights(tmp_path, start):
    with start(save_tiny_model(tmp_path), **STREAMED) as rig:
        for change in rig.train, lambda: nudge(rig, 0.2):
            change()
            assert rig.update() is None
            rig.assert_serves(rig.fresh_load())
