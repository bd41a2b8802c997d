"""Reading gfxpack.toml. See docs/ci.md."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from gfxpack._building.arguments import make_request
from gfxpack._building.request import ENTRY_NAME, ONLY_ENTRY
from gfxpack._errors import UsageError
from gfxpack._options import PRECISIONS
from gfxpack._project.product import BUDGETS, Product

Table = Mapping[str, Any]

_BUILD_KEYS = (
    *("dims", "shapes", "constants", "max_data_size", "state", "fast_math", "disabled_passes"),
    *("calibration", "estimator", "keep_fp32", "group_size", "tuning", "meta", "compress"),
)
_SHARED_KEYS = ("targets", "precisions", "output", "budget", *_BUILD_KEYS)
_MERGED_KEYS = ("budget", "meta")
_DEFAULT_OUTPUT = "dist/{model}-{precision}.gfxpack"
_MOST_BYTES = 1 << 20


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

    given = table["file"] if isinstance(table["file"], dict) else {ONLY_ENTRY: table["file"]}
    files = {entry: place(each, "file") for entry, each in given.items()}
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
            request = make_request(files, targets, precision=precision, **keywords)
        except UsageError as error:
            raise UsageError(f"in {where}, {error}") from None
        pattern = table.get("output", _DEFAULT_OUTPUT)
        if isinstance(pattern, str):
            pattern = pattern.replace("{model}", name).replace("{precision}", precision)
            if "{" in pattern:
                raise UsageError(f"output in {where} may use only {{model}} and {{precision}}.")
        inputs = place(table["inputs"], "inputs") if "inputs" in table else None
        budget = _budget(table["budget"], precision, where)
        yield Product(request, files, place(pattern, "output"), budget, inputs)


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
