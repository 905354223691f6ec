"""A static walk through functions, and through the values and classes that they read.

Code is walked as one of two kinds. The host compiles *device code*, and rejects what it cannot
compile. An *extension* runs in Python during the compile, so it must be pure. What is reached only
through a value with a registered key is walked last, and there what cannot be read is *waived*.
"""

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..cache import keys
from . import bytecode, contents, purity, values, vouching
from .library import has_virtual_subclass
from .numba_rules import NumbaRules
from .provenance import MISSING
from .purity import VOUCH
from .values import Unprovable

# With one of these, `inspect` or Numba takes the signature or the code from somewhere else.
_REDIRECTS = "__wrapped__", "__numba__", "__text_signature__", "_partialmethod", "__partialmethod__"
_IMPURE = "is not known to be pure"
_TOO_LARGE = "too large to be checked for each kernel"


class Node(NamedTuple):
    """Something that has parts of its own in the key."""

    value: object
    is_extension: bool
    read_as: str
    reader: tuple[CodeType, str | None] | None
    """The code that led here, and the name that it used."""
    is_attribute: bool = False
    """Whether it is within the program's own class or object, which any extension may be given."""
    is_part: bool = False
    """Whether it is only one of the things that were read under that name."""

    def refused(self, predicate: str, fix: str = VOUCH) -> Unprovable:
        subject = f"something in {self.read_as}" if self.is_part else self.read_as
        return Unprovable(f"{subject} {predicate}", fix, self.place)

    @property
    def place(self) -> str:
        return bytecode.place(*self.reader) if self.reader else ""


class State(NamedTuple):
    """What a node held. The text can be compared within one process."""

    node: Node
    text: str
    referenced: Sequence[object] = ()
    """The text has the addresses of these, so they are kept alive."""


class Walk:
    def __init__(self, rules: NumbaRules, root: object = None) -> None:
        """Walk from the dispatcher `root`, if one is given."""
        self.rules = rules
        self.dispatchers: list[Any] = []
        self.functions: list[FunctionType] = []
        """All that are not the host's own, and those of the dispatchers."""
        self.classes: list[type] = []
        """Those that extensions use."""
        self.externs: list[Any] = []
        """Declarations and other things to link, as the host's rules gave them."""
        self.reached: dict[int, object] = {}
        """All that is not plain data, by its id."""
        self.attached: list[tuple[object, str]] = []
        """The attributes that extensions read of functions, types and enums, with their holders."""
        self.states: dict[tuple[int, bool], State] = {}
        self.registered_keys: set[str] = set()
        self.is_vouched = self.uses_nvmath = self.has_line_tables = False
        self.root = root
        self._parts: dict[str, str] = {}
        self._numbers: dict[int, int] = {}
        self._met: set[tuple[int, bool]] = set()
        self._pending: collections.deque[Node] = collections.deque()
        self._named: set[str] = set()
        """The attributes that extensions name."""
        self._attached: list[tuple[object, str]] = []
        self._examined = self._objects = 0
        self._vouched_for: list[Node] = []
        self._is_waiving = False
        self._seen_by_extensions: list[object] = []
        self._operands: list[tuple[CodeType, bool, list[object]]] = []
        """Each function's code, whether it is an extension, and the values that it starts from."""
        self._referenced: list[object] = []
        self._reading = Node(None, False, "", None)
        if root is not None:
            self.add("the function", root)

    @property
    def parts(self) -> dict[str, str]:
        """Named texts that are the same in every process."""
        number = self._numbers.__getitem__
        return {
            name: values.REFERENCE.sub(lambda match: f"#{number(int(match[1]))}", text)
            for name, text in self._parts.items()
        }

    def add(self, name: str, value: object, *, is_extension: bool = False) -> str:
        """Describe a value under this name, and all that it leads to."""
        self._objects = 0
        text = self._read(Node(value, is_extension, name, None))
        self._open_pending()
        return text

    def open_vouched(self) -> bool:
        """Read what can be read behind the values with registered keys. Say if there were any."""
        self._is_waiving, waiting, self._vouched_for = True, self._vouched_for, []
        for node in waiting:
            value = self.reached[id(node.value)] = node.value
            name = f"the code behind {node.read_as}"
            if vouching.is_subject(value):
                self._reading = node
                self._put(name, self._waived(self._encode_unvouched, value))
            else:  # the key stands for the object's data
                held = contents.attributes(value, self.rules.library.has_code)
                code = [item for _, item in held if callable(item)]
                behind = type(value), type(self.rules.extension_type(value)), *code
                self._read(Node(behind, True, name, node.reader))
        self._open_pending()
        return bool(waiting)

    def _waived(self, describe: Callable[[Any], str], value: object) -> str:
        try:
            return describe(value)
        except Unprovable:
            if not self._is_waiving:
                raise
        return self._waive(value)

    def _waive(self, value: object) -> str:
        wrapped = inspect.getattr_static(value, "__wrapped__", None)  # as under functools.cache
        inner = self._encode(wrapped) if isinstance(wrapped, FunctionType) else ""
        return f"waived {values.name_of(value)} {inner}"

    def finish(self) -> None:
        """Read all that is still waiting behind errors, and pass over further ones."""
        while self._pending:
            with contextlib.suppress(Exception):
                self._open_pending()

    def _open_pending(self) -> None:
        while self._pending or self._read_attachment():
            if self._pending:
                node = self._pending.popleft()
                key = id(node.value), node.is_extension
                try:
                    self._note_state(key, node, self._open)
                except Unprovable:
                    if not self._is_waiving:
                        raise
                    self._put(f"what {node.read_as} holds", self._waive(node.value))
                if self._is_waiving and (
                    vouching.is_scratch(node.value) or vouching.installed_identity(node.value)
                ):
                    del self.states[key]  # a walk that waives nothing would describe it in full

    def _note_state(self, key: tuple[int, bool], node: Node, read: Callable[[Node], str]) -> None:
        self._referenced = []
        self.states[key] = State(node, "unprovable")  # for a caller that goes on after the error
        self.states[key] = State(node, read(node), self._referenced)

    def _read_attachment(self) -> bool:
        """Read one that an extension names, if any is left."""
        if not self._named:
            return False
        inferable = () if self._examined else sorted(self.rules.live_types(), key=str)
        new = [*self.reached.values()][self._examined :]
        new += (each for each in inferable if id(each) not in self.reached)
        self._examined = len(self.reached)
        for value in new:
            self._attached += contents.attachments(value, self.rules.library)
        for index, (holder, name) in enumerate(self._attached):
            if name in self._named:
                self.attached.append(self._attached.pop(index))
                title = getattr(holder, "__qualname__", type(holder).__qualname__)
                held = holder, vars(holder)[name]
                node = Node(held, True, f"the attribute {name} of {title}", None)
                self._note_state((hash((id(holder), name)), True), node, self._read)
                return True
        return False

    def _put(self, name: str, text: str) -> str:
        self._parts[f"{name} ({len(self._parts)})" if name in self._parts else name] = text
        return text

    def _read(self, node: Node, *, is_only_searched: bool = False) -> str:
        self._reading = node
        is_seen = node.is_extension and bool(node.reader or node.is_attribute)
        is_seen = is_seen and not is_only_searched
        if is_seen:
            self._seen_by_extensions.append(node.value)
        encode = functools.partial(self._encode, is_ordered=is_seen, is_limited=node.is_extension)
        try:
            return self._put(node.read_as, self._waived(encode, node.value))
        except Unprovable as why:
            within = node._replace(is_part=isinstance(node.value, tuple | frozenset))
            raise within.refused(f"is {why.what}", why.fix) from None

    def _encode(self, value: object, *, is_ordered: bool = False, is_limited: bool = False) -> str:
        if is_limited and values.is_large(value):
            raise Unprovable(_TOO_LARGE, VOUCH)
        return values.encode(value, self._encode_object, is_ordered=is_ordered)

    def _reference(self, value: object) -> str:
        """Return a text that differs for two things which look alike."""
        self._referenced.append(value)
        self._numbers.setdefault(id(value), len(self._numbers))
        return f"\0{id(value)}\0"

    def _follow(self, value: object, *, is_extension: bool) -> str:
        if (id(value), is_extension) not in self._met:
            self._met.add((id(value), is_extension))
            node = self._reading._replace(value=value, is_extension=is_extension)
            self._pending.append(node._replace(is_part=value is not self._reading.value))
        return self._reference(value)

    def _encode_object(self, value: object) -> str:
        if value is MISSING:
            return "unset"
        return self._vouched(value) or self._waived(self._encode_unvouched, value)

    def _encode_unvouched(self, value: object) -> str:
        rules, is_extension = self.rules, self._reading.is_extension
        self.reached[id(value)] = value
        if rules.is_dispatcher(value):
            _add_once(self.dispatchers, value)
            if is_extension and rules.jitted(value, is_root=False).runs_on_the_cpu:
                self._encode(rules.jitted(value, is_root=False).function)
            return self._follow(value, is_extension=False)
        if (held := vouching.nvmath_contents(value)) is not None:
            self.is_vouched = self.uses_nvmath = True
            return f"nvmath {self._encode(held)}"
        if (held := rules.contents(value)) is not None:
            return f"<{self._encode(held)}>"
        if is_extension and (name := purity.name_if_pure(value)):
            return name
        if name := rules.library.name_of(value):
            # `purity.check` knows these only under their own names.
            used_as = self._reading.reader and self._reading.reader[1]
            is_checked = used_as in purity.BY_NAME and name == f"builtins.{used_as}"
            if is_extension and not (rules.is_pure(name) or is_checked):
                raise Unprovable("not known to be pure", VOUCH)
            return name
        if declared := rules.extern(value):
            if not self._is_waiving:  # the entry then keeps its files, which may be generated
                _add_once(self.externs, declared[0])
            return f"extern {self._reference(declared[0])} {self._encode(declared[1])}"
        if isinstance(value, ModuleType):
            raise Unprovable("a module used as a value", "Write out module.name where it is used")
        if hasattr(type(value), "__cuda_array_interface__"):
            raise Unprovable("a device array", "Pass it as an argument")
        if callable(value) and not self._has_own_effect(value) and rules.is_extended(value):
            # Its extensions run in its place. Numba puts its name into symbols.
            return f"{getattr(value, '__qualname__', '')} {self._reference(value)}"
        if not is_extension and isinstance(value, FunctionType):
            raise Unprovable("not a device function", "Decorate it with @cuda.jit")
        return self._follow(value, is_extension=is_extension)

    def _has_own_effect(self, value: object) -> bool:
        """Say whether a callable may be run, or be read as a constant."""
        library = self.rules.library
        is_code = isinstance(value, FunctionType | type)
        if self._reading.is_extension:
            return is_code or not library.has_module(type(value).__module__)
        return bool(values.data_class(value)) or contents.is_plain(type(value), library)

    def _vouched(self, value: object) -> str | None:
        """Return the value's registered key, and leave the value itself for `open_vouched`."""
        key = vouching.key_of(value)
        if key is None and vouching.has_keys() and not self._reading.is_extension:
            key = vouching.key_of(self.rules.extension_type(value))
        if key is not None:
            self.is_vouched = True
            self.registered_keys.add(key)
            node, place = self._reading._replace(value=value), (~id(value), True)
            if place not in self._met:
                self._met.add(place)
                self._vouched_for.append(node)
            if hasattr(value, "__name__"):  # Numba keeps what it has compiled for a function
                self.states[place] = State(node, key)
        return key

    def _open(self, node: Node) -> str:
        value, self._reading = node.value, node
        if self.rules.is_dispatcher(value):
            return keys.digest(*self._dispatcher(node))
        if isinstance(value, FunctionType):
            return keys.digest(*self._function(value, node))
        if isinstance(value, type):
            return keys.digest(*self._class(value, node))
        if self._is_waiving and vouching.is_scratch(value):
            return "scratch"
        self._objects += 1
        if self._objects > values.MOST_OBJECTS and not self._is_waiving:
            raise node.refused(f"is {_TOO_LARGE}", "Look the value up outside the extension")
        kind, library = type(value), self.rules.library
        if (held := contents.of_wrapper(value)) is None:
            if not contents.is_plain(kind, library):
                what = f"is an object of type {kind.__name__}"
                raise node.refused(_IMPURE if callable(value) else what)
            own = self.rules.members(kind, dict(contents.attributes(value, library.has_code)))
            held = kind, tuple(own.items())
        is_attribute = node.is_attribute or not library.is_pythons(kind)
        name = f"what {node.read_as} holds"
        return keys.digest(self._read(Node(held, True, name, node.reader, is_attribute)))

    def _dispatcher(self, node: Node) -> Iterator[str]:
        jitted = self.rules.jitted(node.value, is_root=node.value is self.root)
        function = jitted.function
        title = getattr(function, "__qualname__", repr(function))
        if not isinstance(function, FunctionType) or vars(function).keys() & _REDIRECTS:
            fix = "Put @cuda.jit on the function itself"
            raise Unprovable(f"{title} is not a plain function", fix, node.place)
        self.has_line_tables |= jitted.has_line_tables
        code = function.__code__
        for name, value in jitted.reads.items():
            text = self._read(Node(value, False, f"the {name} of {title}", (code, None)))
            if name != "signatures":  # the host adds them one at a time
                yield text
        yield bytecode.position(code) if jitted.has_line_tables else bytecode.place(code)
        yield from self._code(function, is_extension=False, itself=node.value)

    def _code(
        self, function: FunctionType, *, is_extension: bool, itself: object = MISSING
    ) -> Iterator[str]:
        """Describe a function's code and all that it reads. `itself` is its dispatcher."""
        code, title = function.__code__, function.__qualname__
        if opcode := bytecode.unknown_opcode(code):
            what = f"{title} uses {opcode}, an opcode that numba_lto does not know"
            raise Unprovable(what, "Write it another way", bytecode.place(code))
        self.functions.append(function)
        yield self._put(f"function {title}", f"{title} {function.__name__} {bytecode.digest(code)}")
        if is_extension:  # it may turn an array into text
            options = [item for item in np.get_printoptions().items() if item[1] is not None]
            yield self._put("NumPy's print options", repr(options))
            self._named.update(bytecode.attribute_names(code))
        its_own = {*bytecode.outer_variables_set(code)} if self._is_waiving else ()
        operands: list[object] = [function.__defaults__]
        self._operands.append((code, is_extension, operands))
        for reference, value in self.rules.reads(function):
            if reference.name in its_own:
                continue
            if value is MISSING and reference[1:] == (function.__name__, ()):
                value = itself  # one with a signature is compiled before its name is set
            operands.append(value)
            reader = code, reference.name
            module = bytecode.look_up(function, reference.name, is_global=reference.is_global)
            for attribute in reference.attributes:  # a template may decide what a module has
                self.reached[id(module)], module = module, getattr(module, attribute, None)
            node = Node(value, is_extension, f"{reference} in {title}", reader)
            name = (reference.name, *reference.attributes)[-1]
            is_set = is_extension and type(value) in (set, frozenset)
            if is_set and bytecode.is_only_searched(code, name):
                yield self._read(node._replace(value=frozenset(value)), is_only_searched=True)
            else:
                yield self._read(node)

    def _function(self, function: FunctionType, node: Node) -> Iterator[str]:
        code, title, is_extension = function.__code__, function.__qualname__, node.is_extension
        reader: tuple[CodeType, str | None] | None = code, None
        own: dict[str, object] = {"defaults": function.__defaults__}
        library, home = self.rules.library, function.__globals__.get("__name__")
        package = vouching.installed_identity(function) if self._is_waiving else None
        is_pythons = is_extension and library.is_pythons(function)
        if library.has_code(function) or is_pythons or package:
            name = f"{home}.{code.co_qualname}"
            if not (self._is_waiving or (not is_pythons and self.rules.is_pure(name))):
                raise node.refused(_IMPURE)
            yield self._put(f"function {title}", f"{name} {package}")
            cells = map(bytecode.contents, function.__closure__ or ())
            own["closure"] = tuple(map(self._with_module_by_name, cells))
            reader = node.reader
            if isinstance(inner := self.rules.device_code(function), FunctionType):
                own = {}
                yield self._put(f"the code of {title}", self._follow(inner, is_extension=False))
        else:
            if is_extension and not self._is_waiving:
                purity.check(function)
            yield from self._code(function, is_extension=is_extension)
            own["keyword defaults"] = tuple((function.__kwdefaults__ or {}).items())
            own["attributes"] = tuple(vars(function).items())
        for name, value in own.items():
            yield self._read(Node(value, is_extension, f"the {name} of {title}", reader))

    def _with_module_by_name(self, value: object) -> object:
        """Return the name in place of one of the host's modules, which its own code may hold."""
        name = value.__name__ if isinstance(value, ModuleType) else None
        return name if self.rules.library.has_module(name) else value

    def _class(self, cls: type, node: Node) -> Iterator[str]:
        library, title = self.rules.library, cls.__qualname__
        is_template = self.rules.is_template(cls)
        is_waivable = self._is_waiving and not is_template
        if is_waivable and (package := vouching.installed_identity(cls)):
            yield self._put(f"class {title}", f"{title} {package}")
            return
        if node.is_extension:
            self.classes.append(cls)
        if described := values.data_class(cls):
            yield self._read(node._replace(value=described, read_as=f"class {title}"))
            if not node.is_extension:
                return
        elif not cls.__flags__ & contents.HEAP_TYPE or library.is_pythons(cls):
            raise node.refused(_IMPURE)
        elif has_virtual_subclass(cls):
            raise Unprovable(f"{title} has virtual subclasses", VOUCH, node.place)
        else:
            head = title, cls.__name__, cls.__bases__, type(cls)
            yield self._read(Node(head, True, f"class {title}", node.reader))
        for name, member in self.rules.members(cls, contents.members(cls, library)).items():
            if not (purity.NOTES.fullmatch(name) or type(member).__name__.endswith("_descriptor")):
                # The key of a template is what it is for, and is not called.
                is_subject = name == "key" and is_template
                where = f"{title}.{name}", node.reader
                yield self._read(Node(member, not is_subject, *where, not is_template))


def _add_once(items: list[object], item: object) -> None:
    if not any(other is item for other in items):
        items.append(item)
