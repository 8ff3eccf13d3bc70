"""Changes made inside the program's own process as it starts. Each function returns the environment for that."""


def _running(folder, code):
    (folder / "startup").mkdir()
    (folder / "startup/sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder / "startup")}


def with_constants(folder, constants):
    """Such as {"controller.store": {"MAX_BODY_BYTES": 1}}, so that a limit of minutes or megabytes is soon reached."""
    lines = (
        f"import csr_approver.{module} as module; assert module.{name}; module.{name} = {value!r}\n"
        for module, values in constants.items()
        for name, value in values.items()
    )
    return _running(folder, "".join(lines))


def with_fault_in_the_store(folder, name):
    """Our own code raises KeyError for the CSR of that name."""
    code = (
        "from csr_approver.controller.store import Store\nput = Store.put\n"
        f"Store.put = lambda self, request: {{}}['ours'] if request.name == {name!r} else put(self, request)\n"
    )
    return _running(folder, code)


def with_clock_ahead(folder, seconds):
    return _running(folder, f"import time\nreal = time.time\ntime.time = lambda: real() + {seconds}\n")


def with_signal_at_import(folder, module, number):
    hook = f"lambda event, args: event == 'import' and args[0] == {module!r} and os.kill(os.getpid(), {number:d})"
    return _running(folder, f"import os, sys\nsys.addaudithook({hook})\n")
