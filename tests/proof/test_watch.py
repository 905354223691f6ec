"""A watch reads the interpreter's memory, so each way to change an object is tried on it."""

import collections
import gc

import pytest

from numba_lto.proof.watch import Fields, Watch

CHANGES = {
    "instance": "thing.x = value",
    "new attribute": "setattr(thing, f'y{value}', 1)",
    "dictionary of an instance": "thing.__dict__ = {'x': value}",
    "class of an instance": "thing.__class__ = type('Other', (), {})",
    "class": "Thing.x = value",
    "global": "global g; g = value",
    "key": "table[0] = value",
    "update": "table.update({0: value})",
    "default": "defaults[value]",
    "order": "ordered.move_to_end(next(iter(ordered)))",
    "item": "items[0] = value",
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_is_noticed_also_once_python_has_specialised_it(change):
    names = {"Thing": type("Thing", (), {}), "table": {0: 0}, "items": [0]}
    names |= {"thing": names["Thing"](), "ordered": collections.OrderedDict(a=[], b=[])}
    names["defaults"] = collections.defaultdict(list)
    exec(f"def change(value): {CHANGES[change]}", names)
    containers = [names, *names.values(), vars(names["thing"])]
    containers += gc.get_referents(vars(names["Thing"]))
    watch = Watch()
    watch.add([(n, container) for n, container in enumerate(containers)])
    for value in range(1, 300):
        assert not list(watch.suspects())
        names["change"](value)
        assert list(watch.suspects())


@pytest.mark.parametrize("name", ["__code__", "__defaults__", "__kwdefaults__"])
def test_an_edited_function_is_found_until_it_is_restored(name):
    def example(a=1, *, b=2):
        pass

    functions = [lambda: None, lambda: None]
    fields = Fields.behind(example, "__code__", "__defaults__", "__kwdefaults__")
    fields.add(["first", "second"], functions)
    original = getattr(functions[1], name)
    setattr(functions[1], name, getattr(example, name))
    assert fields.changed() == fields.changed() == ["second"]
    setattr(functions[1], name, original)
    assert fields.changed() == []
