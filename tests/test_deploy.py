"""What can be checked of deploy/ without a container engine."""

import json
import re
import subprocess
import sys
from pathlib import Path

import typer
import yaml
from servers.process import program

from loadbay.cli import app

DEPLOY = Path(__file__).parents[1] / "deploy"


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "loadbay.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/loadbay/bin/loadbay", sys.executable))
    done = subprocess.run([program("systemd-analyze", "systemd"), "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr


def test_the_image_copies_files_that_exist_and_all_commands_parse():
    image, services = (
        (DEPLOY / "Dockerfile").read_text(),
        yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"],
    )
    copied = [name for line in re.findall("COPY (.*) ", image) for name in line.split()]
    assert copied and all((DEPLOY.parent / name).exists() for name in copied)
    calls = [json.loads(re.search("CMD (.*)", image)[1]), services["portal"]["command"], services["worker"]["command"]]
    calls.append(re.search("bin/loadbay (.*)", (DEPLOY / "loadbay.service").read_text())[1].split())
    for name, *options in calls:
        assert typer.main.get_command(app).commands[name].make_context(name, options).params
