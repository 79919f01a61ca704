"""Time `dispatch` beside its peers.

python -m bench [FAMILY ...]              the fixed cases of these families (default: all)
python -m bench sweep [FAMILY ...]        random cases, listed again at the end with the worst first
python -m bench compiles [FAMILY ...]     how long the kernels of random cases take to compile
python -m bench growth                    time and memory at two sizes, ten times apart
python -m bench report                    write docs/benchmarks.md and its chart from the saved results
"""

import argparse
import dataclasses
import os
import re
import shutil
import sys
from pathlib import Path

from bench import compiles, families, growth, machine, report, results, runner, tables, worker
from bench.inputs import MB, Array
from bench.model import Case
from bench.results import Row, Table

_QUICK_CASES = 8


def _parse(argv: list[str] | None) -> argparse.Namespace:
    known = families.names()
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help=", ".join(known))
    add("-k", "--cases", type=re.compile, metavar="REGEX", help="only the cases whose name contains a match")
    add("-p", "--peers", type=lambda text: text.split(","), metavar="A,B", help='only these peers, or "none"')
    add("-t", "--target", help="force our kernels' target")
    add("-q", "--quick", action="store_true", help=f"up to {_QUICK_CASES} small cases a family, briefly")
    add("--ms", type=float, help="the time box of one measurement (default: 25; quick: 8)")
    add("--no-check", action="store_true", help="skip the reference, and so the error")
    add("--list", action="store_true", help="name the cases and stop")
    add("--seed", type=int, default=0, help="of random cases: the seed (default: 0)")
    add("-n", "--count", type=int, default=20, help="random cases a family (default: 20)")
    add("--save", action="store_true", help="keep the results, replacing those of the same cases")
    add("--results", type=Path, default=results.FOLDER, metavar="FOLDER", help="where results are kept")
    args = parser.parse_intermixed_args(argv)
    args.mode = (
        args.families.pop(0) if args.families[:1] in (["sweep"], ["compiles"], ["growth"], ["report"]) else "fixed"
    )
    args.seed = args.seed if args.mode in ("sweep", "compiles") else None
    args.families = args.families or known
    if unknown := set(args.families) - set(known):
        parser.error(f"unknown families {sorted(unknown)}; choose from {known}")
    if args.peers:
        peers = {"none"}.union(*(families.load(name).contenders for name in args.families))
        if unknown := set(args.peers) - peers:
            parser.error(f"unknown peers {sorted(unknown)}; choose from {sorted(peers)}")
    if args.target:
        from kernels.jit import host

        try:
            host.runnable_target(args.target, "--target")
        except ValueError as problem:
            parser.error(str(problem))
    if args.save and (args.quick or args.peers or args.no_check or args.ms or (args.cases and args.mode == "sweep")):
        parser.error("--save needs the full method: no --quick, --peers, --no-check, --ms or filtered sweep")
    return args


def _input_bytes(case: Case) -> int:
    return case.nbytes or sum(x.nbytes for x in case.inputs if isinstance(x, Array))


def _select(name: str, args: argparse.Namespace) -> dict[int, Case]:
    family = families.load(name)
    count = len(family.cases) if args.seed is None else args.count if family.draw else 0
    cases = [(index, worker.find_case(name, args.seed, index)) for index in range(count)]
    cases = [(index, case) for index, case in cases if not args.cases or args.cases.search(case.name)]
    if args.quick:
        cases = [(i, c) for i, c in cases if _input_bytes(c) <= 8 * MB]
        cases = cases[:: len(cases) // _QUICK_CASES + 1]
    return dict(cases)


def _progress(text: str) -> None:
    """Show what is running on a terminal's last line. In a log, the rows themselves show the progress."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"{text:{width}.{width}}", end="\r", file=sys.stderr, flush=True)


def _run(name: str, cases: dict[int, Case], args: argparse.Namespace) -> list[Row]:
    width = max(len(case.name) for case in cases.values())
    print(f"\n{name}: {len(cases)} cases\n{tables.line(tables.HEADINGS, width)}", flush=True)
    seconds = (args.ms or (8 if args.quick else 25)) / 1000
    rows = []
    for row in runner.run(
        name, list(cases), seconds, seed=args.seed, peers=args.peers, check=not args.no_check, progress=_progress
    ):
        rows.append(row)
        _progress("")
        print(tables.line(tables.cells(row), width), flush=True)
    print(*tables.problems(rows), f"{name}: {tables.summary(rows)}", sep="\n", flush=True)
    return rows


def _save_family(name: str, rows: list[Row], args: argparse.Namespace) -> None:
    family, about = families.load(name), machine.describe()
    path = args.results / (f"{name}-{args.target}.json" if args.target else f"{name}.json")
    earlier = results.load(path) if path.exists() else None
    by_name = {row.name: row for row in (earlier.rows if earlier and earlier.machine == about else []) + rows}
    rows = [by_name[case.name] for case in family.cases if case.name in by_name]
    title = f"{family.title} ({args.target})" if args.target else family.title
    results.save(Table(title, family.note, _command(args, name), about, rows), path)


def _save_sweep(rows: list[Row], args: argparse.Namespace) -> None:
    about = machine.describe()
    chosen = [] if args.families == families.names() else args.families
    command = _command(args, "sweep", *chosen, f"--seed {args.seed} --count {args.count}")
    table = Table(f"Random sweep {args.seed} ({about['target']})", "", command, about, rows)
    results.save(table, args.results / f"sweep-{args.seed}-{about['target']}.json")


def _survey(args: argparse.Namespace) -> None:
    if args.mode == "growth":
        survey, words = growth.survey(), []
    else:
        survey, words = compiles.survey(args.families, args.seed, args.count), [f"--seed {args.seed} -n {args.count}"]
    print(tables.markdown(survey.headings, survey.rows))
    if args.save:
        survey = dataclasses.replace(survey, command=_command(args, args.mode, *words))
        results.save(survey, args.results / f"{args.mode}.json")


def _command(args: argparse.Namespace, *words: str) -> str:
    return " ".join(["python -m bench", *words, *(["--target", args.target] if args.target else [])])


def main(argv: list[str] | None = None) -> int:
    """Return 1 if one of our own calls failed or was wrong. Speed alone never fails a run."""
    args = _parse(argv)
    if args.mode == "report":
        report.write(args.results)
        return 0
    if args.target:
        os.environ["DISPATCH_TARGET"] = args.target
    if args.mode in ("compiles", "growth"):
        _survey(args)
        return 0
    selected = {name: cases for name in args.families if (cases := _select(name, args))}
    if not selected:
        sys.exit("no case matches; --list names them")
    if args.list:
        print(*(f"{name}: {case.name}" for name, cases in selected.items() for case in cases.values()), sep="\n")
        return 0
    everything = []
    for name, cases in selected.items():
        rows = _run(name, cases, args)
        everything += [dataclasses.replace(row, name=f"{name}: {row.name}") for row in rows]
        if args.save and args.mode == "fixed":
            _save_family(name, rows, args)
    if args.mode == "sweep":
        everything = results.worst_first(everything)
        width = max(len(row.name) for row in everything)
        print("\nworst first", *(tables.line([*tables.cells(row)[:-1], ""], width) for row in everything), sep="\n")
        if args.save:
            _save_sweep(everything, args)
    if len(selected) > 1:
        print(f"\nall: {tables.summary(everything)}")
    return int(any(row.verdict in ("failed", "wrong") for row in everything))


if __name__ == "__main__":
    sys.exit(main())
