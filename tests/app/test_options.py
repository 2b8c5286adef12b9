"""The Python functions and the commands are made from one declaration of each option."""

import inspect
import logging

import pytest
import typer

import zqba
from zqba.app.cli import app

# The positional arguments of 0.3.0.
POSITIONAL = {
    "bank": ["images", "surrogate"],
    "check": ["images", "target"],
    "evaluate": ["images", "target"],
    "perturb": ["images"],
    "reproduce": ["profile", "output"],
    "train": ["dataset", "network"],
}


@pytest.mark.parametrize("name", POSITIONAL)
def test_a_command_has_each_keyword_of_its_function_with_the_same_default(name):
    parameters = inspect.signature(getattr(zqba, name)).parameters
    options = {option.name: option for option in typer.main.get_command(app).commands[name].params}
    assert options.keys() - {"fail_under"} == parameters.keys()
    for keyword, option in options.items():
        assert option.help
        if keyword in parameters and not option.required:
            assert option.default == parameters[keyword].default
    positional = [key for key, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == POSITIONAL[name]


def test_a_host_program_can_silence_the_remarks(data, tmp_path, capsys, caplog):
    def replace_output(seed):
        zqba.perturb(data[0], attack="noise", seed=seed, output=tmp_path / "out", progress=False)
        return capsys.readouterr().err

    replace_output(0)
    assert "out.replaced-1" in replace_output(1)
    with caplog.at_level(logging.WARNING, "zqba"):
        assert replace_output(2) == ""


def test_an_error_names_the_keyword_in_python_and_the_option_in_the_command(project, run_command):
    with pytest.raises(zqba.InputError) as refusal:
        zqba.perturb("images", min_ssim=95)
    assert refusal.value.__notes__ == ["In Python, --min-ssim is min_ssim="]
    said = run_command("perturb images --min-ssim 95 -o out", status=2).stderr
    assert "--min-ssim" in said
    assert "min_ssim" not in said


@pytest.mark.parametrize("limit", ["min_ssim", "max_linf"])
def test_a_limit_of_none_is_refused(data, limit):
    with pytest.raises(zqba.InputError, match="not None"):
        zqba.perturb(data[0], **{limit: None})


def test_a_wrong_keyword_is_named_without_any_private_class(data):
    with pytest.raises(TypeError, match=r"^got an unexpected keyword argument 'ssim'"):
        zqba.perturb(data[0], ssim=0.9)


@pytest.mark.parametrize("keyword", ["min_jod", "min_ssim", "weight", "steps", "seed"])
def test_text_in_the_place_of_a_number_is_refused_by_name(keyword, data):
    for function in (zqba.perturb, zqba.Attacker):
        with pytest.raises(zqba.InputError, match=f"{keyword} must be a number, not the text '1'"):
            function(data[0], **{keyword: "1"})
