"""The hand-off: gives cloud-init what the agent has ordered, from inside cloud-init's process.

It ships with the agent, not the stub, because it depends on cloud-init's internals, and the agent
is in the same image as cloud-init. It decides nothing about secrets: it reports what it saw, in
`evidence`, and the agent decides.
"""

from .ahead import meanwhile
from .stages import attend
from .walk import begin, end

__all__ = ["attend", "begin", "end", "meanwhile"]
