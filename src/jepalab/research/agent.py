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
from jepalab.research.ledger import Trial
from jepalab.research.opening import open_workspace
from jepalab.research.processes import OutOfTime, last_line, supervised
from jepalab.research.runners import Runner
from jepalab.research.standing import status
from jepalab.research.trial import run_trial
from jepalab.research.workspace import PLAN, PROGRAM, Workspace

_LONGEST_PAUSE = 900
_NOT_FOUND = (126, 127)  # the shell's statuses for a command that it cannot start

_PROMPT = """{briefing}

Read {program} and follow it, with one change: do one experiment's planning and editing, and then
stop. Rewrite {plan}, edit {editable}, and do not run `jepalab research try`; that is done for you.
Nobody is here to answer questions.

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
    strict: bool = False,
    seed: int | None = None,
    runner: Runner | None = None,
) -> dict[str, Any]:
    """Let an agent propose edits, and judge each of them.

    Run until `hours` have passed or `trials` edits are judged.

    `agent` is a shell command, run in the workspace. It gets its instructions on standard input,
    and the same in the file that `$JEPALAB_PROMPT` names.
    """
    check_range("`hours=`", hours, 1e-5, 24 * 365)
    check_range("`agent_minutes=`", agent_minutes, 1e-3, 24 * 60)
    check_range("`trials=`", 1 if trials is None else trials, 1, 10**6)
    if not agent.strip() or "\0" in agent:
        raise InputError("`agent=` needs a command")
    deadline, workspace = time.monotonic() + 3600 * hours, open_workspace(folder)
    before, turns, failures, note = len(workspace.trials()), 0, 0, ""

    def judged() -> list[Trial]:
        return [one for one in workspace.trials()[before:] if one.status != "refused"]

    with workspace.lock("loop"), contextlib.suppress(OutOfTime):
        with workspace.exclusive():  # a workspace that is stuck is refused now, and not all night
            if workspace.settings.script and (reason := workspace.fixed_file_objection()):
                raise InputError(reason)  # the user's own work is never undone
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
                outcome = run_trial(workspace, strict, seed, runner, deadline)
                if isinstance(outcome, Trial):
                    note = ""
                    log.info("%s: %s", outcome.status, outcome.reason)
                else:
                    log.info("refused: %s", note := outcome.partition("; undo that")[0])
                    _shelve(workspace, note)
            except InputError as error:  # the night goes on; a busy machine may clear
                log.warning("%s", error)
            if any(one.status != "crash" for one in judged()[len(done) :]):
                failures = 0
            elif len(judged()) != trials:
                failures += 1
                pause = min(2 ** min(failures, 20) - 2, _LONGEST_PAUSE)
                if len(judged()) == len(done):
                    words = _last_words(workspace)
                    log.warning("no verdict (the agent's status: %d; %s)", ending, words)
                if pause:
                    log.warning("%d turns in a row gave no score; waiting %d s", failures, pause)
                time.sleep(max(min(pause, deadline - time.monotonic()), 0))
    statuses = Counter(one.status for one in workspace.trials()[before:])
    return status(folder) | {"agent_turns": turns, "statuses": dict(statuses)}


def _is_ready_for_agent(workspace: Workspace) -> bool:
    """Not if an edit is waiting to be judged, or one that cannot be judged is not yet safe."""
    try:
        if reason := workspace.objection():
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
        briefing=workspace.briefing,
        editable=", ".join(workspace.editable),
        verdict=verdict,
        ledger="\n".join(lines) or "(none)",
    )
    write_atomically(prompt := workspace.private.resolve() / "prompt.md", text.encode())
    with (
        workspace.lent(),
        prompt.open("rb") as given,
        (workspace.folder / workspace.agent_log).open("ab") as output,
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
    with (workspace.folder / workspace.agent_log).open("a+b") as output:
        return last_line(output)


def _shelve(workspace: Workspace, reason: str) -> None:
    """Commit a refused edit and undo it, so that the agent starts clean and overwrites nothing."""
    with workspace.exclusive():
        git, best, changed = workspace.git, workspace.best(), workspace.changed_fixed_files()
        if not (changed or workspace.edited(best)):
            if workspace.read(PLAN):
                git.commit("Keep a plan that had no edit", PLAN)
            return
        commit = git.commit("Keep a refused edit", *workspace.edited("HEAD"), PLAN)
        commit = workspace.restore_fixed(changed) if changed else commit
        number = len(workspace.trials()) + 1
        workspace.record(Trial(number, commit, best, workspace.plan(), "refused", reason))
        log.warning("an edit that could not be tried is kept as commit %.7s, and undone", commit)
