"""The API server's version, which tells a distribution whose labels we cannot trust."""

from typing import Any

from csr_approver.core.api_server import workers_choose_roles
from csr_approver.core.facts import ApiServerVersion, Question, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.facts.source import Fixed, Known, ListFiles, Polled, Source
from csr_approver.kube.client import Client, Json, well_formed
from csr_approver.kube.resources import NODES, Resource


class _VersionPath(Resource):
    """It is no resource, and every user may get it."""

    def path(self, name: str = "") -> str:
        return "/version"


_VERSION = _VersionPath("", "/version")


async def server_version(client: Client) -> str:
    """Raises ApiError."""
    answer = await client.request("get", _VERSION)
    with well_formed(_VERSION):
        return str(answer["gitVersion"])[:100]


class Version(Polled[str]):
    questions = (ApiServerVersion,)

    @classmethod
    def from_files(cls, files: ListFiles, policy: Policy) -> Source:
        """Files have only the kubelets' versions. One that names a distribution stands for the cluster's."""
        versions = []

        def add(node: Json) -> None:
            versions.append(str(((node.get("status") or {}).get("nodeInfo") or {}).get("kubeletVersion") or ""))

        files(NODES, add)
        version = next(filter(workers_choose_roles, versions), "")
        return Fixed(lambda _: version, cls.questions)

    async def read(self) -> str:
        return await server_version(self.connection.client)

    def answer(self, question: Question[Any], found: str, policy: Policy) -> str:
        return found

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        """A cluster keeps its distribution, so one read is enough."""
        known = super().cached(question, request, policy)
        return Known(known.answer) if known and not isinstance(known.answer, Unknown) else known

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[()] | None:
        return None if isinstance(answer, Unknown) else ()
