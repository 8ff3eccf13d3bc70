"""Runs pytest where a kubelet can believe that it is root, and yet cannot change the host.

`run` starts `drop_root` (for root only), which becomes `unshare`, which starts `furnish`, which starts pytest.
pytest has its own process ids, and its files are on tmpfs, so however it ends, the kernel removes all that it started.
"""

import os
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from dev.programs import ROOT, MissingProgramError, program

PROGRAMS = (
    *("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm"),
    *("kubelet", "containerd", "containerd-shim-runc-v2", "ctr"),
)
SYSTEM_PROGRAMS = ("unshare", "nsenter", "setpriv", "mount", "ip")

_MARK = "IN_KUBELET_SANDBOX"
_DIE_WITH_PARENT = ("setpriv", "--pdeathsig=KILL")
_NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--mount-proc", "--fork", "--kill-child")
# 65,536 ids, because pods need more than one. The real root is not among them: it could still write the host's sysctls.
_ID_MAP = "0 200000 65536"


def is_inside():
    return _MARK in os.environ and os.getppid() == 1


def run(arguments, **environment):
    """Runs pytest again in the sandbox, and returns its exit status."""
    try:
        for name in (*SYSTEM_PROGRAMS, *PROGRAMS):
            program(name)  # Nothing can be fetched from inside.
    except MissingProgramError as error:
        raise pytest.UsageError(error) from None
    unprivileged = [*_DIE_WITH_PARENT, "unshare", "--user", "--map-root-user", *_NAMESPACES]
    trial = subprocess.run([*unprivileged, "true"], capture_output=True, text=True)
    if trial.returncode:
        raise pytest.UsageError(f"the kubelet's tests need user namespaces: {trial.stderr.strip()}")
    if os.geteuid() == 0:
        command = [*_DIE_WITH_PARENT, "unshare", "--mount", *_calling(drop_root)]
    else:
        command = [*unprivileged, *_calling(furnish)]
    try:
        return subprocess.call([*command, *arguments], env=os.environ | environment | {"PYTHONPATH": str(ROOT)})
    except KeyboardInterrupt:
        return pytest.ExitCode.INTERRUPTED


@contextmanager
def folder_with_logs(tmp_path_factory):
    """Shorter than `tmp_path`, because it holds sockets."""
    if not is_inside():  # pytest calls a conftest's pytest_cmdline_main only if its command line names that folder.
        pytest.fail("a kubelet may run only in its sandbox: use its make target, without -n", pytrace=False)
    folder = tmp_path_factory.mktemp("k")
    yield folder
    # The logs go with the sandbox. pytest shows this if the test failed.
    for log in (log for pattern in ("*.log", "plane/*.log", "pods/*/*/*.log") for log in sorted(folder.glob(pattern))):
        print(f"--- the end of {log.relative_to(folder)}")
        for line in log.read_text(errors="replace").splitlines()[-15:]:
            print(line[:300])


def drop_root(arguments):
    """Python or the checkout may lie in a folder that only root can enter. In this mount namespace, and nowhere
    else, such a folder is replaced by one that holds only what the tests need."""
    needed = _needed()
    for folder in sorted({parent for path in needed for parent in path.parents}):
        if not folder.stat().st_mode & stat.S_IXOTH:
            _cover(folder, needed)
    enter = ["nsenter", f"--user=/proc/self/fd/{_user_namespace()}"]  # It becomes that namespace's root.
    os.execvp(enter[0], [*enter, *_DIE_WITH_PARENT, "unshare", *_NAMESPACES, *_calling(furnish), *arguments])


def furnish(arguments):
    needed, resolv_conf = _needed(), Path("/etc/resolv.conf").resolve()
    for folder in ("/run", "/var/lib", "/var/log"):
        _cover(Path(folder), needed)

    own = Path("/run/resolv.conf")
    own.write_text("nameserver 127.0.0.1\n")
    if resolv_conf.is_relative_to("/run"):  # As with systemd-resolved.
        resolv_conf.parent.mkdir(parents=True, exist_ok=True)
        resolv_conf.touch()
    _mount("--bind", own, resolv_conf)
    ip("link set lo up")

    os.environ.update({_MARK: "1", "HOME": "/run", "TMPDIR": "/run", "PYTHONDONTWRITEBYTECODE": "1"})
    # The shell stays as process 1, and reaps the runtime's orphans.
    os.execvp("sh", ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", "pytest", "-pno:cacheprovider", *arguments])


def ip(command):
    subprocess.run([program("ip"), *command.split()], check=True)


def _user_namespace():
    """A descriptor for a new one. Only a process outside it can map several ids, so a child holds it meanwhile."""
    command = ["unshare", "--user", "sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{child.pid}/{name}").write_text(_ID_MAP)
        descriptor = os.open(f"/proc/{child.pid}/ns/user", os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    return descriptor


def _calling(stage):
    """Not a script: run by hand, outside its namespace, a stage would mount over the host's folders."""
    return [sys.executable, "-Bc", f"import sys, tests.kubelet.sandbox as s; s.{stage.__name__}(sys.argv[1:])"]


def _needed():
    paths = [*ROOT.iterdir(), Path(sys.prefix), Path(sys.base_prefix), *map(program, PROGRAMS)]
    paths += Path(sys.executable).resolve(), Path(sys._base_executable)
    return sorted({form for path in paths if path.exists() for form in (path, path.resolve())})


def _cover(folder, needed):
    """Puts an empty tmpfs on the folder, and brings back the needed paths that this hides."""
    here, umask = Path.cwd(), os.umask(0o022)
    hidden = {path: os.open(path, os.O_PATH) for path in needed if folder in path.parents}
    _mount("--types=tmpfs", "--options=mode=755", "tmpfs", folder)
    for path, descriptor in hidden.items():
        if not path.exists():
            source = Path(f"/proc/self/fd/{descriptor}")
            path.parent.mkdir(parents=True, exist_ok=True)
            (path.mkdir if source.is_dir() else path.touch)()
            _mount("--no-canonicalize", "--rbind", source, path, pass_fds=[descriptor])
        os.close(descriptor)
    os.umask(umask)
    os.chdir(here)


def _mount(*arguments, **options):
    subprocess.run([program("mount"), "--no-mtab", *arguments], check=True, **options)
