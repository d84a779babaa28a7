"""Functions that were written for slime, verl and TRL, their weighted sum, and the group filter."""

import datetime as dt
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest
from task_rig import EOS, UNK, group, sample

from baton import _messages as wire
from baton._task.rewards.signatures import Parameters

either_keyword = pytest.mark.parametrize("keyword", ["def", "async def"])
CHAT = [{"role": "user", "content": "31"}]


def weighted(task, **weights):
    functions = [{"function": task.function(name), "weight": weight} for name, weight in weights.items()]
    return {"function": None, "functions": functions}


@pytest.mark.parametrize(
    ("parameters", "style"),
    [
        ("sample", "baton"),
        ("args", "baton"),
        ("*args, **kwargs", "baton"),
        ("sample, completions=None, solution_str=None", "baton"),
        ("args, sample, **kwargs", "slime"),
        ("_, sample", "slime"),
        ("args, sample=None", "slime"),
        ("args, samples, **kwargs", "slime_group"),
        ("data_source, solution_str, ground_truth, extra_info=None", "verl"),
        ("data_source=None, solution_str=None, **kwargs", "verl"),
        ("solution_str, ground_truth, **kwargs", "verl"),
        ("completions, **kwargs", "trl"),
        ("prompts, completions, data_source, ground_truth, **kwargs", "trl"),
        ("answer, *, completion_ids, **kwargs", "trl"),
    ],
)
def test_parameters_tell_the_style_also_through_a_decorator(parameters, style):
    function = eval(f"lambda {parameters}: 0")

    def passes_on(*args, **kwargs): ...
    def adapts(sample): ...

    passes_on.__wrapped__ = adapts.__wrapped__ = function
    assert [Parameters(one).style() for one in (function, passes_on, adapts)] == [style, style, "baton"]


@either_keyword
def test_a_slime_function_gets_args_and_a_sample_of_the_class_that_it_imports(task, keyword):
    task.rows({"prompt": "31=", "label": "013", "metadata": {"rm_type": "math"}})
    source = f"""
        from slime.utils.types import Sample
        {keyword} score(args, s: Sample, **kwargs):
            assert isinstance(s, Sample)
            note((s.prompt, s.response, s.label, s.metadata, s.tokens, s.response_length, s.index))
            return {{"points": args.bonus, "cut": s.status is Sample.Status.TRUNCATED, "pred": "13"}}
    """
    task.prepare(source, options={"bonus": 2, "reward_key": "points"})
    scores = task.ask(wire.Score([sample([1, UNK, EOS], 4, finish="stop"), sample([1], 5)]))
    assert scores == wire.Scores([2, 2], metrics={"cut": 0.5})
    assert task.notes()[0] == ascii(
        ("31=", "1<unk>", "013", {"rm_type": "math"}, [3, 1, 10, 1, UNK, EOS], 3, 4)
    )


@pytest.mark.parametrize(
    ("body", "advice"),
    [("args.rm_url", "no 'rm_url'; set it in reward.options"), ("{'acc': 1}", "reward_key")],
)
def test_a_slime_function_is_told_which_option_it_lacks(task, body, advice):
    task.prepare(f"async def score(args, sample): return {body}")
    assert advice in task.score("1").cause


@either_keyword
def test_a_slime_group_function_ranks_its_group(task, keyword):
    source = f"""
        {keyword} score(config, batch):
            ranked = sorted(one.response for one in batch)
            return [ranked.index(one.response) for one in batch][:3]
    """
    task.prepare(source, style="slime_group")
    assert task.score(*"927") == wire.Scores([2, 0, 1])
    short = task.score(*"1234")
    assert short.outcomes == ["error"] * 4
    assert "not a list of 4 rewards" in short.cause


@either_keyword
def test_a_verl_function_gets_its_keywords_with_parquets_types(task, keyword):
    extra = {"when": dt.datetime(2020, 1, 2, 3), "day": dt.date(2020, 1, 2), "span": dt.timedelta(1, 2, 3)}
    extra |= {"raw": b"\xff", "price": Decimal("1.50"), "limit": float("inf")}
    row = {
        "data_source": "sort",
        "prompt": "31=",
        "reward_model": {"ground_truth": "013"},
        "extra_info": extra,
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), file := task.folder / "train.parquet")
    task.job["data"] |= {"path": str(file), "label_key": "reward_model.ground_truth"}
    source = f"""
        {keyword} score(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
            note((data_source, solution_str, ground_truth, extra_info))
            return {{"score": bonus, "acc": solution_str == "13", "pred": solution_str}}
    """
    task.prepare(source, options={"bonus": 3})
    assert task.score([1, UNK, 3], "2", "2", "2") == wire.Scores([3] * 4, metrics={"acc": 0.25})
    assert task.notes()[0] == ascii(
        ("sort", "13", "013", extra | {"num_turns": 2, "rollout_reward_scores": {}})
    )


def test_an_eval_set_has_its_own_ground_truth_and_its_own_size_of_group(task):
    task.rows({"prompt": "31=", "answer": "held", "reward_model": {"ground_truth": "trained"}})
    task.job["data"]["label_key"] = None
    task.job["eval"]["sets"] = [{"name": "held", "path": task.job["data"]["path"], "label_key": "answer"}]
    task.prepare("def score(solution_str, ground_truth): return note(ground_truth) or 1")
    task.score("1")
    task.score("1", eval_set=0)
    assert task.notes() == ["'trained'", "'held'"]
    task.prepare("def score(args, sample): return sample.group_index")
    assert task.ask(wire.Score([sample("1", 6), sample("1", 7)], eval_set=0)).rewards == [3, 3]


@either_keyword
def test_a_trl_function_gets_the_group_by_column(task, keyword):
    task.rows({"prompt": "31=", "label": "13"}, {"prompt": "2=", "label": "2", "level": 4})
    source = f"""
        {keyword} score(completions, level, trainer_state, log_metric, log_extra, **rest):
            steps = trainer_state.global_step, trainer_state.max_steps
            note((completions, level, *steps, sorted(rest.items())))
            log_metric("seen", len(completions))
            log_extra("text", completions)
            return [float(text) for text in completions]
    """
    task.prepare(source)
    assert task.score("13", "2", version=7) == wire.Scores([13, 2], metrics={"seen": 2})
    rest = [("completion_ids", [[1, 3], [2]]), ("label", ["13"] * 2), ("prompts", ["31="] * 2)]
    assert task.notes() == [ascii((["13", "2"], [None, None], 7, 9, rest))]


def test_chat_prompts_give_trl_chat_completions_and_slime_the_templates_text(task):
    task.use_chat_template("{% for m in messages %}{{ m.content }}{% endfor %}=")
    task.rows({"prompt": CHAT, "label": "13"})
    source = """
        def trl(prompts, completions, **_): return [note((prompts, completions)) or 1]
        def slime(args, sample): return note(sample.prompt) or 1
    """
    task.prepare(source, **weighted(task, trl=1, slime=1))
    assert task.score("13").rewards == [2]
    assert task.notes() == [ascii(([CHAT], [[{"role": "assistant", "content": "13"}]])), "'31='"]


@pytest.mark.full
def test_trls_own_rewards_run_unchanged(task):
    source = """
        from trl.rewards import get_repetition_penalty_reward, get_soft_overlong_punishment
        repeats, long = get_repetition_penalty_reward(1), get_soft_overlong_punishment(4, 2)
    """
    task.prepare(source, **weighted(task, repeats=1, long=10))
    assert task.score("12", "11", "123").rewards == [0, -0.5, -5]


def test_functions_combine_by_weight_and_only_trls_none_means_not_applicable(task):
    source = """
        def maths(completions, **_): return [4, None, None, float("nan"), float("inf")]
        def code(completions, **_): return [1, 1, None, 3, 1]
        def judge(sample): return None if sample.response == "0" else {"score": 1, "cost": 2}
    """
    task.prepare(source, **weighted(task, maths=0.5, code=-1))
    scores = task.score(*"01234")
    assert scores.rewards == [1, -1, 0, -3, 0]
    assert scores.outcomes == ["scored", "scored", "none", "scored", "not_finite"]
    assert scores.metrics == {"maths": 4, "code": 1.5}

    task.prepare(source, **weighted(task, code=1, judge=10))
    scores = task.score(*"01234")
    assert (scores.rewards, scores.outcomes[0]) == ([0, 11, 10, 13, 11], "none")
    assert "rewards.py:judge, on row 0, returned None" in scores.cause
    assert scores.metrics == {"code": 1.5, "judge": 1, "judge/cost": 2}


@pytest.mark.parametrize(
    ("source", "reward", "key", "advice"),
    [
        ("def score(completions, lable, **_): ...", {}, "reward.function", "did you mean 'label'"),
        ("def score(solution_str, ground_truth, url): ...", {}, "reward.function", "'url'"),
        ("def score(sample): ...", {"style": "slime"}, "reward.function", "write def score(args, sample)"),
        ("def score(sample): ...", {"options": {"url": "x"}}, "reward.options", "no function takes 'url'"),
        ("def score(solution_str, url=0): ...", {"options": {"uri": "x"}}, "reward.options", "'uri'"),
        ("import slime.rollout", {}, "reward.function", "No module named 'slime.rollout'"),
    ],
)
def test_a_function_that_could_never_be_called_is_refused_up_front(task, source, reward, key, advice):
    assert advice in task.refusal(key, source, **reward)


def test_a_refusal_names_the_entry_of_the_list(task):
    task.refusal("reward.functions[1].function", "def one(sample): ...", **weighted(task, one=1, two=1))


DIGIT_OR_NONE = "score = lambda sample: int(sample.response) or None\n"


def test_equal_rewards_drops_training_groups_that_can_teach_nothing(task):
    task.job["rollout"]["filter"] = "equal_rewards"
    task.job["eval"]["sets"] = [{"name": "held", "path": task.job["data"]["path"]}]
    task.prepare(DIGIT_OR_NONE)
    dropped = {digits: task.score(*digits).filtered for digits in ("112", "111", "110", "000")}
    assert dropped == {"112": False, "111": True, "110": True, "000": False}
    held_out = task.score(*"110", eval_set=0)
    assert not held_out.filtered
    assert "on row 0 of held" in held_out.cause


@pytest.mark.parametrize(
    "source",
    [
        "def keep(samples, rewards): return samples[0].label == '13' and rewards == [2, None]",
        "async def keep(args, samples): return [one.get_reward_value(args) for one in samples] == [2]",
        "def keep(args, samples, **_): return type('Output', (), {'keep': samples[0].reward == 2})",
    ],
)
def test_a_filter_of_the_users_decides(task, source):
    task.job["rollout"]["filter"] = task.function("keep")
    task.prepare(DIGIT_OR_NONE + source)
    assert [task.score(*digits).filtered for digits in ("20", "30")] == [False, True]


def test_a_filter_that_fails_stops_the_job(task):
    task.job["rollout"]["filter"] = task.function("keep")
    assert "keep(samples, rewards)" in task.refusal("rollout.filter", DIGIT_OR_NONE + "def keep(group): ...")
    task.prepare(DIGIT_OR_NONE + "def keep(samples, rewards): ...")
    error = task.ask(wire.Score(group("1")))
    assert "rewards.py:keep, on row 0, returned None, and not True or False" in error.message


def test_a_filter_does_not_wait_for_the_rewards_of_all_later_groups(task):
    task.job["rollout"]["filter"] = task.function("keep")
    task.prepare("""
        import itertools
        calls = itertools.count()
        def score(sample):
            while not (HERE / "go").exists(): time.sleep(0.01)
            return next(calls)
        def keep(samples, rewards): return note(next(calls)) or True
    """)
    asked = [task.send(wire.Score(group(*"1" * size))) for size in (1, 2000)]
    task.ask(wire.TakePrompts(0, 1))
    (task.folder / "go").touch()
    assert [task.reply(number).filtered for number in asked] == [False, False]
    assert int(task.notes()[0]) < 1000
