import subprocess
import sys
from pathlib import Path

import pytest

import mlcls_tf
from mlcls_tf import __main__


def mlcls(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["mlcls", *words])
    with pytest.raises(SystemExit) as stopped:
        __main__.run()
    return stopped.value.code


def test_alone_it_lists_every_binary_without_importing_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "mlcls_tf"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    for path in Path(mlcls_tf.__file__).parents[1].glob("[mt]*_t*/[a-z]*.py"):
        if '__name__ == "__main__"' in path.read_text():
            assert f"\n  {path.stem} " in done.stdout
    assert "\n  train " in done.stdout
    assert " tensorflow" not in done.stderr


@pytest.mark.parametrize("command", __main__.COMMANDS)
def test_each_command_gets_its_own_flags(command, monkeypatch, capsys):
    assert mlcls(monkeypatch, "help", command) == 0
    assert "--flagfile" in capsys.readouterr().out
    assert "Unknown command line flag 'nonsense'" in mlcls(monkeypatch, command, "--nonsense=1")


def test_a_command_takes_arguments(monkeypatch, tmp_path):
    status = mlcls(monkeypatch, "predict", "--model_dir=model", str(tmp_path))
    assert status == f"Error: There are no images in {tmp_path}."


def test_a_misspelt_command_gets_a_suggestion(monkeypatch):
    assert mlcls(monkeypatch, "trian") == "Error: 'trian' is not a command. Did you mean train?"
