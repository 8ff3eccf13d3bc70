"""A machine that kubeadm can make a node of. It has namespaces of its own inside the sandbox's, and a containerd."""

import json
import shutil
from ipaddress import IPv4Address, ip_network
from pathlib import Path
from uuid import uuid4

from dev.processes import Process, output_of, wait_for
from tests.kubelet.sandbox import ip
from tests.pod.disk import NODE_PROGRAMS

_NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")
_HOME = "/var/lib/home"
_PATH = "/var/lib/bin:/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Network:
    """As a context manager, it is a bridge with no route out. The sandbox itself has the first address."""

    def __init__(self, subnet):
        self._addresses = iter(list(ip_network(subnet).hosts()))  # Unlike a generator, threads can share it.
        self.gateway = self.new_address()
        self.bridge = f"lan{self.gateway}"

    def __enter__(self):
        # Without a MAC address of its own, a bridge takes a port's, and loses it with that machine.
        ip(f"link add {self.bridge} address 02:00:00:00:00:01 up type bridge")
        ip(f"address add {self.gateway}/24 dev {self.bridge}")
        return self

    def __exit__(self, *_):
        ip(f"link delete {self.bridge}")

    def new_address(self):
        return str(next(self._addresses))


class Machine:
    """Its /etc, /var/lib and /var/log are folders of the sandbox, so they outlast `power_off`."""

    def __init__(self, name, network, folder, disk):
        self.name, self.user = name, f"system:node:{name}"
        self.etc, self.lib, self.logs = folder / "etc", folder / "lib", folder / "log"
        self.address = network.new_address()
        self._network, self._folder, self._disk = network, folder, disk
        self.logs.mkdir(parents=True)
        for name in ("bin", "home"):
            (self.lib / name).mkdir(parents=True)
        self._write_etc()

    def power_on(self):
        log = self.logs / "containerd.log"
        log.write_text("")
        init = [self._disk / "init", self._folder, self._disk]
        command = ["unshare", *_NAMESPACES, "--mount-proc", "--fork", "--kill-child", *init]
        self._process = Process(command, log, {"PATH": _PATH})
        self._process.wait_for(lambda: "containerd successfully booted" in log.read_text(), self.name, timeout=120)
        pid = self._process.popen.pid
        self._init = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

        self._cable = f"veth{self._init}"
        ip(f"link add {self._cable} master {self._network.bridge} up type veth peer name eth0 netns {self._init}")
        self.shell("ip link set lo up; ip link set eth0 up; echo 1 > /proc/sys/net/ipv4/ip_forward")
        self._configure_address()

        if (self.lib / "kubelet/config.yaml").exists():
            self.shell("systemctl start kubelet")
        if (self.etc / "kube-proxy.conf").exists():
            self.shell("systemctl start kube-proxy")

    def power_off(self):
        if self._process.popen.poll() is None:
            ip(f"link delete {self._cable}")
            self._process.kill()
            wait_for(lambda: not Path(f"/proc/{self._init}").exists(), f"the end of {self.name}", timeout=120)

    def destroy(self):
        """Only its logs and /etc are left. The rest would take memory."""
        self.power_off()
        shutil.rmtree(self.lib, ignore_errors=True)

    def shell(self, script):
        """As root would type it there. It must succeed."""
        enter = ["nsenter", f"--target={self._init}", *_NAMESPACES]
        environment = ["env", "-i", f"--chdir={_HOME}", f"PATH={_PATH}", f"HOME={_HOME}"]
        return output_of(*enter, *environment, "sh", "-ec", script, timeout=600)

    def install(self, version, programs=NODE_PROGRAMS):
        """As a package manager would. It restarts nothing."""
        for name in programs:
            self.shell(f"ln --symbolic --force /opt/{version}/{name} /var/lib/bin/")

    def await_in_kubelet_log(self, text):
        log = self.logs / "kubelet.log"
        wait_for(lambda: log.exists() and text in log.read_text(errors="replace"), f"{text!r} in {log}", timeout=120)

    def take_new_address(self):
        """The kubelet is not told: it goes by the default route."""
        self.address = self._network.new_address()
        self._configure_address()

    def load_images(self, archive):
        self.shell(f"ctr --namespace=k8s.io images import /opt/{archive}-images.tar")

    def add_pod_network(self, kubeconfig):
        """CNI and kube-proxy."""
        subnet = f"10.244.{self.address.split('.')[-1]}.0/24"
        addresses = {"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        (self.etc / "cni/net.d/pods.conflist").write_text(json.dumps(network))
        shutil.copy(kubeconfig, self.etc / "kube-proxy.conf")
        self.shell("systemctl start kube-proxy")

    def _configure_address(self):
        # The MAC address follows from the IP, so that the neighbours' ARP entries are still right after a reboot.
        self.shell(f"ip link set eth0 address 02:00:{IPv4Address(self.address).packed.hex(':')}")
        self.shell(f"ip -4 address flush eth0; ip address add {self.address}/24 dev eth0")
        self.shell(f"ip route add default via {self._network.gateway}")

    def _write_etc(self):
        self.etc.mkdir()
        for name, text in {
            "hostname": self.name,
            "machine-id": uuid4().hex,
            "hosts": "127.0.0.1 localhost",
            "resolv.conf": "nameserver 127.0.0.1",
            "passwd": "root:x:0:0::/run:/bin/sh",
            "group": "root:x:0:",
        }.items():
            (self.etc / name).write_text(f"{text}\n")
        for name in ("os-release", "protocols"):
            shutil.copy(f"/etc/{name}", self.etc)
        shutil.copytree("/etc/alternatives", self.etc / "alternatives", symlinks=True)
