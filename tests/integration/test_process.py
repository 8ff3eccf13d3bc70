"""The limits of the process itself."""

import resource
import subprocess

import pytest
import urllib3

from dev.api import in_parallel
from dev.approver import DEFAULT_POLICY, SCRIPT
from dev.objects import renewal
from dev.processes import clean_environment, free_port, wait_for

CONTROLLER = SCRIPT, "--policy", DEFAULT_POLICY


def test_sigterm_ends_it_with_an_error_while_nobody_reads_its_log(api, kubeconfig):
    in_parallel(api.file, [renewal(f"n{number}") for number in range(100)])
    command = [*CONTROLLER, "--kubeconfig", kubeconfig, "--metrics-bind-address=0", "--workers=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, pipesize=4096, env=clean_environment()) as process:
        try:
            wait_for(lambda: list(api.states().values()).count("Approved") >= 2, "the pipe to fill")
            process.terminate()
            assert process.wait(30) == 2
        finally:
            process.kill()
    assert "Pending" in api.states().values()


@pytest.mark.parametrize("fault", ["a full disk", "a closed pipe"])
def test_lost_lines_are_counted_and_the_stop_is_an_error_and_nodes_are_still_served(api, kubeconfig, fault):
    def lost():
        text = urllib3.request("GET", f"http://{address}/metrics").data.decode()
        return float(text.partition("\ncsr_approver_log_lines_lost_total ")[2].split()[0])

    def approve_one():
        name = api.file(renewal("n1"))
        wait_for(lambda: api.state(name) == "Approved", "the approval")

    address = f"127.0.0.1:{free_port()}"
    command = [*CONTROLLER, "--kubeconfig", kubeconfig, f"--metrics-bind-address={address}"]
    with open("/dev/full", "w") as full:
        process = subprocess.Popen(
            command, stderr=full if fault == "a full disk" else subprocess.PIPE, env=clean_environment()
        )
    try:
        approve_one()
        if process.stderr:
            assert lost() == 0
            process.stderr.close()
        before = lost()
        approve_one()
        wait_for(lambda: lost() > before, "the count")
        process.terminate()
        assert process.wait(30) == 2
    finally:
        process.kill()
        process.wait()


def test_the_soft_limit_on_open_files_is_raised_and_a_low_hard_one_is_named(kubeconfig, launch, tmp_path):
    (folder := tmp_path / "fleet").mkdir()
    for number in range(10):
        (folder / f"{number}.kubeconfig").symlink_to(kubeconfig)
    enough = launch("--kubeconfig-dir", folder, prefix=["prlimit", "--nofile=30:500"]).ready()
    assert resource.prlimit(enough.popen.pid, resource.RLIMIT_NOFILE) == (500, 500)
    wait_for(lambda: enough.metric("synced") == 10, "every cluster")
    too_few = launch("--kubeconfig-dir", folder, prefix=["prlimit", "--nofile=30:100"])
    assert "but the hard limit is 100" in too_few.await_message("open files")
    wait_for(lambda: "the hard limit is 100" in too_few.get("/readyz")[1], "the probe to say so")
    assert too_few.get("/readyz")[0] == 503
