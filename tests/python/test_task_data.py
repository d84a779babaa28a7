"""Data in each container, evaluation sets, and data too large to tokenize before the start."""

import gzip
import hashlib
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stand_in_hub import hub_with
from test_task import EOS, TEMPLATE, Inputs

from baton._channel import RequestError
from baton._task import prompts
from baton._task.order import row_at
from baton._task.tables import datasets
from baton._task.task import Task

VERL_KEYS = {"label_key": "reward_model.ground_truth"}
VERL_ROWS = [
    {
        "data_source": "sort",
        "prompt": [{"role": "user", "content": digits}],
        "reward_model": {"style": "rule", "ground_truth": truth},
        "extra_info": {"index": index, "day": "2024-01-01", "weights": [0.5], "checked": True},
    }
    for index, (digits, truth) in enumerate([("700", "007"), ("21", "12"), ("3", "3")])
]


def numbered(*numbers):
    return [{"prompt": str(number), "label": number} for number in numbers]


def save_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def save_gzip(path, rows):
    path.write_bytes(gzip.compress(save_jsonl(path, rows).read_bytes()))
    return path


def save_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def save_with_pandas(path, rows):
    frame = pa.Table.from_pylist(rows).to_pandas()
    frame.index = [index**2 for index in range(len(rows))]
    frame.to_parquet(path)
    return path


def save_to_disk(path, rows):
    datasets.Dataset.from_list(rows).save_to_disk(path, num_shards=2)
    return path


def shards_of(save, extension):
    def save_shards(path, rows):
        for name, part in (("train-0", rows[:1]), ("train-1", rows[1:]), ("test-0", rows[:1])):
            save(path / "data" / f"{name}.{extension}", part)
        return path

    return save_shards


CONTAINERS = {
    "jsonl": save_jsonl,
    "gzip": save_gzip,
    "parquet": save_parquet,
    "pandas": save_with_pandas,
    "save_to_disk": save_to_disk,
    "jsonl_shards": shards_of(save_jsonl, "jsonl"),
    "parquet_shards": shards_of(save_parquet, "parquet"),
}


@pytest.fixture
def inputs(tmp_path):
    made = Inputs(tmp_path)
    made.edit("tokenizer_config.json", chat_template=TEMPLATE)
    return made


def start(inputs, path, **keys):
    return Task(inputs.job | {"data": inputs.job["data"] | {"path": str(path), **keys}})


def refusal(key, action, *arguments, **keys):
    with pytest.raises(RequestError) as caught:
        action(*arguments, **keys)
    assert (caught.value.reply.code, caught.value.reply.key) == ("bad_input", key), caught.value
    return str(caught.value)


def labels(task, eval_set=None):
    return [task.row(row, eval_set).label for row in range(task.rows_in(eval_set))]


def digests(task):
    return {each.key: each.digest for each in task.prepared.inputs}


@pytest.mark.parametrize("save", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_rows_as_typed(inputs, tmp_path, save):
    task = start(inputs, save(tmp_path / "my rows", VERL_ROWS), **VERL_KEYS)
    assert labels(task) == ["007", "12", "3"]
    assert json.dumps([task.row(row).columns for row in range(3)]) == json.dumps(VERL_ROWS)
    assert task.prompt_at(1).tokens.tolist() == [EOS, 2, 1, 12, 10]


@pytest.mark.parametrize("save", CONTAINERS.values(), ids=CONTAINERS)
def test_a_range_takes_those_rows_and_counts_in_the_digest(inputs, tmp_path, save):
    path = save(tmp_path / "rows", numbered(0, 1, 2, 3))
    middle, last = start(inputs, f"{path}@[1:-1]"), start(inputs, f"{path}@[2:]")
    assert (labels(middle), labels(last)) == ([1, 2], [2, 3])
    assert digests(middle) != digests(last)
    assert "the whole has 4" in refusal("data.path", start, inputs, f"{path}@[4:]")


def test_each_jsonl_row_keeps_its_own_types_and_a_dot_may_be_in_a_name(inputs):
    values = [7, 7.0, "7", None, 2**70, [1, "a"], {"b": False}]
    save_jsonl(inputs.data, [{"prompt": "1", "a.b": {"c": value}} for value in values])
    assert repr(labels(start(inputs, inputs.data, label_key="a.b.c"))) == repr(values)


def test_the_order_and_the_jsonl_digest_are_those_that_run_folders_hold(inputs):
    assert [row_at(position, 5, 0, True) for position in range(10)] == [3, 0, 2, 1, 4, 1, 0, 3, 4, 2]
    inputs.data.write_text('{"prompt":"1","label":{"z":1.0,"a":"é"}}\n{"prompt":"2","label":NaN}', "utf-8")
    released = rb'{"label": {"a": "\u00e9", "z": 1.0}, "prompt": "1"}{"label": NaN, "prompt": "2"}'
    assert digests(Task(inputs.job))["data.path"] == hashlib.sha256(released).hexdigest()


@pytest.mark.parametrize("save", [save_jsonl, save_parquet])
def test_an_edit_reaches_the_next_start_and_not_a_running_job(inputs, save):
    running = start(inputs, save(inputs.data, numbered(1, 2)))
    written = inputs.data.stat().st_mtime_ns
    os.utime(save(inputs.data, numbered(3, 4)), ns=(written, written))
    later = Task(inputs.job)
    assert (labels(running), labels(later)) == ([1, 2], [3, 4])
    assert digests(running) != digests(later)


@pytest.mark.parametrize(
    ("prompt", "key", "cause"),
    [(None, "data.path", "not null"), (" ", "data.path", "is empty"), ("1" * 509, "data.path", "509 tokens")],
)
def test_a_bad_row_of_a_table_is_reported_with_its_file_and_number(inputs, tmp_path, prompt, key, cause):
    path = CONTAINERS["parquet_shards"](
        tmp_path / "rows", [*numbered(0, 1, 2), {"prompt": prompt, "label": 3}]
    )
    message = refusal(key, start, inputs, f"{path}@[2:]")
    assert message.startswith(f"{path}/data/train-1.parquet: row 2 (counted from 0): ")
    assert cause in message


@pytest.mark.parametrize("save", [save_jsonl, save_parquet])
def test_a_missing_column_is_reported_with_the_one_that_was_meant(inputs, save):
    save(inputs.data, VERL_ROWS)
    assert "'reward_model.ground_truth'" in refusal("data.label_key", Task, inputs.job)
    message = refusal("data.prompt_key", start, inputs, inputs.data, prompt_key="prompts", **VERL_KEYS)
    assert "did you mean 'prompt'" in message


def test_a_table_that_is_cut_empty_or_not_text_is_refused(inputs, tmp_path):
    inputs.data.write_bytes(save_parquet(inputs.data, numbered(1)).read_bytes()[:-9])
    assert f"cannot read {inputs.data}" in refusal("data.path", Task, inputs.job)
    pq.write_table(pa.Table.from_pylist(numbered(1)).slice(0, 0), inputs.data)
    assert "no rows" in refusal("data.path", Task, inputs.job)
    pictures = datasets.Dataset.from_list([{"prompt": "1", "label": 1, "images": []}])
    pictures.cast_column("images", datasets.List(datasets.Image())).to_parquet(inputs.data)
    assert "'images' holds images" in refusal("data.path", Task, inputs.job)
    (tmp_path / "sheets").mkdir()
    (tmp_path / "sheets/train.csv").write_text("prompt,label\n1,007\n")
    assert "csv files" in refusal("data.path", start, inputs, tmp_path / "sheets")


def test_a_split_is_chosen_or_refused(inputs, tmp_path):
    splits = {"train": numbered(1), "test": numbered(2), "validation": numbered(3)}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})
    saved.save_to_disk(tmp_path / "saved")
    for name, rows in splits.items():
        save_jsonl(tmp_path / "files" / f"{name}.jsonl", rows)
    for path in (tmp_path / "saved", tmp_path / "files"):
        inputs.job["eval"] = {"sets": [{"path": str(path)}, {"path": str(path), "split": "validation"}]}
        task = start(inputs, path)
        assert [labels(task, eval_set) for eval_set in (None, 0, 1)] == [[1], [2], [3]]
        assert "did you mean 'train'" in refusal("data.split", start, inputs, path, split="trian")
        assert "no subset" in refusal("data.subset", start, inputs, path, subset="hard")
    assert "one file" in refusal("data.split", start, inputs, inputs.data, split="train")


@pytest.mark.parametrize(
    ("taken", "stray"),
    [
        (["test.jsonl"], "prompts.jsonl"),
        (["code_train.jsonl"], "math.jsonl"),
        (["train-0.parquet", "train-1.parquet"], "train-2.jsonl"),
    ],
)
def test_no_file_of_a_folder_is_left_out_unless_its_card_says_so(inputs, tmp_path, taken, stray):
    folder = tmp_path / "set"
    for name in [*taken, stray]:
        (save_jsonl if name.endswith("jsonl") else save_parquet)(folder / name, numbered(1))
    assert f"{stray} would be left out" in refusal("data.path", start, inputs, folder)
    (folder / "README.md").write_text(f"---\nconfigs:\n- config_name: default\n  data_files: {taken}\n---\n")
    assert labels(start(inputs, folder)) == [1] * len(taken)


def test_a_row_of_a_table_without_its_label_is_refused(inputs, tmp_path):
    file = save_parquet(tmp_path / "rows.parquet", [*numbered(1), {"prompt": "2"}])
    assert "row 1 (counted from 0): the row has no value" in refusal("data.label_key", start, inputs, file)


def run_python(script, **variables):
    command = [sys.executable, "-c", f"from baton._task.data import DataSet\n{script}"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_of_a_hub_data_set_only_the_subset_and_split_are_fetched(tmp_path):
    folder = tmp_path / "repository"
    for name, number in (("easy/train", 1), ("hard/train", 2), ("hard/test", 3)):
        save_parquet(folder / f"{name}.parquet", numbered(number))
    configs = [{"config_name": name, "data_dir": name} for name in ("easy", "hard")]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    script = """for path, subset in ("owner/set", "hard"), ("owner/set", None), ("owner/gone", None):
        try:
            data = DataSet(dict(path=path, subset=subset, prompt_key="prompt", label_key=None), "data")
            print(len(data), data[0].prompt)
        except Exception as error:
            print(error.reply.key, error)"""
    with hub_with("owner/set", folder) as (address, fetched):
        chosen, unchosen, gone = run_python(
            script, HF_ENDPOINT=address, HF_HOME=str(tmp_path / "cache"), HF_HUB_OFFLINE="0"
        )
    assert chosen == "1 2"
    assert [name for name in fetched if name.endswith(".parquet")] == ["hard/train.parquet"]
    assert unchosen == "data.subset owner/set has several subsets; give one of 'easy', 'hard'"
    assert gone.startswith("data.path cannot read owner/gone")


def test_jsonl_is_read_without_the_table_libraries(inputs):
    script = f"DataSet({inputs.job['data']}, 'data'); import sys; print(*sys.modules, sep='\\n')"
    assert {"datasets", "pyarrow", "json"} & set(run_python(script)) == {"json"}


def test_tools_reach_the_template_as_a_list_or_as_json_text(inputs):
    tools = [{"name": "5"}, {"name": "6"}]
    rows = [{"prompt": "1", "label": 1, "tools": value} for value in (tools, json.dumps(tools), None)]
    path, keys = save_jsonl(inputs.data, rows), {"tools_key": "tools", "chat": True}
    assert "leave out the tools" in refusal("data.tools_key", start, inputs, path, **keys)
    inputs.edit("tokenizer_config.json", chat_template="{% for t in tools or [] %}{{ t.name }}{% endfor %}=")
    task = start(inputs, path, **keys)
    assert [task.prompt_at(row).tokens.tolist() for row in range(3)] == [[5, 6, 10], [5, 6, 10], [10]]
    assert "data.chat" in refusal("data.tools_key", start, inputs, path, tools_key="tools")
    assert "no row" in refusal("data.tools_key", start, inputs, path, tools_key="tool")
    save_jsonl(path, [rows[0], rows[0] | {"tools": "[{"}])
    assert ":2: the text in 'tools' is not valid JSON" in refusal("data.path", start, inputs, path, **keys)


def test_a_table_adds_no_null_keys_to_messages(inputs):
    messages = [{"role": "system", "content": "1", "name": "a"}, {"role": "user", "content": "2"}]
    assert (
        start(inputs, save_parquet(inputs.data, [{"prompt": messages, "label": 1}])).row(0).prompt == messages
    )


def test_eval_sets_have_their_own_rows_keys_and_digests_and_are_not_shuffled(inputs, tmp_path):
    held_out = save_jsonl(tmp_path / "a.jsonl", numbered(*range(9), 1234567))
    verl = save_parquet(tmp_path / "b.parquet", VERL_ROWS[1:])
    inputs.job["data"]["shuffle"] = True
    inputs.job["eval"] = {"sets": [{"path": str(held_out)}, {"path": str(verl), **VERL_KEYS}]}
    task = Task(inputs.job)
    assert (task.prepared.rows, task.prepared.eval_rows, task.prepared.longest_prompt) == (1, [10, 2], 7)
    assert [task.prompt_at(row, 0).tokens.tolist() for row in range(9)] == [[row] for row in range(9)]
    assert labels(task, 1) == ["12", "3"]
    for row, eval_set in ((10, 0), (0, 2)):
        with pytest.raises(RequestError, match="has no"):
            task.prompt_at(row, eval_set)

    save_jsonl(held_out, numbered(1))
    changed = digests(Task(inputs.job)).items() - digests(task).items()
    assert [key for key, _ in changed] == ["eval.sets[0].path"]
    save_jsonl(held_out, numbered(1, 10**509))
    assert f"{held_out}:2: " in refusal("eval.sets[0].path", Task, inputs.job)
    save_jsonl(held_out, [{"prompt": "1"}])
    assert f"{held_out}:1: " in refusal("eval.sets[0].label_key", Task, inputs.job)


@pytest.fixture
def surveyed(inputs, monkeypatch):
    """Data of 100 rows then counts as too large to tokenize whole."""
    monkeypatch.setattr(prompts, "MOST_ROWS_TOKENIZED_WHOLE", 10)
    monkeypatch.setattr(prompts, "ROWS_SURVEYED", 3)
    return inputs


def test_of_large_data_every_rows_form_and_the_longest_prompts_are_checked_at_the_start(surveyed):
    rows = numbered(*range(100))
    rows[41]["prompt"] = "1" * 40
    assert start(surveyed, save_jsonl(surveyed.data, rows)).prepared.longest_prompt == 40
    for prompt, cause in (("1" * 509, "509 tokens"), ("", "is empty")):
        rows[41]["prompt"] = prompt
        message = refusal("data.path", start, surveyed, save_jsonl(surveyed.data, rows))
        assert ":42: " in message
        assert cause in message


def test_a_prompt_with_few_bytes_and_many_tokens_has_room_or_stops_the_job_when_it_is_taken(surveyed):
    rows = [{"prompt": "<eos><eos>", "label": 0} for _ in range(100)]
    rows[41]["prompt"] = "123456789"
    task = start(surveyed, save_jsonl(surveyed.data, rows))
    assert len(task.prompt_at(41).tokens) == 9 <= task.prepared.longest_prompt
    surveyed.job["rollout"]["max_prompt_tokens"] = 8
    assert ":42: the prompt has 9 tokens" in refusal(
        "rollout.max_prompt_tokens", Task(surveyed.job).prompt_at, 41
    )
