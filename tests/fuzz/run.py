"""Fuzzes the parsers with atheris, one after another: `python -m tests.fuzz.run --seconds 60 [TARGET…]`.

A target is a module in `targets/`. Its `check` takes bytes and raises if a property fails, its `SEEDS`
start the search, and its `WORDS` are the tokens of its language.
"""

import argparse
import importlib
import logging
import multiprocessing
import os
import random
import re
import sys
import tempfile
from pathlib import Path

TARGETS = sorted(path.stem for path in Path(__file__).with_name("targets").glob("*.py"))
MAX_INPUT_BYTES = 8192
MAX_SECONDS_PER_INPUT = 10

_TOKEN = re.compile(rb'"[^"]*"|[\w.%-]+')


def load(name):
    return importlib.import_module(f"tests.fuzz.targets.{name}")


def swap_a_token(data, words, rng):
    """Changing single bytes seldom turns one well-formed value into another."""
    if not (tokens := list(_TOKEN.finditer(data))):
        return data
    token = rng.choice(tokens)
    return data[: token.start()] + rng.choice(words).encode() + data[token.end() :]


def fuzz(name, effort, folder):
    """Ends the process, with status 0 if nothing was found."""
    import atheris

    with atheris.instrument_imports(include=["exitgate"]):
        target = load(name)
    logging.disable()
    corpus, words = folder / name, folder / f"{name}.words"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = (
        "".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.WORDS if len(word) <= 64
    )
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    options = effort | {
        "max_len": MAX_INPUT_BYTES,
        "timeout": MAX_SECONDS_PER_INPUT,
        "dict": words,
        "artifact_prefix": folder / f"{name}-",
        "verbosity": 0,
        "len_control": 0,
        "print_final_stats": 1,
    }

    def mutate(data, limit, seed):
        rng = random.Random(seed)
        if rng.random() < 0.5:
            return swap_a_token(data, target.WORDS, rng)[:limit]
        return atheris.Mutate(data, limit)

    flags = (f"-{key}={value}" for key, value in options.items())
    atheris.Setup([name, str(corpus), *flags], target.check, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description="Fuzz Exitgate's parsers.")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--runs", type=int, help="try this many inputs instead, from a fixed seed")
    parser.add_argument("--folder", type=Path, help="keeps the corpus and the findings; default: a new one")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no target is called {min(unknown)}: choose from {', '.join(TARGETS)}")
    if options.seconds < 1:
        parser.error("--seconds must be 1 or more")
    folder, failed = options.folder or Path(tempfile.mkdtemp(prefix="exitgate-fuzz-")), []
    effort = (
        {"runs": options.runs, "seed": 1, "reload": 0}
        if options.runs
        else {"max_total_time": options.seconds}
    )
    os.environ["PYTHONHASHSEED"] = "0"
    for name in options.targets or TARGETS:
        print(f"Fuzzing {name}", flush=True)
        process = multiprocessing.get_context("spawn").Process(target=fuzz, args=(name, effort, folder))
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The inputs are in {folder}.")
    print("Nothing was found.")


if __name__ == "__main__":
    main()
