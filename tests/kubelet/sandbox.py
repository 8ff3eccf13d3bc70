"""Runs pytest where a kubelet can believe that it is root, and yet cannot change the host.

`run` starts `drop_root` (for root only), which becomes `unshare`, which starts `furnish`, which becomes pytest.
pytest is then process 1 and its files are on tmpfs, so however it ends, the kernel removes all that it started.
"""

import os
import stat
import subprocess
import sys
from pathlib import Path

from dev.programs import ROOT, program

NOBODY = 65534
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "kubelet", "containerd")
SYSTEM_PROGRAMS = ("unshare", "setpriv", "mount", "ip")

_MARK = "IN_KUBELET_SANDBOX"
_NAMESPACES = ("--user", "--map-root-user", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")
_UNSHARE = ("unshare", *_NAMESPACES, "--mount-proc", "--fork", "--kill-child")
_DIE_WITH_PARENT = ("setpriv", "--pdeathsig=KILL")
_AS_NOBODY = (f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")


class SandboxError(Exception):
    pass


def is_inside():
    return _MARK in os.environ and os.getpid() == 1


def run(arguments):
    """Returns pytest's exit status."""
    for name in (*SYSTEM_PROGRAMS, *PROGRAMS):
        program(name)  # Nothing can be fetched from inside.
    trial = subprocess.run([*_enter(), "true"], capture_output=True, text=True)
    if trial.returncode:
        raise SandboxError(f"the kubelet's tests need unprivileged user namespaces: {trial.stderr.strip()}")
    if os.geteuid() == 0:
        command = [*_DIE_WITH_PARENT, "unshare", "--mount", *_calling(drop_root)]
    else:
        command = [*_enter(), *_calling(furnish)]
    return subprocess.call([*command, *arguments], env=os.environ | {"PYTHONPATH": str(ROOT)})


def drop_root(arguments):
    """Python or the checkout may lie in a folder that only root can enter. In this mount namespace, and nowhere
    else, such a folder is replaced by one that holds only what the tests need."""
    needed = _needed()
    for folder in sorted({parent for path in needed for parent in path.parents}):
        if not folder.stat().st_mode & stat.S_IXOTH:
            _cover(folder, needed)
    command = [*_enter(), *_calling(furnish), *arguments]
    os.execvp(command[0], command)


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
    os.execv(sys.executable, [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments])


def ip(command):
    subprocess.run([program("ip"), *command.split()], check=True)


def _enter():
    # A user namespace mapped to the real root could still write the host's sysctls and cgroups.
    return [*_DIE_WITH_PARENT, *(_AS_NOBODY if os.geteuid() == 0 else ()), *_UNSHARE]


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
