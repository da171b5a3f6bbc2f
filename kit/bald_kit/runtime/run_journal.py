"""One checkpoint's responses while they are being generated."""

from dataclasses import dataclass, field
from typing import NamedTuple

from bald_kit.workspace import Workspace
from bald_verify.fields import Fields
from bald_verify.runtime.cohort import Run, read_run


class Response(NamedTuple):
    text: str
    token_ids: list[int]


@dataclass
class Attempt:
    """Responses made under one batch size, hardware and software. Attempts are never mixed."""

    number: int
    run: Run  # its records_sha256 is not yet known
    memory_budget: int
    responses: dict[int, Response] = field(default_factory=dict)  # by the input's position, as they were made


class RunJournal:
    def __init__(self, workspace: Workspace, model_id: str) -> None:
        self._journal = workspace.journal(f"checkpoint-{model_id}")
        self.attempts: list[Attempt] = []
        for entry in self._journal:
            if "run" in entry:
                run = read_run(Fields(entry["run"], str(self._journal.path)))
                self.attempts.append(Attempt(len(self.attempts), run, entry["memory_budget"]))
            else:
                responses = {index: Response(text, token_ids) for index, text, token_ids in entry["responses"]}
                self.attempts[entry["attempt"]].responses.update(responses)

    def finished(self, n_cases: int) -> Attempt | None:
        return next((attempt for attempt in self.attempts if len(attempt.responses) == n_cases), None)

    def start(self, run: Run, memory_budget: int) -> Attempt:
        self._journal.append({"run": run._asdict(), "memory_budget": memory_budget})
        self.attempts.append(Attempt(len(self.attempts), run, memory_budget))
        return self.attempts[-1]

    def add(self, attempt: Attempt, responses: dict[int, Response]) -> None:
        """Saves a chunk whole."""
        chunk = [(index, *response) for index, response in responses.items()]
        self._journal.append({"attempt": attempt.number, "responses": chunk})
        attempt.responses.update(responses)
