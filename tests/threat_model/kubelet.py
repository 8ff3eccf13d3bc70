"""An honest kubelet: it joins, registers its Node, and then asks for a serving certificate."""

import math

from tests.threat_model.cluster import MINUTE, SILENT_AFTER, node_user, token

SHARED_TOKEN = token("shared")
_ASKS_AGAIN_AFTER = {"": 15 * MINUTE, "Denied": 30}


class Kubelet:
    def __init__(self, cluster, host):
        self.cluster, self.host = cluster, host
        self.name = cluster.node_name(host.name)
        self.ip = host.ip
        self.is_wanted = False  # whether the operator expects this machine to be a node
        self.off_since = self.off_until = 0
        self.erase_disk()

    def erase_disk(self):
        self.token = SHARED_TOKEN
        self.has_identity = self.has_serving_certificate = self.must_renew = False
        self.csr = None  # the one that it waits for

    def restart(self):
        """It has not stored the key of the request that it waits for, and makes a new one."""
        self.csr = None

    def power_off(self, seconds):
        self.restart()
        if self.is_on:
            self.off_since = self.cluster.now
        self.off_until = self.cluster.now + seconds

    @property
    def addresses(self):
        return (self.host.name, self.host.fqdn, self.ip)

    @property
    def is_on(self):
        return self.cluster.now >= self.off_until

    @property
    def is_served(self):
        return self.has_identity and self.has_serving_certificate and not self.must_renew

    @property
    def next_step(self):
        """When it does something, if nothing else happens until then."""
        times = [self.off_until, self.off_since + SILENT_AFTER]
        if self.csr and self.csr.verdict != "Approved":
            times.append(self._gives_up_at)
        return min((time for time in times if time > self.cluster.now), default=math.inf)

    @property
    def _gives_up_at(self):
        return (self.csr.decided or self.csr.request.created) + _ASKS_AGAIN_AFTER[self.csr.verdict]

    def step(self):
        cluster = self.cluster
        if not self.is_on:
            if cluster.now == self.off_since + SILENT_AFTER and self.name in cluster.nodes:
                cluster.write_node(self.name, is_live=False)  # as the node controller does
        elif self.is_wanted:
            if self.csr and self.csr.verdict == "Approved":
                self._store_certificate()
            if self.has_identity:
                self._report()
            if not self.is_served and (not self.csr or cluster.now >= self._gives_up_at):
                self.csr = cluster.file(self._next_request())

    def _store_certificate(self):
        if self.csr.is_serving:
            self.has_serving_certificate = True
        else:
            self.has_identity, self.must_renew = True, False
        self.csr = None

    def _report(self):
        fields = {"addresses": self.addresses, "provider_id": self.host.provider_id, "is_live": True}
        if self.host.is_control_plane:  # kubeadm does this.
            fields["has_role_label"] = True
            self.cluster.api_servers.add(self.host)
        self.cluster.write_node(self.name, **fields)

    def _next_request(self):
        if not self.has_identity:
            return self.cluster.client_csr(self.name, self.token, is_honest=True)
        if self.must_renew:
            return self.cluster.client_csr(self.name, node_user(self.name), is_honest=True)
        return self.cluster.serving_csr(self.name, self.addresses, is_honest=True)
