"""From YAML files and `KEY=VALUE` overrides to a checked `Config`."""

import difflib
import mimetypes
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fastrcnn.config.paths import anchor_paths
from fastrcnn.config.schema import Config, Section, SourceConfig, StageConfig
from fastrcnn.errors import UserError
from fastrcnn.system.safe_yaml import parse_yaml, read_yaml

BUNDLED = Path(__file__).parent.parent / "configs"
SOURCE_KEYS = ("data.train", "data.train.path", "data.val", "data.val.path")
RECIPES_VERSION = 2  # raise it when a release changes a bundled config, so that older runs resume with their own
Overrides = Sequence[str] | Mapping[str, Any]


class Layer(NamedTuple):
    """Settings from one place. Later layers win."""

    origin: str
    settings: dict[str, Any]


def load_config(config: str | Path, overrides: Overrides = ()) -> Config:
    """Read a YAML file or a bundled config, with all that it extends."""
    return _validate(_file_layers(_find(str(config), Path.cwd()), ()) + _override_layers(overrides))


def load_training_config(config: str | Path, overrides: Overrides = ()) -> Config:
    loaded = load_config(config, overrides)
    if not loaded.data.train:
        raise UserError(f"{config} names no training data. Add data.train=PATH, the path of your labels.")
    return loaded


def users_own_keys(config: str | Path, overrides: Overrides = ()) -> set[str]:
    """The keys that the user's files and overrides set. The rest may change from one version to the next."""
    layers = _file_layers(_find(str(config), Path.cwd()), ()) + _override_layers(overrides)
    own = [layer for layer in layers if not Path(layer.origin).is_relative_to(BUNDLED.resolve())]
    known = flatten(as_plain_data(Config()))
    given = [item for layer in own for item in _leaves(layer.settings)]
    typed = {key for key, value in given if key in known or value}  # a heading with nothing under it sets nothing
    return {key for key in known if any(_overlap(key, other) for other in typed)}


def override(config: Config | dict[str, Any], overrides: Overrides = ()) -> Config:
    """A config, or one stored as plain data, with some settings changed."""
    settings = as_plain_data(config) if isinstance(config, Config) else config
    return _validate([Layer("the stored config", settings), *_override_layers(overrides)])


def as_plain_data(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json")


def as_yaml(config: Config) -> str:
    return yaml.safe_dump(as_plain_data(config), sort_keys=False, allow_unicode=True)


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    return dict(_leaves(settings))


def changed_keys(before: Config, after: Config) -> list[str]:
    old = flatten(as_plain_data(before))
    return [key for key, value in flatten(as_plain_data(after)).items() if value != old[key]]


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [(prefix + key, value)]


def _find(name: str, folder: Path, context: str = "") -> Path:
    for path in (folder / Path(name).expanduser(), BUNDLED / f"{name}.yaml"):
        if path.is_file():
            return path.resolve()
    bundled = ", ".join(sorted(path.stem for path in BUNDLED.glob("*.yaml")))
    raise UserError(f"{context}{name} is neither a config file (looked in {folder}) nor a bundled config ({bundled}).")


def _file_layers(path: Path, children: tuple[Path, ...]) -> list[Layer]:
    if path in children:
        raise UserError(f"`extends` goes in a loop: {' -> '.join(map(str, (*children, path)))}.")
    settings = _read_settings(path)
    parent = settings.pop("extends", None)
    if not isinstance(parent, str | None):
        raise UserError(f"{path}: `extends` takes one path or bundled name.")
    if repeated := [key for key, count in Counter(key for key, _ in _leaves(settings)).items() if count > 1]:
        raise UserError(f"{path}: the key `{repeated[0]}` is repeated. Keep one of them.")
    inherited = _file_layers(_find(parent, path.parent, f"{path}: "), (*children, path)) if parent else []
    return [*inherited, Layer(str(path), anchor_paths(_nest(settings), path.parent))]


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = read_yaml(path) or {}
    except UserError:
        _refuse_other_kinds(path)
        raise
    if not isinstance(settings, dict):
        raise UserError(f"{path}: a config holds `key: value` lines.")
    if settings.keys() & {"names", "annotations"}:
        raise UserError(f"{path} is a data set, not a config. Give a config, such as `custom`, and data.train={path}")
    return settings


def _refuse_other_kinds(path: Path) -> None:
    if path.suffix.lower() in (".pt", ".pth") or _is_torch_archive(path):
        raise UserError(
            f"{path} is a checkpoint, not a config. To go on with its run, give that run's config.yaml and --resume. "
            f"To fine-tune it, give a config and train.init_from={path}"
        )
    if path.suffix.lower() in (".yaml", ".yml", ".json", ".txt"):
        return
    with path.open("rb") as file:
        is_binary = b"\0" in file.read(4096)
    if is_binary:
        kind = mimetypes.guess_type(path)[0] or path.suffix or "unknown kind"
        raise UserError(f"{path} is a binary file ({kind}), not a config. Give a YAML file or a name such as `custom`.")


def _is_torch_archive(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith("/data.pkl") for name in archive.namelist())
    return False


def _override_layers(overrides: Overrides) -> list[Layer]:
    if isinstance(overrides, str):
        overrides = [overrides]
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    layers: list[Layer] = []
    replaced: set[str] = set()
    for key, value in pairs:
        layer = Layer("the overrides", anchor_paths(_nest({key: value}), Path.cwd()))
        # In `data.val.images=A data.val=B`, the images are meant for B.
        goes_first = key in SOURCE_KEYS and bool(_replaced_sources(layer) - replaced)
        layers.insert(0 if goes_first else len(layers), layer)
        replaced |= _replaced_sources(layer)
    return layers


def _replaced_sources(layer: Layer) -> set[str]:
    """Of `data.train` and `data.val`, those that get a new path, and so keep nothing of the old source."""
    data = layer.settings.get("data")
    given = {split: data[split] for split in ("train", "val") if isinstance(data, dict) and split in data}
    return {split for split, source in given.items() if not isinstance(source, dict) or "path" in source}


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key:
        raise UserError(f"`{text}` is not an override. Write KEY=VALUE, such as train.steps=500.")
    # Anything else stays as typed, so that a path may hold `#` or `: `.
    is_yaml = value.startswith(("[", "{", "'", '"')) or value in ("", "null")
    return key, parse_yaml(value, key) if is_yaml else value


def _nest(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Turn dotted keys into sections."""
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        value = _nest(value) if isinstance(value, Mapping) else value
        *sections, name = str(key).split(".")
        entry = {name: value}
        for section in reversed(sections):
            entry = {section: entry}
        nested = _merge(nested, entry)
    return nested


def _merge(base: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in update.items():
        old = base.get(key)
        if key in ("train", "val") and isinstance(value, dict) and isinstance(old, str | list):
            old = _long_form(old)  # for `data.val.images=...` to add to
        if isinstance(old, dict) and value is None:
            continue  # a heading with nothing under it
        merged[key] = _merge(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return merged


def _long_form(source: Any) -> Any:
    if isinstance(source, list) and len(source) == 1:
        source = source[0]
    return {"path": source} if isinstance(source, str) else source


def _validate(layers: Sequence[Layer]) -> Config:
    settings: dict[str, Any] = {name: {} for name, field in Config.model_fields.items() if field.default_factory}
    for layer in layers:
        if isinstance(data := settings["data"], dict):
            settings["data"] = {key: value for key, value in data.items() if key not in _replaced_sources(layer)}
        settings = _merge(settings, layer.settings)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise UserError(_explain(error.errors(), layers)) from None


def _explain(errors: list[ErrorDetails], layers: Sequence[Layer]) -> str:
    error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    key, known = _dotted(error), list(_known_keys(Config))
    if not key:
        return f"{error['msg'].removeprefix('Value error, ')}."
    setters = (layer for layer in reversed(layers) if any(_overlap(key, other) for other in flatten(layer.settings)))
    origin = next(setters, layers[-1]).origin
    if error["type"] == "extra_forbidden":
        same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
        nearest = difflib.get_close_matches(key, same_name or known, n=1, cutoff=0)[0]
        return f"Unknown key `{key}` in {origin}. Did you mean `{nearest}`?"
    # A key with several forms fails once for each of them.
    reasons = dict.fromkeys(other["msg"].removeprefix("Input should be ") for other in errors if _dotted(other) == key)
    return f"`{key}` in {origin} can't be {error['input']!r:.80}. Expected: {'; or '.join(reasons)}."


def _dotted(error: ErrorDetails) -> str:
    """The error's key, without the list indices and union members that pydantic adds."""
    names = {name for key in _known_keys(Config) for name in key.split(".")}
    unknown = error["loc"][-1:] if error["type"] == "extra_forbidden" else ()
    return ".".join(str(part) for part in error["loc"] if part in names or part in unknown)


def _overlap(key: str, other: str) -> bool:
    return f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.")


def _known_keys(section: type[Section], prefix: str = "") -> Iterator[str]:
    listed = {"data.train": SourceConfig, "data.val": SourceConfig, "model.stages": StageConfig}
    for name, field in section.model_fields.items():
        yield (key := prefix + name)
        inner: Any = listed.get(key, field.annotation)
        if isinstance(inner, type) and issubclass(inner, Section):
            yield from _known_keys(inner, f"{key}.")
