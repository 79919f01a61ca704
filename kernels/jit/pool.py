"""Worker threads, as emitted code: handing them a job costs under a microsecond, against 15 for Python's pools.

One job runs at a time; a caller that finds the pool taken works alone. Each thread starts on its own stretch of the
tasks, which keeps repeated calls in the same core's cache, and then takes from the others' stretches. A worker that has
not arrived by the time the tasks run out is not waited for.
"""

from kernels.elements import FLOAT64, INT32, INT64
from kernels.vector import (
    Pointer,
    Value,
    Var,
    atomics,
    constant,
    convert,
    either,
    give,
    intrinsic,
    loop,
    maximum,
    minimum,
    repeat,
    when,
)
from kernels.vector.flow import address_of, call, function

MOST_THREADS = 256
# Polls before a thread sleeps: about 0.1 ms, which bridges back-to-back calls and leaves an idle process idle.
_POLLS = 4096
_WAKING_BYTES = 2 << 20
_BYTES_A_THREAD_COSTS = 64 << 10

# The pool is an array of blocks, two cache lines each: its own state, then one seat a thread. Seat 0 is the caller's.
# All that a worker needs is in one line of its seat, as each line that changes hands costs 0.1 us.
_BLOCK_WORDS = 16
POOL_BYTES = 8 * _BLOCK_WORDS * (1 + MOST_THREADS)
_STARTED, _FINISHED_LOCK, _TAKEN, _STATUS, _DONE_ALONE = range(5)
_STATE, _ROUTINE, _ARGUMENTS, _THREADS, _NEXT, _STOP, _WAKE_LOCK, _NUMBER = range(8)
_IDLE, _ASLEEP, _POSTED, _RUNNING, _AWAITED = range(5)


def _seat(pool: Pointer, number: Value | int) -> Pointer:
    return pool + (number + 1) * _BLOCK_WORDS


def _wait(lock: Value) -> None:
    call("PyThread_acquire_lock", lock, constant(1, INT32), returns=INT32)


def _new_signal() -> Value:
    """A lock that is already held, so that releasing it wakes whoever waits."""
    lock = call("PyThread_allocate_lock")
    _wait(lock)
    return lock


def _poll_while(word: Pointer, state: int) -> None:
    polls = Var(0)
    with repeat() as leave_if:
        leave_if((atomics.read(word) != state) | (polls.value == _POLLS))
        atomics.pause()
        polls.value += 1


def _work(pool: Pointer, number: Value) -> None:
    own = _seat(pool, number)
    routine, arguments, threads = own[_ROUTINE], own[_ARGUMENTS], own[_THREADS]
    for turn in loop(0, threads):
        seat = _seat(pool, (number + turn) % threads)
        with repeat() as leave_if:
            leave_if(atomics.read(seat + _NEXT) >= seat[_STOP])
            task = atomics.update("add", seat + _NEXT, 1)
            leave_if(task >= seat[_STOP])
            status = call(routine, arguments, task, number)
            with when(status != 0):
                atomics.update("or", pool + _STATUS, status)


def _serve(seat: Pointer) -> None:
    number, state = seat[_NUMBER], seat + _STATE
    pool = seat + (number + 1) * -_BLOCK_WORDS
    with repeat():
        _poll_while(state, _IDLE)
        with when(atomics.replace(state, _IDLE, _ASLEEP)):
            _wait(seat[_WAKE_LOCK])
        with when(atomics.replace(state, _POSTED, _RUNNING)):
            _work(pool, number)
            with when(atomics.update("xchg", state, _IDLE) == _AWAITED):
                call("PyThread_release_lock", pool[_FINISHED_LOCK])


def _hire(pool: Pointer, wanted: Value, serve: str) -> Value:
    """Start workers until there are `wanted` threads or the system refuses, and say how many to use."""
    with when(pool[_FINISHED_LOCK] == 0):
        pool[_FINISHED_LOCK] = _new_signal()
    with repeat() as leave_if:
        number = pool[_STARTED] + 1
        leave_if(number >= wanted)
        seat = _seat(pool, number)
        seat[_NUMBER] = number
        with when(seat[_WAKE_LOCK] == 0):
            seat[_WAKE_LOCK] = _new_signal()
        leave_if(call("PyThread_start_new_thread", address_of(serve), seat.address, returns=INT32) == -1)
        pool[_STARTED] = number
    return minimum(wanted, pool[_STARTED] + 1)


def _worth_waking(pool: Pointer, work: Value) -> Value:
    """Waking a worker costs the caller about 8 us, so small jobs do it only once they have added up."""
    worth = Var(work >= _WAKING_BYTES)
    with when(~worth.value):
        awake = atomics.read(_seat(pool, 1) + _STATE) != _ASLEEP
        for ready in either(awake):
            worth.value = awake if ready else atomics.update("add", pool + _DONE_ALONE, work) >= 4 * _WAKING_BYTES
    return worth.value


def _dismiss(pool: Pointer, state: Pointer) -> None:
    with when(~atomics.replace(state, _POSTED, _IDLE)):
        _poll_while(state, _RUNNING)
        with when(atomics.replace(state, _RUNNING, _AWAITED)):
            _wait(pool[_FINISHED_LOCK])


def emit_share(name: str) -> None:
    """Emit `name(pool, routine, arguments, first, stop, threads, bytes of work)`, which runs the tasks.

    It gives their statuses or-ed.
    """
    with function(f"{name}_serve", 1, exported=False) as (seat_address,):
        _serve(Pointer.at(seat_address, INT64))
    with function(name, 7, exported=False) as (pool_address, routine, arguments, first, stop, wanted, work):
        pool, tasks = Pointer.at(pool_address, INT64), stop - first
        with (
            when((wanted > 1) & (tasks > 1)),
            when(_worth_waking(pool, work)),
            when(atomics.replace(pool + _TAKEN, 0, 1)),
        ):
            # Each thread adds a fixed cost and divides the work, so the best number grows as the work's square root.
            useful = convert(intrinsic("sqrt", convert(work // _BYTES_A_THREAD_COSTS, FLOAT64)), INT64)
            threads = minimum(minimum(wanted, tasks), minimum(maximum(useful, 2), MOST_THREADS))
            threads = _hire(pool, threads, f"{name}_serve")
            pool[_STATUS], pool[_DONE_ALONE] = 0, 0
            for number in loop(0, threads):
                seat = _seat(pool, number)
                seat[_ROUTINE], seat[_ARGUMENTS], seat[_THREADS] = routine, arguments, threads
                seat[_NEXT], seat[_STOP] = (first + tasks * edge // threads for edge in (number, number + 1))
            for number in loop(1, threads):
                with when(atomics.update("xchg", _seat(pool, number) + _STATE, _POSTED) == _ASLEEP):
                    call("PyThread_release_lock", _seat(pool, number)[_WAKE_LOCK])
            _work(pool, constant(0))
            for number in loop(1, threads):
                _dismiss(pool, _seat(pool, number) + _STATE)
            shared_status = pool[_STATUS]
            atomics.update("xchg", pool + _TAKEN, 0)
            give(shared_status)
        status = Var(0)
        for task in loop(first, stop):
            status.value |= call(routine, arguments, task, 0)
        give(status.value)
