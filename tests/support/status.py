"""`csr-approver status`, read through its JSON."""

import json
import re

from dev import approver


class Report:
    def __init__(self, *arguments, **options):
        result = approver.run("status", "-o", "json", *arguments, **options)
        assert result.returncode in (0, 1), result.stderr
        self.code, self.json = result.returncode, json.loads(result.stdout)
        self.clusters = {cluster["cluster"]: cluster for cluster in self.json["clusters"]}
        self.problems = [problem for part in (self.json, *self.clusters.values()) for problem in part["problems"]]
        self.kinds = [problem["kind"] for problem in self.problems]
        self.commands = [found for problem in self.problems for found in re.findall("`(.+?)`", problem["message"])]
        self.notes = [note for cluster in self.clusters.values() for note in cluster["notes"]]

    def said(self, kind):
        return "\n".join(problem["message"] for problem in self.problems if problem["kind"] == kind)
