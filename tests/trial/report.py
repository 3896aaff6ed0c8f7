"""The table of checks."""

import contextlib
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cloud import Failed

HOLDS, DIFFERS, FAILED, UNCHECKED = "holds", "DIFFERS", "FAILED", "not checked"


def progress(text: str) -> None:
    # The removal must go on when the terminal has closed.
    with contextlib.suppress(OSError):
        print(f"{text} ...", file=sys.stderr, flush=True)


class Report:
    def __init__(self) -> None:
        # Whole logs and errors, by file name. They are not for pasting.
        self.evidence: dict[str, bytes] = {}
        self.facts: dict[str, str] = {}
        self.rows: list[tuple[str, str, str]] = []

    def check(self, claim: str, holds: object, seen: object) -> None:
        self.rows.append((claim, HOLDS if holds else DIFFERS, str(seen)))

    def expect(self, claim: str, seen: object, *expected: str) -> None:
        self.check(claim, str(seen) in expected, seen)

    def leave(self, claim: str, why: str) -> None:
        self.rows.append((claim, UNCHECKED, why))

    def fail(self, doing: str, why: str) -> None:
        self.rows.append((doing, FAILED, why))
        self.evidence["errors"] = self.evidence.get("errors", b"") + f"{doing}: {why}\n".encode()

    def save_evidence(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="bootseal-trial-"))
        for name, content in self.evidence.items():
            (folder / f"{name}.log").write_bytes(content)
        return folder

    @contextlib.contextmanager
    def step(self, doing: str) -> Iterator[None]:
        """What goes wrong inside becomes a row, so that the steps after it still run."""
        progress(doing)
        try:
            yield
        except (Failed, OSError) as error:
            self.fail(doing, str(error))
        except (LookupError, TypeError, ValueError) as error:
            self.fail(doing, f"an answer of another shape: {error!r}")

    def is_good(self) -> bool:
        return all(result in (HOLDS, UNCHECKED) for _, result, _ in self.rows)

    def __str__(self) -> str:
        facts = [f"- {name}: {cell(value)}" for name, value in self.facts.items()]
        rows = [f"| {claim} | {result} | {cell(seen)} |" for claim, result, seen in self.rows]
        return "\n".join([*facts, "", "| Check | Result | Seen |", "|---|---|---|", *rows])


def cell(text: str) -> str:
    """Fit to paste in public: on one line, and without IDs, logins or signatures."""
    text = re.sub(r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "ID", text)
    text = re.sub(r"[^\s'\"]+@[^\s'\"]+", "USER", text)
    text = re.sub(r"sig=[^&\s\"']+", "sig=HIDDEN", text)
    text = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(text.split())[:600].replace("|", r"\|")
