"""Loads the hand-off. The agent puts this where every stub's glue looks for it."""

import sys

sys.path.append("/etc/bootseal/state")
try:
    from bootseal_handoff import attend, begin, end, meanwhile  # noqa: F401
finally:
    sys.path.remove("/etc/bootseal/state")
