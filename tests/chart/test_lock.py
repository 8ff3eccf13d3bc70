"""The image's lock. tests/image builds from it, and is too slow for every run."""

import re
from configparser import ConfigParser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dev.programs import ROOT


def test_the_lock_satisfies_every_requirement_of_the_program():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lines = (setup["options"]["install_requires"] + setup["options.extras_require"]["cel"]).split("\n")
    locked = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE))
    for requirement in map(Requirement, filter(None, lines)):
        version = locked.get(canonicalize_name(requirement.name))
        assert version, f"{requirement} is not locked; run dev/lock_image.sh"
        assert version in requirement.specifier, f"{requirement} is locked at {version}; run dev/lock_image.sh"
