"""`baton init`, `baton schema`, and the help."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from jobs import PROGRAMS, ROOT, baton

COMMANDS = "init", "run", "serve", "check", "plan", "status", "report", "trace", "schema"
JOBS = sorted(file for folder in ("configs", "examples") for file in (ROOT / folder).rglob("*.yaml"))


class Loader(yaml.SafeLoader):
    """Editors read YAML 1.2, in which 1e-6 is a number."""


Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[\d.]+e-?\d+$"), "0123456789")


@pytest.fixture(scope="module")
def complaints():
    from jsonschema import Draft7Validator

    schema = json.loads(baton("schema").stdout)
    Draft7Validator.check_schema(schema)
    return lambda text: [
        error.json_path for error in Draft7Validator(schema).iter_errors(yaml.load(text, Loader))
    ]


def test_the_help_lists_each_command_and_each_has_an_example():
    assert re.findall(r"^  (\w+)  ", baton("--help").stdout, re.MULTILINE) == list(COMMANDS)
    for command in COMMANDS:
        assert f"Example: baton {command} " in baton(command, "--help").stdout


def test_both_programs_have_the_projects_version():
    (version,) = re.findall(r"project\(baton VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    for program in "baton", "baton-worker":
        assert (
            subprocess.check_output([PROGRAMS / program, "--version"], text=True) == f"{program} {version}\n"
        )


def test_init_writes_a_job_that_passes_both_checks_also_with_its_comments_switched_on(tmp_path, complaints):
    folder = tmp_path / "a new földer"
    baton("init", folder)
    assert (folder / "job.schema.json").read_text() == baton("schema").stdout
    text, _, commented = (folder / "job.yaml").read_text().partition("# watch:")
    (folder / "job.yaml").write_text(text + "watch:" + commented.replace("\n# ", "\n"))
    resolved = baton("check", folder / "job.yaml").stdout
    assert "tensorboard: true" in resolved
    assert complaints(resolved) == []


def test_init_replaces_no_file(tmp_path):
    (tmp_path / "rewards.py").write_text("mine")
    assert "has rewards.py already" in baton("init", cwd=tmp_path, status=2).stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    assert "Not a directory" in baton("init", tmp_path / "rewards.py", status=2).stderr


@pytest.mark.parametrize("job", JOBS, ids=lambda job: str(job.relative_to(ROOT)))
def test_every_shipped_job_fits_the_schema(job, complaints):
    assert complaints(job.read_text()) == []


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("trainer: {learning_rat: 1}", "$.trainer"),
        ("rollout: {prompts: 0}", "$.rollout.prompts"),
        ("rollout: {temperature: 0}", "$.rollout.temperature"),
        ("rollout: {timeout: 30}", "$.rollout.timeout"),
        ("cluster: {memory: 3GiBs}", "$.cluster.memory"),
        ("engine: {kind: vlm}", "$.engine.kind"),
        ("faults: [{at: copy, action: fail}]", "$.faults[0]"),
    ],
)
def test_the_schema_refuses_what_baton_refuses(tmp_path, complaints, text, where):
    text = f"model: {{path: {ROOT}/configs/quickstart/model}}\n{text}\n"
    (tmp_path / "job.yaml").write_text(text)
    assert where.removeprefix("$.") in baton("plan", tmp_path / "job.yaml", status=2).stderr
    assert complaints(text) == [where]


def test_the_package_loads_pytorch_only_for_a_name_that_needs_it():
    script = """if True:
        import sys, baton
        assert "torch" not in sys.modules and not hasattr(baton, "absent")
        assert all(getattr(baton, name).__name__ == name for name in baton.__all__)
        assert baton.kernels.to_runtime
    """
    subprocess.run([sys.executable, "-c", script], check=True)
