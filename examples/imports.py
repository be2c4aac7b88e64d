"""Import a folder of CSV files: find them when the job runs, read each in a job of its own, and merge the good ones.

`python examples/imports.py` makes up a folder of sales, with two bad files, imports it into totals.json and ends.
`taskservice run examples.imports:service` is a node. Start several, and they share the files of one import.
"""

import csv
import json
from collections import Counter
from pathlib import Path
from typing import Any

from taskservice import Fail, Retry, StepFailed, TaskService, current_run

service = TaskService()


def find_files(folder: str) -> list[str]:
    return sorted(str(file) for file in Path(folder).iterdir() if file.suffix == ".csv")


@service.job(name="read_file", retry=Retry(3, wait=5))
def read_file(path: str) -> dict[str, int]:
    """An `OSError` may pass, so it is retried. Bad contents would be the same at the next attempt."""
    sold: Counter[str] = Counter()
    with open(path, newline="", encoding="utf-8") as file:
        try:
            for product, count in csv.reader(file):
                sold[product] += int(count)
        except (ValueError, csv.Error) as error:
            raise Fail(f"{path} is not a list of products and counts: {error}") from None
    return dict(sold)


def merge(parts: list[dict[str, int]], output: str) -> None:
    """It overwrites its output, so a crash that repeats it does no harm."""
    totals: Counter[str] = Counter()
    for part in parts:
        totals.update(part)
    Path(output).write_text(json.dumps(totals, sort_keys=True), encoding="utf-8")


@service.job(name="import_folder")
def import_folder(folder: str, output: str) -> dict[str, Any]:
    run = current_run()
    # The handler starts again after its wait. As a step, the list still matches the results if the folder has changed.
    paths = run.step("find", find_files, folder)
    results = run.call("read", [read_file.task(path) for path in paths], return_exceptions=True)
    good = [result for result in results if not isinstance(result, StepFailed)]
    run.step("merge", merge, good, output)
    bad = {path: str(result) for path, result in zip(paths, results, strict=True) if isinstance(result, StepFailed)}
    return {"merged": len(good), "bad": bad}


def main() -> None:
    folder = Path("sales")
    folder.mkdir(exist_ok=True)
    for day in range(1, 9):
        (folder / f"day-{day}.csv").write_bytes(f"apples,{day}\npears,10\n".encode())
    (folder / "day-3.csv").write_bytes(b"apples,3\npears,many\n")
    (folder / "day-6.csv").write_bytes(b"\xff\xfe\x00")
    with service:
        import_folder.options(id="sales", replace=True).enqueue(str(folder), "totals.json").run()
        service.start()
        report = service.outcome("sales").run().result
    print(f"Merged {report['merged']} files: {Path('totals.json').read_text(encoding='utf-8')}")
    for path, why in report["bad"].items():
        print(f"Left out {path}: {why}")


if __name__ == "__main__":
    main()
