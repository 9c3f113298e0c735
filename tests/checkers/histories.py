"""Ways to make small histories, and the brute force that every shortcut is held against."""

import json
from functools import cache

from kvstore_chaos.history import Recorder, parse_history


def script(text):
    """A history from lines of `PROCESS TYPE F [VALUE] [field=JSON ...]`, one second apart.

    The type `did` stands for an invocation and its `ok`.
    """
    events = []
    for second, line in enumerate(text.strip().splitlines()):
        process, kind, f, *words = line.split()
        event = {"process": int(process) if process.isdigit() else process, "f": f}
        event["time"] = second * 10**9
        for word in words:
            name, _, value = word.rpartition("=")
            event[name or "value"] = json.loads(value)
        events += [event | {"type": t} for t in (["invoke", "ok"] if kind == "did" else [kind])]
    return parse_history("\n".join(map(json.dumps, events)))


def concurrent_run(rng, count, initial, invent, apply, *, lie, processes=4, timeouts=0.2):
    """Runs `invent()`ed calls against `apply(state, f, value) -> (state, result) or None`.

    Now and then the store answers from, or goes back to, an old state.
    """
    recorder = Recorder(clock=lambda: 0)
    states, running, late = [initial], {}, []

    def execute(f, value):
        state = rng.choice(states) if rng.random() < lie else states[-1]
        outcome = apply(state, f, value)
        if outcome and outcome[0] != state:
            states.append(outcome[0])
        return outcome

    while count or running:
        process = rng.randrange(processes)
        if late and rng.random() < 0.1:
            execute(*late.pop(rng.randrange(len(late))))
        if process not in running:
            if count:
                count -= 1
                running[process] = [invent()]
                recorder.invoke(process, *running[process][0])
        elif rng.random() < timeouts / 2:
            call, *executed = running.pop(process)
            late += [] if executed else [call]
            recorder.info(process)
        elif len(running[process]) == 1:
            running[process].append(execute(*running[process][0]))
        elif outcome := running.pop(process)[1]:
            recorder.ok(process, outcome[1])
        else:
            recorder.fail(process)
    return recorder.history()


def some_order_exists(history, initial, apply, *, real_time=True):
    """The definition of linearizability, tried in every order."""
    operations = [op for op in history.operations if op.outcome != "fail"]

    @cache
    def extend(state, left):
        if all(operations[index].outcome == "info" for index in left):
            return True
        for index in left:
            op = operations[index]
            if real_time and any(operations[other].end < op.start for other in left):
                continue
            outcome = apply(state, op.f, op.value)
            fits = outcome and (op.outcome == "info" or outcome[1] == op.result)
            if fits and extend(outcome[0], left - {index}):
                return True
        return False

    return extend(initial, frozenset(range(len(operations))))
