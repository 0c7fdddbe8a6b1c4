"""The commands that a run's messages advise, ready to be pasted."""

import shlex
from dataclasses import dataclass


@dataclass(frozen=True)
class Commands:
    run: str  # starts the same run again
    output: str  # what stands for the output on a command line, already quoted
    rerun_form: str = ""  # the deployment that reruns a dataset from the UI

    def rerun(self, dataset: str) -> str:
        command = f"{self.run} --only {shlex.quote(dataset)}"
        if not self.rerun_form:
            return command
        return f"{command}\n  Or in the Prefect UI, run {self.rerun_form} and choose {dataset}."

    def after_rejects(self, dataset: str, *, can_rerun: bool = True) -> str:
        show = f"draftset show {self.output} --dataset {shlex.quote(dataset)} --rejected"
        rerun = f"\n  Once the cause is fixed:  {self.rerun(dataset)}" if can_rerun else ""
        return f"  Read them:  {show}{rerun}"

    @property
    def export(self) -> str:
        return f"draftset export {self.output} --format speculators --to DIR"

    @property
    def publish_partial(self) -> str:
        return f"draftset publish {self.output} --partial"
