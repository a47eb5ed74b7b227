"""Turn Ctrl-C, SIGTERM and a closed terminal into a request to stop at the end of the step."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from mlxgpt.trainer.events import Event, Note, OnEvent, StopTraining

# Launchers pass on a Ctrl-C that the terminal has delivered already, so one can arrive twice.
ECHO_SECONDS = 1
STOPPING = "Stopping after this step. Another Ctrl-C would quit without saving."


class Listener:
    """Passes events on to the caller, and knows whether the caller wants to stop.

    An exception in the callback stops the run too, and is raised once that is saved. Ctrl-C on
    `mlxgpt train 2>&1 | tee log` ends tee first, and the next line has no reader.
    """

    def __init__(self, on_event: OnEvent) -> None:
        self.on_event = on_event
        self.failure: Exception | None = None
        self.wants_stop = self.answered = self.busy = False

    def __call__(self, event: Event) -> None:
        self.busy = True
        try:
            if self.failure is None:
                self.on_event(event)
        except StopTraining:
            self.wants_stop = self.answered = True
        except Exception as error:
            self.failure, self.wants_stop = error, True
        finally:
            self.busy = False

    def ask_to_stop(self) -> None:
        """Answer at once, since a step may take a minute and the user might press Ctrl-C again."""
        self.wants_stop = True
        if not (self.answered or self.busy):  # A signal may arrive in the midst of printing.
            self.answered = True
            self(Note(STOPPING))


@contextmanager
def handling(handler: Callable[[int, object], None], numbers: Iterable[int]) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()  # No other gets signals.
    with ExitStack() as undo:
        for number in numbers if on_main_thread else ():
            undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def exit_on_signals() -> AbstractContextManager[None]:
    """Make SIGTERM and a closed terminal unwind the stack, as Ctrl-C does, so that it cleans up."""
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    return handling(lambda number, _: sys.exit(128 + number), fatal)


def stop_requests(ask_to_stop: Callable[[], None]) -> AbstractContextManager[None]:
    """The first of those signals calls `ask_to_stop`. A later Ctrl-C interrupts as usual."""
    first = math.inf

    def request(number: int, frame: object) -> None:
        nonlocal first
        if first == math.inf:
            first = time.monotonic()
            ask_to_stop()
        elif number == signal.SIGINT and time.monotonic() > first + ECHO_SECONDS:
            raise KeyboardInterrupt

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # Training then goes on.
    hangup = [] if under_nohup else [signal.SIGHUP]
    return handling(request, [signal.SIGINT, signal.SIGTERM, *hangup])
