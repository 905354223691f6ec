"""Put a host back as it was at a hit, without what has been registered or replaced since."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any

from ...proof.freezing import meanwhile
from ...proof.numba_rules import Moment, NumbaRules
from ...proof.provenance import MISSING, UNKNOWN, Holder
from ...proof.registrations import Foreign


@contextlib.contextmanager
def rewound(
    rules: NumbaRules,
    moment: Moment,
    load: Callable[[], None],
    hidden: Collection[Foreign],
    stand_ins: Mapping[int, object],
) -> Iterator[None]:
    """Undo later settings and replacements, `load` the host, and hide these registrations.

    They come back after the host's own, where they would be if it had compiled at that moment.
    `stand_ins` has what to use in place of other registered functions, by their ids.
    """
    rules.config.reload_config()  # or the compile would, over the old settings
    places = {*moment.replaced, *rules.replacements()}
    with contextlib.ExitStack() as stack:
        for holder in rules.provenance.changed_namespaces():
            owner = holder.value if isinstance(holder.value, type | dict) else vars(holder.value)
            for key, then in _as_it_was(holder, moment).items():
                if holder.value is rules.config or holder.name_of(key) in places:
                    stack.enter_context(meanwhile(owner, key, then))
        load()
        tables = rules.provenance.changed_tables()
        selectors = [s for t in rules.registries.selector_tables().values() for s in t.items()]
        forget = functools.partial(_forget_choices, tables, [each for _, each in selectors])
        stack.callback(forget)
        late = {(id(each.registration.code), id(each.registration.subject)) for each in hidden}
        codes = {code for code, _ in late}
        for holder in tables:
            if isinstance(holder.value, dict):
                for key, then in _as_it_was(holder, moment, every=True).items():
                    item = holder.value.get(key, MISSING)
                    value = then if id(item) in codes else stand_ins.get(id(item), item)
                    stack.enter_context(meanwhile(holder.value, key, value))
            elif isinstance(holder.value, list) and "rewrite" in holder.name:
                stack.enter_context(_changed(holder.value, lambda c: id(c) not in codes and c))
        for subject, selector in selectors:
            change = functools.partial(_lowering, subject, hidden, stand_ins)
            stack.enter_context(_changed(selector.versions, change))
        typing = rules.target.typing_context
        for templates in *typing._functions.values(), *typing._attributes.values():
            stack.enter_context(_changed(templates, lambda t: id(type(t)) not in codes and t))
        subjects = {id(each.registration.subject): each.registration.subject for each in hidden}
        for subject in filter(callable, subjects.values()):
            stack.enter_context(_without_templates(typing, subject, late))
        forget()
        yield


def _as_it_was(holder: Holder, moment: Moment, *, every: bool = False) -> dict[object, object]:
    """Return the earlier values where they differ, or under `every` key that is foreign."""
    earlier = holder.originals | moment.changes.get(holder, {})
    known = ((key, then) for key, then in earlier.items() if then is not UNKNOWN)
    return {key: then for key, then in known if every or then is not holder.held.get(key, MISSING)}


def _lowering(
    subject: object,
    hidden: Collection[Foreign],
    stand_ins: Mapping[int, object],
    entry: tuple[object, object],
) -> object:
    signature, code = entry
    if id(code) in stand_ins:
        return signature, stand_ins[id(code)]
    late = (each.registration for each in hidden if each.registration.code is code)
    return not any((r.subject, r.signature) == (subject, signature) for r in late) and entry


@contextlib.contextmanager
def _changed(items: list[object], change: Callable[[Any], object]) -> Iterator[None]:
    """Put `change(item)` in each item's place. If that is False, the item comes back at the end."""
    pairs = [(change(item), item) for item in items]
    items[:] = [new for new, _ in pairs if new is not False]
    try:
        yield
    finally:
        originals = {id(new): old for new, old in pairs}
        items[:] = [originals.get(id(item), item) for item in items]
        items += [old for new, old in pairs if new is False]


@contextlib.contextmanager
def _without_templates(typing: Any, subject: object, late: set[tuple[int, int]]) -> Iterator[None]:
    typed_as = typing._lookup_global(subject)
    templates = list(getattr(typed_as, "templates", ()))

    def register() -> None:
        if typing._lookup_global(subject) is not None:
            typing._remove_global(subject)
        if templates:
            typing._insert_global(subject, typed_as.__class__(tuple(templates)))

    if not any((id(template), id(subject)) in late for template in templates):
        yield
        return
    try:
        with _changed(templates, lambda t: (id(t), id(subject)) not in late and t):
            register()
            yield
    finally:
        register()


def _forget_choices(tables: Iterable[Holder], selectors: Iterable[object]) -> None:
    for selector in selectors:
        vars(selector)["_cache"].clear()
    for table in tables:  # the table of a function under functools.singledispatch
        function = table.owner.held.get(table.key) if table.owner else None
        if isinstance(function, FunctionType) and hasattr(function, "_clear_cache"):
            function._clear_cache()
