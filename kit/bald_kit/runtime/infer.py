"""Records each checkpoint's responses. Several workers may share a folder: each claims a checkpoint at a time."""

import gc
from functools import partial

from bald_kit.engine.generation import effective_settings, generate, memory_budget
from bald_kit.engine.models import LoadedBase
from bald_kit.engine.progress import response_bar
from bald_kit.engine.settings import Completion
from bald_kit.runtime.job import Job
from bald_kit.runtime.plan import Plan, Planned, make_plan
from bald_kit.runtime.run_journal import Attempt, Response, RunJournal
from bald_kit.runtime.wanted import describe_changes, refuse_resume
from bald_verify.runtime.cohort import Run, shared_settings
from bald_verify.strict_json import JsonObject
from bald_verify.terminal import note


def _identity(run: Run) -> JsonObject:
    """What may not change once a checkpoint has responses."""
    kept = ("role", "on_length", "base", "adapter", "eos_token_ids", "prompt_tokens_sha256")
    return {**shared_settings(run), **{name: getattr(run, name) for name in kept}}


def _checked_journal(job: Job, planned: Planned) -> RunJournal:
    journal = RunJournal(job.workspace, planned.run.model_id)
    for attempt in journal.attempts:
        if attempt.responses:
            changes = describe_changes(planned.run.model_id, _identity(attempt.run), _identity(planned.run))
            refuse_resume(job.workspace.out, changes)
    return journal


class _Worker:
    def __init__(self, job: Job, plan: Plan) -> None:
        self._job, self._plan = job, plan
        self._loaded: LoadedBase | None = None

    def _base(self, planned: Planned) -> LoadedBase:
        if self._loaded is None or self._loaded.snapshot != planned.base:
            self._loaded = None  # two bases may not fit at once
            gc.collect()
            note(f"loading {planned.base.name} ({self._plan.settings.dtype}, {self._plan.device})")
            self._loaded = LoadedBase(planned.base, self._plan.settings.dtype, self._plan.device)
        return self._loaded

    def _resumable(self, journal: RunJournal, run: Run) -> Attempt | None:
        begun = [attempt for attempt in journal.attempts if attempt.responses]
        for attempt in begun:
            if attempt.run._replace(effective_settings={}) == run:
                note(f"{run.model_id}: resuming after {len(attempt.responses)} responses")
                return attempt
        if begun:
            change = describe_changes(
                run.model_id, begun[-1].run._replace(effective_settings={})._asdict(), run._asdict()
            )
            note(f"{change[0]}. That can change responses, so this unfinished checkpoint starts again")
        return None

    def complete(self, planned: Planned) -> None:
        """Needs the checkpoint's lock."""
        plan, tokenizer, model_id = self._plan, planned.tokenizer, planned.run.model_id
        journal = _checked_journal(self._job, planned)
        if journal.finished(len(plan.prompts)):
            note(f"{model_id}: already finished")
            return
        with self._base(planned).attached(planned.adapter) as model:
            attempt = self._resumable(journal, planned.run)
            if attempt is None:
                budget = memory_budget(plan.device)
                effective = effective_settings(model, tokenizer, plan.settings, memory_budget=budget)
                attempt = journal.start(planned.run._replace(effective_settings=effective), budget)
            finished = [Completion(index, response.token_ids) for index, response in attempt.responses.items()]
            with response_bar(model, model_id, len(plan.prompts), len(finished)) as progress:
                for chunk in generate(
                    model,
                    tokenizer,
                    plan.prompts,
                    plan.settings,
                    finished=finished,
                    memory_budget=attempt.memory_budget,
                    progress=progress,
                ):
                    journal.add(attempt, {c.index: Response(tokenizer.decode(c.token_ids), c.token_ids) for c in chunk})


def infer(job: Job) -> None:
    """Returns once every checkpoint is finished, whoever ran it."""
    job.require_checkpoints()
    plan = make_plan(job)
    for planned in plan.checkpoints:
        _checked_journal(job, planned)
    worker = _Worker(job, plan)
    tasks = {planned.run.model_id: partial(worker.complete, planned) for planned in plan.checkpoints}
    job.workspace.share(tasks, lock_prefix="checkpoint-")
