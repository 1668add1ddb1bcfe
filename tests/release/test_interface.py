"""Every command, flag, preset, config key and Python name of the release is still taken."""

import inspect
import json
import pkgutil

import pytest
import yaml

import hybridcast
from tests.release.cases import RELEASE
from tests.release.interface import ABSENT, flattened, parameters, refusal_of
from tests.running import refusal, succeed

pytestmark = pytest.mark.usefixtures("here")
RELEASED = json.loads((RELEASE / "interface.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_is_listed_and_has_its_help(command):
    assert f"hybridcast {command} " in succeed("--help").out
    assert f"hybridcast {command} " in succeed(f"{command} --help").out


@pytest.mark.parametrize("line", RELEASED["flags"])
def test_a_flag_is_taken(line):
    assert RELEASED["flags"][line] in succeed(line).out


@pytest.mark.parametrize("flag", ["-m", "--multirun"])
def test_a_flag_makes_a_sweep(flag):
    """Each value is checked as a run's own, which ends this sweep before it starts."""
    assert "optimizer.lr=-1: " in refusal(f"train {flag} optimizer.lr=-1,-2")


@pytest.mark.parametrize("line", RELEASED["keys"])
def test_a_preset_takes_all_its_keys(line):
    """Keys are checked before any file is read, so a command that gets to its missing file has had them accepted."""
    assert ABSENT in refusal_of(line, RELEASED["keys"][line])


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("train data=camels", "data.unreleased"),
        ("train data=images", "data.unreleased"),
        ("train model=lstm", "model.unreleased"),
        ("train physics=q10", "model.network.unreleased"),
        ("inspect trainer=gpu", "optimizer.unreleased"),
        ("predict", "unreleased"),
    ],
)
def test_an_unknown_key_is_refused_before_the_missing_file(line, key):
    """The test above rests on this."""
    message = refusal_of(line, [*RELEASED["keys"][line], f"++{key}=1"])
    assert f"There is no key {key}" in message
    assert ABSENT not in message


@pytest.mark.parametrize("preset", RELEASED["hydra"])
def test_a_launcher_or_sweeper_has_all_its_keys(preset):
    config = yaml.safe_load(succeed(f"train {preset} --cfg hydra").out)
    assert set(RELEASED["hydra"][preset]) - set(flattened(config)) == set()


@pytest.mark.parametrize("module", RELEASED["exports"])
def test_a_module_exports_its_names(module):
    assert set(RELEASED["exports"][module]) <= set(pkgutil.resolve_name(module).__all__)


@pytest.mark.parametrize("name", RELEASED["python"])
def test_a_python_name_takes_the_same_calls(name):
    found, released = pkgutil.resolve_name(name), RELEASED["python"][name]
    if released is None:  # An attribute, or a class that users don't construct.
        return
    # An argument that was required may gain a default.
    required = {each["name"] for each in released if each["default"] is None}
    ours = [each | {"default": None} if each["name"] in required else each for each in parameters(found)]
    assert [each for each in released if each not in ours] == []
    by_position = [each for each in released if not each["keyword_only"]]
    assert ours[: len(by_position)] == by_position
    added = [inspect.signature(found).parameters[each["name"]] for each in ours if each not in released]
    assert [each.name for each in added if each.default is each.empty] == []


def test_users_errors_are_exceptions_of_the_public_class():
    with pytest.raises(hybridcast.UserError, match=ABSENT):
        hybridcast.load(ABSENT)


@pytest.mark.parametrize("key", ["window", "levels"])
def test_a_key_that_the_presets_have_gained_can_still_be_added_for_a_network_of_ones_own(key):
    assert hybridcast.compose("model=vit", "model.kind=mine.Network", f"+model.{key}=7")["model"][key] == 7
