"""The docs' code blocks. The tests run these, so that a page cannot drift from what works."""

import re

from dev.programs import ROOT


def section(page, heading):
    """The text from the first heading that starts so, up to the next of the second level."""
    text = (ROOT / page).read_text()
    return re.search(rf"^##? {re.escape(heading)}.*?(?=^## |\Z)", text, re.DOTALL | re.MULTILINE)[0]


def blocks(page, heading, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", section(page, heading), re.DOTALL | re.MULTILINE)


def block(page, heading, language="sh"):
    (only,) = blocks(page, heading, language)
    return only


def quoted(page, heading, start):
    """The first `code` in the text that starts so."""
    return re.search(rf"`({re.escape(start)}[^`]*)`", section(page, heading))[1]
