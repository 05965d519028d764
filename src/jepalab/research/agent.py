"""`research loop`: have an agent plan and edit, judge the edit, and go again."""

import contextlib
import logging
import os
import subprocess
import time
from collections import Counter
from typing import Any

from jepalab.arguments import checked
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, write_atomically
from jepalab.research import rules
from jepalab.research.harness import OutOfTime, Runner
from jepalab.research.ledger import Trial
from jepalab.research.processes import last_line, supervised
from jepalab.research.standing import status
from jepalab.research.trial import run_trial
from jepalab.research.workspace import PLAN, PROGRAM, RECIPE, Workspace

_LOG = "agent.log"
_LONGEST_PAUSE = 900
_NOT_FOUND = (126, 127)  # the shell's statuses for a command that it cannot start

_PROMPT = """You are improving a JEPA recipe in this folder. Read {program} and follow it, with one
change: do one experiment's planning and editing, and then stop. Rewrite {plan}, edit {recipe}, and
do not run `jepalab research try`; that is done for you. Nobody is here to answer questions.
To check that the edit runs, use exactly this command: `python3 {recipe} --seconds 2`.

{verdict}

Trials so far, oldest first. Do not repeat an idea; `git show COMMIT` has each edit.

{ledger}
"""

log = logging.getLogger(__name__)


@checked
def loop(
    folder: AnyPath = ".",
    *,
    agent: str,
    hours: float = 8,
    trials: int | None = None,
    agent_minutes: float = 20,
    seed: int | None = None,
    runner: Runner | None = None,
) -> dict[str, Any]:
    """Run until `hours` have passed or `trials` edits are judged.

    `agent` is a shell command, run in the workspace. It gets its instructions on standard input,
    and the same in the file that `$JEPALAB_PROMPT` names.
    """
    check_range("`hours=`", hours, 1e-5, 24 * 365)
    check_range("`agent_minutes=`", agent_minutes, 1e-3, 24 * 60)
    check_range("`trials=`", 1 if trials is None else trials, 1, 10**6)
    if not agent.strip() or "\0" in agent:
        raise InputError("`agent=` needs a command")
    deadline, workspace = time.monotonic() + 3600 * hours, Workspace(folder)
    before, turns, failures, note = len(workspace.trials()), 0, 0, ""

    def judged() -> list[Trial]:
        return [one for one in workspace.trials()[before:] if one.status != "refused"]

    with workspace.lock("loop"), contextlib.suppress(OutOfTime):
        with workspace.exclusive():
            pass  # a workspace that is stuck is refused now, and not all night
        while time.monotonic() < deadline and len(done := judged()) != trials:
            ending = 0
            if _is_ready_for_agent(workspace):
                turns += 1
                ending = _ask(
                    workspace, agent, note, min(60 * agent_minutes, deadline - time.monotonic())
                )
                if time.monotonic() >= deadline:
                    break
                if ending in _NOT_FOUND and turns == 1:
                    cause = _last_words(workspace)
                    raise InputError(f"the agent's command did not start in {folder}: {cause}")
            try:
                outcome = run_trial(workspace, seed, runner, deadline)
                if isinstance(outcome, Trial):
                    note = ""
                    log.info("%s: %s", outcome.status, outcome.reason)
                else:
                    log.info("refused: %s", note := outcome)
                    _shelve(workspace, note)
            except InputError as error:  # the night goes on; a busy machine may clear
                log.warning("%s", error)
            if any(one.status != "crash" for one in judged()[len(done) :]):
                failures = 0
            elif len(judged()) != trials:
                failures += 1
                pause = min(2 ** min(failures, 20) - 2, _LONGEST_PAUSE)
                log.warning(
                    "no verdict (the agent's status: %d; %s); going on in %d s",
                    ending,
                    _last_words(workspace),
                    pause,
                )
                time.sleep(max(min(pause, deadline - time.monotonic()), 0))
    statuses = Counter(one.status for one in workspace.trials()[before:])
    return status(folder) | {"agent_turns": turns, "statuses": dict(statuses)}


def _is_ready_for_agent(workspace: Workspace) -> bool:
    """Not if an edit is waiting to be judged, or one that cannot be judged is not yet safe."""
    try:
        if reason := rules.objection(workspace):
            _shelve(workspace, reason)  # the user's, or half of an earlier agent's
    except InputError as error:
        log.warning("%s", error)
        return False
    return bool(reason)


def _ask(workspace: Workspace, agent: str, note: str, seconds: float) -> int:
    """Run the agent once, and return its exit status."""
    standing = status(workspace.folder)
    line = "{number}. {commit:.7} {status}: {description} ({reason})"
    lines = [line.format(**one) for one in standing["trials"]]
    verdict = standing["verdict"] + f" Your last turn was refused: {note}." * bool(note)
    text = _PROMPT.format(
        program=PROGRAM,
        plan=PLAN,
        recipe=RECIPE,
        verdict=verdict,
        ledger="\n".join(lines) or "(none)",
    )
    write_atomically(prompt := workspace.private.resolve() / "prompt.md", text.encode())
    with (
        workspace.lent(),
        prompt.open("rb") as given,
        (workspace.folder / _LOG).open("ab") as output,
        supervised(  # nothing that it started may compete with the trial
            ["/bin/sh", "-c", agent],
            cwd=workspace.folder,
            env=os.environ | {"JEPALAB_PROMPT": str(prompt)},
            stdin=given,
            stdout=output,
            stderr=output,
        ) as process,
    ):
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            log.warning("the agent was stopped after %.0f s", seconds)
    return process.returncode


def _last_words(workspace: Workspace) -> str:
    with (workspace.folder / _LOG).open("a+b") as output:
        return last_line(output)


def _shelve(workspace: Workspace, reason: str) -> None:
    """Commit a refused edit and undo it, so that the agent starts clean and overwrites nothing."""
    with workspace.exclusive():
        git, best, changed = workspace.git, workspace.best(), workspace.changed_fixed_files()
        if not changed and workspace.read(RECIPE) == git.show(best, RECIPE):
            if workspace.read(PLAN):
                git.commit("Keep a plan that had no edit", PLAN)
            return
        commit = git.commit(
            "Keep a refused edit",
            *(name for name in (*workspace.fixed, RECIPE, PLAN) if workspace.read(name)),
        )
        for name in changed:
            write_atomically(workspace.folder / name, git.show(git.root, name))
        if not workspace.read(RECIPE):
            write_atomically(workspace.folder / RECIPE, git.show(best, RECIPE))
        git.commit("Restore the fixed files", *workspace.fixed)
        number = len(workspace.trials()) + 1
        workspace.record(Trial(number, commit, best, workspace.plan(), "refused", reason))
        log.warning("an edit that could not be tried is kept as commit %.7s, and undone", commit)
