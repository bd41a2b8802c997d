"""A project file, gfxpack.toml: models by targets by precisions, with budgets. See docs/ci.md."""

import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from gfxpack.builder import lower_request, write_program
from gfxpack.errors import Error, UsageError
from gfxpack.options import PRECISIONS
from gfxpack.request import ENTRY_NAME, Request, check_output, make_request
from gfxpack.verify import verifications
from gfxpack.workers import Progress
from gfxpack_runtime._files import load_npz, replacing
from gfxpack_runtime._summary import summarize

Table = Mapping[str, Any]

BUDGETS = ("bundle_bytes", "arena_bytes", "launches", "spills", "error")
_BUILD_KEYS = (
    *("dims", "shapes", "constants", "max_data_size", "state", "fast_math", "disabled_passes"),
    *("calibration", "estimator", "keep_fp32", "group_size", "tuning", "meta", "compress"),
)
_SHARED_KEYS = ("targets", "precisions", "output", "budget", *_BUILD_KEYS)
_MERGED_KEYS = ("budget", "meta")
_DEFAULT_OUTPUT = "dist/{model}-{precision}.gfxpack"
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Product:
    """One bundle of a project."""

    request: Request
    output: Path
    budget: Mapping[str, float]
    inputs: Path | None
    """On which to measure the error; by default, seeded ones."""


def read_project(path: Path, meta: Mapping[str, str], work: Mapping[str, object]) -> list[Product]:
    """Every bundle that the file asks for, checked before any is built."""
    try:
        top = _parse(path)
        _check_keys(top, ("models", *_SHARED_KEYS), "the file")
        models = _table(top.get("models", {}), "models")
        if not models:
            raise UsageError("it lists no model; add a table such as [models.encoder].")
        products = [
            product
            for name, own in models.items()
            for product in _products(name, top, own, path.parent, meta, work)
        ]
        outputs = [product.output for product in products]
        if twice := next((each for each in outputs if outputs.count(each) > 1), None):
            raise UsageError(
                f"two bundles would be '{twice}'; put {{model}} and {{precision}} in output."
            )
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return products


def build_product(product: Product, progress: Progress) -> dict[str, float]:
    """Returns the bundle's figures. One that is over budget is not written."""
    request = product.request
    product.output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(check_output(product.output, request.inputs)) as unfinished:
        write_program(request, lower_request(request), unfinished, progress)
        figures = _figures(unfinished, product)
        over = [
            f"{name} is {figures[name]:,.9g}, over the budget of {limit:,.9g}"
            for name, limit in product.budget.items()
            if not figures[name] <= limit
        ]
        if over:
            raise Error(f"{'; '.join(over)}.")
    return figures


def _figures(bundle: Path, product: Product) -> dict[str, float]:
    """Each is the worst over the targets."""
    summary = summarize(bundle)
    targets = summary["targets"].values()
    figures = {
        "bundle_bytes": summary["file_bytes"],
        "arena_bytes": max(target["arena_bytes"] for target in targets),
        "launches": max(target["launches"] for target in targets),
        "spills": max(sum(kernel["spills"] for kernel in x["kernels"]) for x in targets),
    }
    if "error" in product.budget:
        figures["error"] = max(_errors(bundle, product), default=0.0)
    return figures


def _errors(bundle: Path, product: Product) -> Iterator[float]:
    models = dict(zip(product.request.subject.models, product.request.inputs, strict=False))
    inputs = load_npz(product.inputs) if product.inputs else None
    for verification in verifications(bundle, models, inputs, relative_l2=math.inf):
        results = list(verification.run(scheduler=product.request.options.scheduler))
        if not any(result.device for result in results):
            raise Error("the error cannot be measured, since nothing here can run its targets.")
        for result in results:
            if result.fault:
                raise Error(f"on {result.target}, {result.fault}")
            yield from (x.relative_l2 for run in result.comparisons.values() for x in run.values())


def _parse(path: Path) -> Table:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise UsageError("a project file is at most 1 MiB.")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8, as TOML must be.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"it is not TOML: {error}.") from None


def _products(
    name: str,
    top: Table,
    own: object,
    folder: Path,
    meta: Mapping[str, str],
    work: Mapping[str, object],
) -> Iterator[Product]:
    where = f"[models.{name}]"
    if not ENTRY_NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a model; use letters, digits and _.-")
    own = _table(own, where)
    _check_keys(own, ("file", "inputs", *_SHARED_KEYS), where)
    table = {**top, **own}
    for key in _MERGED_KEYS:
        table[key] = {**_table(top.get(key, {}), key), **_table(own.get(key, {}), key)}
    for key in ("file", "targets"):
        if key not in table:
            raise UsageError(f"{where} needs the key {key!r}.")

    def place(value: object, key: str) -> Path:
        if not isinstance(value, str):
            raise UsageError(f"{key} in {where} must be a path in quotes, not {value!r}.")
        return folder / value

    file = table["file"]
    files = {k: place(x, "file") for k, x in file.items()} if isinstance(file, dict) else None
    keywords = {key: table[key] for key in _BUILD_KEYS if key in table}
    keywords |= {"meta": {**table["meta"], **meta}, **work}
    keywords["tuning"] = [place(each, "tuning") for each in _list(table.get("tuning", []))]
    if "calibration" in table:
        keywords["calibration"] = place(table["calibration"], "calibration")
    targets = [
        place(each, "targets") if str(each).endswith(".toml") else each
        for each in _list(table["targets"])
    ]
    precisions = _list(table.get("precisions", "fp32"))
    if not precisions:
        raise UsageError(f"precisions in {where} is empty.")
    for precision in precisions:
        try:
            request = make_request(
                files or place(file, "file"), targets, precision=precision, **keywords
            )
        except UsageError as error:
            raise UsageError(f"in {where}, {error}") from None
        pattern = table.get("output", _DEFAULT_OUTPUT)
        if isinstance(pattern, str):
            pattern = pattern.replace("{model}", name).replace("{precision}", precision)
            if "{" in pattern:
                raise UsageError(f"output in {where} may use only {{model}} and {{precision}}.")
        inputs = place(table["inputs"], "inputs") if "inputs" in table else None
        budget = _budget(table["budget"], precision, where)
        yield Product(request, place(pattern, "output"), budget, inputs)


def _budget(table: Table, precision: str, where: str) -> dict[str, float]:
    """A limit is a number, or a table of numbers by precision."""
    _check_keys(table, BUDGETS, f"the budget of {where}")
    limits = {}
    for name, limit in table.items():
        if isinstance(limit, dict):
            _check_keys(limit, ("fp32", *PRECISIONS), f"the budget's {name} in {where}")
            if (limit := limit.get(precision)) is None:
                continue
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0:
            raise UsageError(f"the budget's {name} in {where} must be a number, not {limit!r}.")
        limits[name] = limit
    return limits


def _check_keys(table: Table, known: Iterable[str], where: str) -> None:
    known = list(known)
    for key in table:
        if key not in known:
            nearest = get_close_matches(key, known, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it takes {', '.join(known)}."
            raise UsageError(f"{where} has the unknown key {key!r}; {hint}")


def _table(value: object, where: str) -> Table:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table, not {value!r}.")
    return value


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
