"""What happens while Django loads."""

import signal
import subprocess
import sys

import psutil
import pytest

from reliable_pubsub import publish
from tests.support.marks import require_package
from tests.support.project import Running
from tools.testbed.ports import free_port

AS_PID_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]


@pytest.fixture
def _namespaces():
    try:
        subprocess.run([*AS_PID_1, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("This system gives us no PID namespace.")


@pytest.mark.usefixtures("_namespaces")
@pytest.mark.parametrize("command", [["run_consumer"], ["pubsub", "relay"]])
def test_as_pid_1_a_sigterm_ends_a_command_that_is_still_loading(project, command):
    project.write("app/models.py", "from app.receivers import *\nnote(None, 'loading')\nwait_at(1)")
    words = [*AS_PID_1, sys.executable, "-m", "django", *command]
    container = Running(words, project.directory / "output", **project._options(None))
    project.processes.append(container)
    assert project.wait_for_notes(1, "loading")[0]["pid"] == 1

    [python] = psutil.Process(container.pid).children()
    python.terminate()

    assert container.wait_for_exit(5) == 128 + signal.SIGTERM


@pytest.mark.parametrize("option", ["--processes=2", "--reload"])
def test_children_leave_django_prometheus_port_to_their_parent(project, option):
    require_package("django-prometheus")
    project.configure(
        extra=f"""
        INSTALLED_APPS.insert(0, "django_prometheus")
        PROMETHEUS_METRICS_EXPORT_ADDRESS = "127.0.0.1"
        PROMETHEUS_METRICS_EXPORT_PORT = {free_port()}
        """
    )
    consumer = project.start("run_consumer", option)
    consumer.wait_for_output("Ready", timeout=20)
    publish("orders", 1)

    project.wait_for_notes(1)
    assert consumer.output.count("EXPORT_PORT serves only this parent") == (option != "--reload")
    assert consumer.stop() == 0
