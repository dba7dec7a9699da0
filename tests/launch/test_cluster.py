"""Optional: `make test ARGS="-m cluster"`.

The first needs root and iproute2. The others need OPEN_MPI, the prefix of an Open MPI.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from launch.checkpoint import read_checkpoint
from recorder import open_run
from support import MPIRUN, run

pytestmark = pytest.mark.cluster
JOB = [sys.executable, "-m", "launch.train", "--config", "cartpole", "--out", "disk/run"]

# Two hosts, each with its own network, name and disk, joined by a cable and to nothing else.
TWO_HOSTS = """
set -e
unshare --net --uts --mount sh -c 'hostname two; mount --bind two disk; touch up; exec sleep 300' &
export OTHER=$!
trap 'kill $OTHER' EXIT
until [ -e up ]; do sleep 0.1; done
rm up
hostname one
mount --bind one disk
ip link add cable type veth peer name cable netns $OTHER
join='ip link set lo up; ip link set cable up; ip address add 10.0.0.$0/24 dev cable'
sh -c "$join" 1
nsenter --target $OTHER --net sh -c "$join" 2
"$@"
"""
REMOTE_SHELL = """#!/bin/sh
while [ "$1" != 10.0.0.2 ]; do shift; done
shift
exec nsenter --target $OTHER --net --uts --mount sh -c "$*"
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
def test_two_hosts_without_a_shared_disk(tmp_path, cli):
    for name in ("one", "two", "disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "rsh").write_text(REMOTE_SHELL)
    (tmp_path / "rsh").chmod(0o755)
    hosts = ["unshare", "--net", "--uts", "--mount", "sh", "-c", TWO_HOSTS, "sh"]
    remote = ["-launcher", "rsh", "-launcher-exec", tmp_path / "rsh", "-iface", "cable"]
    mpirun = [MPIRUN, *remote, "-hosts", "10.0.0.1:2,10.0.0.2:2", "-n", 4]
    over_tcp = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "cable"}
    for flags in (["--total-steps", 3000], ["--total-steps", 6000, "--resume"]):
        result = run([*hosts, *mpirun, *JOB, *flags], cwd=tmp_path, env=over_tcp)
        assert result.returncode == 0, result.stdout + result.stderr
    one, two = tmp_path / "one" / "run", tmp_path / "two" / "run"
    assert sorted(os.listdir(two)) == ["config.toml", "episodes_2.hdf5", "episodes_3.hdf5"]
    assert "missing rank 2" in cli("verify", one, status=1).out
    shutil.copytree(two, one, dirs_exist_ok=True)
    cli("verify", one)
    cli("replay", one)


@pytest.mark.skipif("OPEN_MPI" not in os.environ, reason="set OPEN_MPI to the prefix of one")
def test_open_mpi(tmp_path, cli):
    prefix = Path(os.environ["OPEN_MPI"])
    command = [prefix / "bin" / "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 4, *JOB]
    mismatched = run(command, cwd=tmp_path)  # Python loads the MPICH wheel
    assert mismatched.returncode == 2
    assert mismatched.stderr.count("does not belong to the MPI library") == 1
    own_library = {"MPI4PY_LIBMPI": str(next(prefix.glob("lib*/**/libmpi.so.40")))}
    result = run([*command, "--total-steps", 3000], cwd=tmp_path, env=own_library)
    assert result.returncode == 0, result.stdout + result.stderr
    assert {s.rank for s in open_run(tmp_path / "disk" / "run").summaries} == {0, 1, 2, 3}
    cli("verify", tmp_path / "disk" / "run")


@pytest.mark.skipif("OPEN_MPI" not in os.environ, reason="set OPEN_MPI to the prefix of one")
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGUSR1, 75)]
)
def test_a_signal_to_open_mpi_leaves_a_checkpoint(tmp_path, cli, number, status):
    prefix = Path(os.environ["OPEN_MPI"])
    env = {"MPI4PY_LIBMPI": str(next(prefix.glob("lib*/**/libmpi.so.40")))}
    mpirun = [prefix / "bin" / "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", *JOB]
    # An update takes longer than Open MPI waits, and no periodic checkpoint falls due.
    flags = ["--epochs", "200", "--checkpoint-seconds", "1e6"]
    options = {"cwd": tmp_path, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen([*mpirun, *flags], env=os.environ | env, **options) as job:
        try:
            assert any(line.startswith(b"512/100,000 steps") for line in job.stdout)
            job.send_signal(number)
            job.communicate(timeout=60)
        finally:
            job.kill()
    assert job.returncode == status
    steps = read_checkpoint(tmp_path / "disk" / "run").steps
    assert steps >= 512
    result = run([*mpirun, *flags, "--resume", "--total-steps", steps], cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    cli("verify", tmp_path / "disk" / "run")
