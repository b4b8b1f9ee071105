"""The base of the public records: frozen, keyword-only dataclasses, without paying for `dataclasses`.

Importing that module and generating each class's methods would be a fifth of a small wheel's time. The functions
of `dataclasses` still take these records, since they get what they look for when they first ask.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_: bool) -> Callable[[type], type]:
        return lambda cls: cls


class _FromDataclass:
    """An attribute that is taken from a real dataclass with the same fields."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: "type[Record]") -> Any:
        import dataclasses
        import inspect

        if owner not in _twins:
            namespace = {"__annotations__": _types[owner], "__module__": owner.__module__, **_defaults[owner]}
            _twins[owner] = dataclasses.dataclass(frozen=True, kw_only=True)(type(owner.__name__, (), namespace))
        twin = _twins[owner]
        return inspect.signature(twin) if self._name == "__signature__" else getattr(twin, self._name)


_types: dict[type, dict[str, Any]] = {}
_defaults: dict[type, dict[str, Any]] = {}
_twins: dict[type, type] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    if not TYPE_CHECKING:
        __dataclass_fields__, __dataclass_params__, __signature__ = (_FromDataclass() for _ in range(3))

    def __init_subclass__(cls) -> None:
        _types[cls] = _types[cls.__mro__[1]] | cls.__annotations__
        _defaults[cls] = {name: getattr(cls, name) for name in _types[cls] if hasattr(cls, name)}

    def __init__(self, **values: Any) -> None:
        cls = type(self)
        values = _defaults[cls] | values
        if odd := values.keys() ^ _types[cls].keys():
            name = min(odd)
            raise TypeError(f"{cls.__name__}() {'has no field' if name in values else 'needs the field'} {name!r}")
        self.__dict__.update({name: values[name] for name in _types[cls]})
        self.__post_init__()

    def __post_init__(self) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object = None) -> NoReturn:
            from dataclasses import FrozenInstanceError

            raise FrozenInstanceError(f"cannot change the field {name!r}")

        __delattr__ = __setattr__


_types[Record], _defaults[Record] = {}, {}
SomeRecord = TypeVar("SomeRecord", bound=Record)


def replace(record: SomeRecord, **changes: Any) -> SomeRecord:
    return type(record)(**vars(record) | changes)
