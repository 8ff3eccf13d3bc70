"""The product's own client, in the test's process."""

from contextlib import aclosing, asynccontextmanager

from csr_approver.kube.auth import kubeconfig
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import Client


@asynccontextmanager
async def connected(path, **options):
    async with aclosing(Client(Credentials(kubeconfig.find(path, None)), **options)) as client:
        yield client
