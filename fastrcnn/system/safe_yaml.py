"""YAML within stated limits. Scalars stay the text that was typed, so that a class named `no` or `007` survives."""

from pathlib import Path

import yaml

from fastrcnn.errors import UserError

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 100_000  # as written, and again with every alias expanded

_CORE = "tag:yaml.org,2002:"
_PLAIN_TAGS = {
    _CORE + name for name in ("str", "int", "float", "bool", "null", "timestamp", "value", "merge", "seq", "map")
}


def read_yaml(path: Path | str) -> object:
    try:
        with Path(path).open("rb") as file:
            return parse_yaml(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def parse_yaml(text: str | bytes, source: str) -> object:
    """Dicts, lists, strings and None. `source` names the text in messages."""
    if len(text) > MAX_BYTES:
        raise UserError(f"{source} is over the limit of {MAX_BYTES >> 20} MiB for YAML. Is it the right file?")
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        return None if root is None else loader.build(root, depth=0)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise UserError(f"{source}, line {line}: {cause}. Correct the YAML there.") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two come from escapes such as "\Uffffffff"
        raise UserError(f"{source} is not YAML text: {str(error).splitlines()[0]}. Save it as UTF-8.") from error


def _refusal(problem: str, mark: yaml.Mark) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _check_limits(depth: int, values: int, mark: yaml.Mark) -> None:
    if depth > MAX_DEPTH:
        raise _refusal(f"the nesting is deeper than the limit of {MAX_DEPTH} levels", mark)
    if values > MAX_VALUES:
        raise _refusal(f"with aliases expanded there are more values than the limit of {MAX_VALUES:,}", mark)


class _Loader(yaml.SafeLoader):
    open_nodes = composed = built = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self.open_nodes += 1
        self.composed += 1
        _check_limits(self.open_nodes, self.composed, self.peek_event().start_mark)
        node = super().compose_node(parent, index)
        self.open_nodes -= 1
        return node

    def build(self, node: yaml.Node, depth: int) -> object:
        self.built += 1
        _check_limits(depth, self.built, node.start_mark)  # aliases can go deeper and wider than the text does
        if node.tag not in _PLAIN_TAGS:
            raise _refusal(f"the tag {node.tag} is not allowed", node.start_mark)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return None if node.tag == _CORE + "null" else node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _refusal("a key must be a plain name", key.start_mark)
            if key.value in own:
                raise _refusal(f"the key '{key.value}' is repeated", key.start_mark)
            own[key.value] = self.build(value, depth)
        merged = own.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise _refusal("'<<' can only merge mappings", node.start_mark)
            own = base | own
        return own
