"""Writes a program as CUDA C++: type aliases, the expression and an entry point.

Only types and the library's own constants enter the text. Users' names and literals never do.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from gpu_encodings.backends.gpu.cuda.compiler import CallingSource
from gpu_encodings.backends.gpu.cuda.headers import include
from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.core.dtypes import BOOL, F64, I128, TEXT
from gpu_encodings.encodings.registry import Access
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op
from gpu_encodings.plan.physical.programs import PROBES, REPEATS, WITH_ITEMS, Fault, Program
from gpu_encodings.plan.udfs.function import Function, passed_as

_CONNECTIVES = {"and": " & ", "or": " | "}
_LOOKUPS = ("gather", *PROBES, *REPEATS)
# Few kernels have these operations, so the others are spared reading their headers.
_RARE_HEADERS = {
    **dict.fromkeys(ops.EXACT_QUOTIENTS, "common/quotients.cuh"),
    **dict.fromkeys(ops.ELEMENTARY, "common/elementary.cuh"),
    **dict.fromkeys(("byte_count", "character_count", "slice", "strip"), "common/strings.cuh"),
    "hash": "common/hash_table.cuh",
    "scaled_remainder": "common/remainders.cuh",
}
_PHASE_REGISTERS = 80
_REPEATED_TESTS = 6
# For each row of a tile. With more, the driver would enlarge the stack of every thread on the GPU.
_MOST_FETCHED_BYTES = 24
# A longer expression is a function that each slot calls: 32 copies would take too long to compile.
_MOST_UNROLLED = 60
# Even where it cannot be taken, this branch stops the assembler from moving later loads up.
_PHASE_END = "if (!rows.any({})) return;"


class ReaderType(NamedTuple):
    reader: str
    test: str  # Compares its rows with a range.
    headers: frozenset[str]
    access: Access
    is_spilled: bool = False  # Whether much of its column is in host memory.


class Primitive(NamedTuple):
    name: str  # Of the kernel, as profilers show it.
    header: str
    template: str
    arguments: tuple[object, ...] = ()  # Of the template, after the threads and the program.
    includes: frozenset[str] = frozenset()  # The headers of readers among the arguments.
    reads_twice: bool = False  # See `load_once` in common/memory.cuh.


def assemble(
    primitive: Primitive, policy: Policy, program: Program | None, readers: Sequence[ReaderType]
) -> str:
    headers = {primitive.header, "common/entry.cuh", *primitive.includes}.union(
        *(each.headers for each in readers)
    )
    if program:
        headers |= {_RARE_HEADERS[op.kind] for op in program.ops if op.kind in _RARE_HEADERS}
        headers |= {"common/spilled_rows.cuh"} if _fetched(program, readers) else set()
    arguments = [policy.threads, *(["Program"] if program else []), *primitive.arguments]
    launch_bounds = filter(None, (policy.threads, policy.blocks_per_sm))
    # Functions that differ only in where they were written are the same code.
    functions = {each.symbol: each for each in program.functions} if program else {}
    lines = [
        *["#define GE_READS_TWICE"] * primitive.reads_twice,
        *map(include, sorted(headers | {"common/calls.cuh"} if functions else headers)),
        "",
        "namespace ge {",
        *map(_declaration, functions.values()),
        *(_Writer(program, readers).struct() if program else ()),
        f"using Kernel = {primitive.template}<{', '.join(map(str, arguments))}>;",
        "}",
        "",
        f"GE_ENTRY(ge::Kernel, ge_{primitive.name}, {', '.join(map(str, launch_bounds))})",
    ]
    text = "\n".join(lines) + "\n"
    return CallingSource(text, tuple(functions.values())) if functions else text


def _declaration(function: Function) -> str:
    _, parameters, result = function.signature
    types = f"{passed_as(result)}*", *(passed_as(dtype).name for dtype in parameters)
    return f'extern "C" __device__ u32 {function.symbol}({", ".join(types)});'


def _indent(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _members(name: str, members: Sequence[str]) -> list[str]:
    # An empty struct would take one byte, and the host packs whole words.
    return [f"struct {name} {{", *_indent(members or ["u64 unused;"]), "};"]


def _method(name: str, body: Iterable[str], more: str = "u32 keep, Sink sink") -> list[str]:
    template = f"template <class Rows{', class Sink' * ('Sink' in more)}>"
    signature = f"GE_INLINE void {name}(const Rows& rows, {more}) const {{"
    return [template, signature, *_indent(body), "}"]


def _is_long(needed: Sequence[Op]) -> bool:
    """A division of 128 bits is by itself hundreds of instructions."""
    divides = any(op.dtype is I128 and op.kind in ("quotient", "modulo") for op in needed)
    return divides or len(needed) > _MOST_UNROLLED


def _is_of_places(term: Op) -> bool:
    kinds = {op.kind for op in ops.ordered([term])}
    return "position" in kinds and kinds.isdisjoint(("read", "call", *_LOOKUPS))


def _fetched(program: Program, readers: Sequence[ReaderType]) -> list[Op]:
    """The reads that follow a sieve, and yet take whole tiles since those are in host memory."""
    if not (program.by_row and any(each.is_spilled for each in readers)):
        return []
    later = [term for term in ops.terms("and", [program.keep]) if term not in program.sieve]
    later += (fault.condition for fault in program.filter_faults + program.faults)
    reads = [
        op
        for op in ops.ordered([*later, *program.values, *program.masks])
        if op.kind == "read"
        and op.dtype is not TEXT
        and readers[program.sources.index(op.detail)].is_spilled
    ]
    sizes = accumulate(op.dtype.size for op in reads)
    return [op for op, size in zip(reads, sizes, strict=True) if size <= _MOST_FETCHED_BYTES]


def _constant(op: Op) -> str:
    if op.dtype is TEXT:
        return "Text()"
    if op.dtype is F64:
        return str(op.detail.hex())
    if op.dtype is I128:
        return f"i128(u128({(op.detail >> 64) % 2**64}ull) << 64 | {op.detail % 2**64}ull)"
    return f"{op.dtype}({int(op.detail)}{'ll' if op.detail < 2**63 else 'ull'})"


class _Writer:
    """Booleans that come from bitmaps stay as masks, 32 rows to an instruction. All else is
    computed slot by slot, in functions that the compiler unrolls."""

    def __init__(self, program: Program, readers: Sequence[ReaderType]) -> None:
        self.program, self.readers = program, readers
        self.number: dict[Op, int] = {}
        self.parameter = {op: number for number, op in enumerate(program.parameters)}
        self.input = {source: number for number, source in enumerate(program.sources)}
        self.bitwise: set[Op] = set()
        for op in program.ops:
            self._register(op)
        self.required = [op for op in ops.terms("and", [program.keep]) if op.kind == "within"]
        # The comparisons that an input's own encoding answers. Each reads the tile anew.
        tests = {op for op in program.ops if op.kind == "within" and op.args[0].kind == "read"}
        self.tests = tests if len(tests) <= len(program.sources) + _REPEATED_TESTS else set()
        self.possible: set[Op] = set()  # The tests that no longer need to be asked.
        self.held: set[Op] = set()
        self.lines: list[str] = []
        self.declared: set[str] = set()
        self.is_by_row = False  # Whether the lines so far are for listed rows.
        self.fetched = _fetched(program, readers)

    def struct(self) -> list[str]:
        program = self.program
        inputs, gathered, scratch = [], [], ["listing_scratch"] * program.by_row
        for source, number in self.input.items():
            if source.gathered:
                gathered.append(f"Reader{number} input{number};")
            else:
                inputs.append(f"Input<Reader{number}> input{number};")
                scratch.append(f"{self.readers[number].reader}::scratch")
        members, initializers = [], ["inputs(inputs)", "literals(literals)", "faults(faults)"]
        for op, number in self.parameter.items():
            if op.kind == "within":
                test, arguments = self._test(op, f"literals.argument{number}.value()")
                members.append(f"const {test} test{number};")
                initializers.append(f"test{number}({arguments})")
                scratch += [f"{test}::scratch"] if op in self.tests else []
        members.append("const bool pruned;  // No row of this span can pass the filter.")
        initializers.append(f"pruned(!({' && '.join(self._prospects()) or 'true'}))")
        literals = [
            f"Stored<{_argument_type(op)}> argument{n};" for op, n in self.parameter.items()
        ]
        # A second copy of the loop, for whole tiles, only pays where rows cost next to nothing.
        is_simple = program.is_light and all(op is TRUE for op in (program.keep, *program.masks))
        body = [
            *_members("Inputs", inputs),
            *_members("Literals", literals + gathered),
            "const Inputs& inputs;",
            "const Literals& literals;",
            "u8* const faults;",
            *members,
            f"static constexpr u32 scratch = warp_scratch<{', '.join(dict.fromkeys(scratch))}>;",
            f"static constexpr bool favours_whole_tiles = {str(is_simple).lower()};",
            "",
            "GE_INLINE Program(const Inputs& inputs, const Literals& literals, u8* faults,",
            "                  u32 lane)",
            f"    : {', '.join(initializers)} {{}}",
            "",
            *(self._in_two_phases() if program.by_row else _method("run", self._in_one_phase())),
        ]
        aliases = [f"using Reader{n} = {each.reader};" for n, each in enumerate(self.readers)]
        return [*aliases, "", "struct Program {", *_indent(body), "};", ""]

    def _test(self, op: Op, limits: str) -> tuple[str, str]:
        if op not in self.tests:
            return f"Within<{op.args[0].dtype}>", limits
        number = self.input[op.args[0].detail]
        return self.readers[number].test, f"inputs.input{number}.reader, {limits}, lane"

    def _prospects(self) -> Iterator[str]:
        """A span is skipped if its bounds rule out a comparison that the filter requires."""
        for op in self.required:
            yield f"test{self.parameter[op]}.possible()"
            if op in self.tests:
                source = f"inputs.input{self.input[op.args[0].detail]}"
                yield f"{source}.may_hold(literals.argument{self.parameter[op]}.value())"

    def _in_one_phase(self) -> list[str]:
        program = self.program
        if program.sieve:
            self._prune()
            self._sift(program.sieve)
        return self._finish()

    def _in_two_phases(self) -> list[str]:
        self._prune()
        pruning, self.lines = self.lines, []
        self._sift(self.program.sieve)
        # A function of its own, since a tile that it empties may still have to empty the queue.
        sift = _method("sift", self.lines, "u32& keep")
        run = _method("run", [*pruning, "sift(rows, keep);", *self._each_row()])
        tiles = (f", const Registers<{op.dtype}>& fetched{self.number[op]}" for op in self.fetched)
        self.lines, self.declared, self.held, self.is_by_row = [], set(), set(), True
        return [
            "mutable RowQueue queue;",
            "",
            *run,
            "",
            *sift,
            "",
            *_method("finish", self._finish(), f"u32 keep, Sink sink{''.join(tiles)}"),
        ]

    def _each_row(self) -> Iterator[str]:
        """Calls `finish` for the rows that have passed the sieve."""
        tiles = "".join(f", fetched{self.number[op]}" for op in self.fetched)
        body = f"[&](auto row, u32 live) GE_INLINE_LAMBDA {{ finish(row, live, sink{tiles}); }}"
        if not self.fetched:
            yield f"queue.add(rows, keep, {body});"
            return
        yield _PHASE_END.format("keep")
        for op in self.fetched:
            source = f"inputs.input{self.input[op.detail]}"
            fetch = f"fetch_tile<{op.dtype}>({source}.reader, {source}.first_tile, rows, keep)"
            yield f"const auto fetched{self.number[op]} = {fetch};"
        yield f"for_each_slot(rows, keep, {body});"

    def _prune(self) -> None:
        # A row that is to raise must be read, even in a span where no row can pass.
        if not self.program.filter_faults:
            self.lines.append("if (pruned) return;")
            self.possible.update(self.required)

    def _sift(self, terms: Sequence[Op]) -> None:
        """Comparisons go together. A join's test goes alone, to spare the next one its loads.

        So does a test of the rows' places, which goes first since it needs no load at all.
        """
        terms = sorted(terms, key=_is_of_places, reverse=True)
        for is_alone, run in groupby(terms, lambda t: t.kind in PROBES or _is_of_places(t)):
            own = list(run)
            for part in own if is_alone else self._parts(own):
                self.lines.append(f"keep &= {self._mask(part)};")
                self.lines.append(_PHASE_END.format("keep"))

    def _finish(self) -> list[str]:
        """All that follows the sieve: the checks, the rest of the filter, and the sink."""
        program = self.program
        if program.functions:
            self.lines.append("Calls calls{faults};")
        first = sum(function.statuses for function in program.functions)
        self._check(program.filter_faults, first)
        if program.keep is not TRUE:
            self.lines.append("if (pruned) return;")
            self.possible.update(self.required)
            self._sift([t for t in ops.terms("and", [program.keep]) if t not in program.sieve])
        self._hold_shared_conditions()
        self._check(program.faults, first + len(program.filter_faults))
        # Values first: their loads are then in flight while a bitmap is waited for and turned.
        self._function("values", program.values, "tuple({})", ", ")
        masks = ", ".join(self._mask(mask) for mask in program.masks)
        full = sum(1 << index for index, mask in enumerate(program.masks) if mask is TRUE)
        return [
            *self.lines,
            f"sink(keep, Masks<{len(program.masks)}, {full}, Rows::slots>{{{{{masks}}}}}, values);",
        ]

    def _parts(self, conjunction: Sequence[Op]) -> Iterator[Op]:
        """A wide condition goes a few columns at a time, so that their tiles fit in registers."""
        terms: list[Op] = []
        for term in [*conjunction, None]:
            if term is None or (terms and ops.registers([*terms, term]) > _PHASE_REGISTERS):
                part = terms[0] if len(terms) == 1 else ops.make("and", BOOL, *terms)
                self._register(part)
                yield part
                terms = []
            terms += [term] if term else []

    def _register(self, op: Op) -> None:
        self.number.setdefault(op, len(self.number))
        from_masks = op.kind in ("and", "or", "not") and self.bitwise.issuperset(op.args)
        if from_masks or (op.dtype is BOOL and op.kind in ("read", "constant")):
            self.bitwise.add(op)

    def _check(self, faults: Sequence[Fault], first: int) -> None:
        for number, fault in enumerate(faults, first):
            self.lines.append(f"if (keep & {self._mask(fault.condition)}) faults[{number}] = 1;")

    def _declare(self, name: str, declaration: str) -> str:
        if name not in self.declared:
            self.declared.add(name)
            self.lines.append(declaration)
        return name

    def _tile(self, op: Op) -> str:
        """Reads the tile of an input, or of a test on one, where it is first needed."""
        source = f"inputs.input{self.input[(op.args[0] if op in self.tests else op).detail]}"
        reader = f"test{self.parameter[op]}" if op in self.tests else f"{source}.reader"
        name = f"tile{self.number[op]}"
        if self.is_by_row and op in self.fetched:
            return self._declare(
                name, f"const auto {name} = rows.fetched(fetched{self.number[op]});"
            )
        return self._declare(name, f"const auto {name} = rows.read({reader}, {source}.first_tile);")

    def _mask(self, op: Op) -> str:
        name = f"mask{self.number[op]}"
        if op in self.bitwise:
            for each in ops.ordered([op]):
                self._bitwise(each)
        elif (
            name not in self.declared
            and len(parts := list(self._parts(ops.terms("and", [op])))) > 1
        ):
            for part in parts:
                self.lines.append(_PHASE_END.format(f"keep | {self._mask(part)}"))
            self._declare(name, f"const u32 {name} = {' & '.join(map(self._mask, parts))};")
        elif name not in self.declared:
            terms = op.args if op.kind == "and" else (op,)
            by_slot = [term for term in terms if term not in self.bitwise]
            self._function(f"holds{self.number[op]}", by_slot, "bool({})", " & ")
            masks = [self._mask(term) for term in terms if term in self.bitwise]
            masks.append(f"to_mask<Rows::slots>(lazy(holds{self.number[op]}))")
            self._declare(name, f"const u32 {name} = {' & '.join(masks)};")
        return name

    def _bitwise(self, op: Op) -> None:
        args = [f"mask{self.number[arg]}" for arg in op.args]
        if op.kind == "read":
            text = f"to_mask<Rows::slots>({self._tile(op)})"
        elif op.kind == "constant":
            text = "~0u" if op.detail else "0u"
        else:
            text = f"~{args[0]}" if op.kind == "not" else _CONNECTIVES[op.kind].join(args)
        self._declare(f"mask{self.number[op]}", f"const u32 mask{self.number[op]} = {text};")

    def _is_leaf(self, op: Op) -> bool:
        return op in self.bitwise or op in self.held or op in self.tests

    def _needed(self, results: Sequence[Op]) -> list[Op]:
        return ops.ordered(results, self._is_leaf)

    def _hold(self, op: Op) -> None:
        name = f"held{self.number[op]}"
        self._write_function(f"to_{name}", [op], "{}", "")
        self.lines.append(f"const auto {name} = hold<Rows::slots>(lazy(to_{name}));")
        self.held.add(op)

    def _hold_shared_conditions(self) -> None:
        """A condition that both values and masks use is kept as one mask, not as 32 booleans."""
        for_values, for_masks = self._needed(self.program.values), self._needed(self.program.masks)
        if len(for_values) <= _MOST_UNROLLED:
            for op in for_values:
                if (
                    op.kind in ("within", "less", "equal")
                    and op in for_masks
                    and op not in self.held
                ):
                    self._hold(op)

    def _hold_early_results(self, results: Sequence[Op]) -> None:
        """An expression over more tiles than registers hold is computed in phases. Each leaves its
        results for all 32 slots, and frees its tiles."""
        needed = self._needed(results)
        costs = [
            ops.registers([op]) if op.kind == "read" or op in self.tests else 0 for op in needed
        ]
        if sum(costs) <= 2 * _PHASE_REGISTERS:
            return
        last_use = {arg: index for index, op in enumerate(needed) for arg in op.args}
        last_use |= dict.fromkeys(results, len(needed))
        start = 0
        for index, cost in enumerate(costs):
            if cost and sum(costs[start:index]) + cost > _PHASE_REGISTERS:
                live = (op for op in needed[start:index] if last_use[op] >= index and op.args)
                for op in (op for op in live if op not in self.bitwise and op not in self.held):
                    self._hold(op)
                self.lines.append(_PHASE_END.format("keep"))
                start = index

    def _function(self, name: str, results: Sequence[Op], form: str, separator: str) -> None:
        if self.is_by_row:
            # A lookup waits for memory, so it is made once, whichever phases use it.
            for op in self._needed(results):
                if op.kind in _LOOKUPS and op not in self.held:
                    self._hold(op)
        else:
            self._hold_early_results(results)
        self._write_function(name, results, form, separator)

    def _write_function(self, name: str, results: Sequence[Op], form: str, separator: str) -> None:
        needed = self._needed(results)
        lines = {op: f"const {op.dtype} x{self.number[op]} = {self._scalar(op)};" for op in needed}
        returned = form.format(separator.join(f"x{self.number[op]}" for op in results))
        if _is_long(needed) and not self.is_by_row:
            given = [op for op in needed if op.kind == "read" or self._is_leaf(op)]
            declared = "".join(f", {op.dtype} x{self.number[op]}" for op in given)
            body = [lines.pop(op) for op in needed if op not in given]
            self._lambda(f"{name}_row", f"(int slot{declared}) GE_CALLED_LAMBDA", body, returned)
            returned = f"{name}_row(slot{''.join(f', x{self.number[op]}' for op in given)})"
        self._lambda(name, "(int slot) GE_INLINE_LAMBDA", lines.values(), returned)

    def _lambda(self, name: str, signature: str, body: Iterable[str], returned: str) -> None:
        self.lines.append(f"const auto {name} = [&]{signature} {{")
        self.lines += [*_indent([*body, f"return {returned};"]), "};"]

    def _scalar(self, op: Op) -> str:
        if op in self.bitwise:
            return f"Mask{{{self._mask(op)}}}[slot]"
        if op in self.held:
            return f"held{self.number[op]}[slot]"
        args = [f"x{self.number[arg]}" for arg in op.args]
        argument = f"literals.argument{self.parameter.get(op)}.value()"
        match op.kind:
            case "constant":
                return _constant(op)
            case "parameter":
                return argument
            case "read":
                return f"convert<{op.dtype}>({self._tile(op)}[slot])"
            case "within":
                test = f"test{self.parameter[op]}"
                passes = f"{self._tile(op)}[slot]" if op in self.tests else f"{test}({args[0]})"
                return passes if op in self.possible else f"{test}.possible() & {passes}"
            case "member" | "search" | "lookup" | "match":
                return f"{argument}.{op.kind}({args[0]})"
            case "first":
                key = ", ".join(args[1:])
                is_new = f"{argument}.insert_and_find(tuple({key})).inserted"
                return f"Mask{{keep}}[slot] && {args[0]} && {is_new}"
            case "position":
                return f"{op.dtype}(rows.position(slot) - {argument})"
            case kind if kind in PROBES:
                return f"{argument}.{kind}(Mask{{keep}}[slot] & {', '.join(args)})"
            case kind if kind in REPEATS:
                return f"{argument}.{kind}({', '.join(args)})"
            case "slice":
                return f"slice<{int(op.detail)}>({', '.join(args)})"
            case "strip":
                return "strip<{:d}, {:d}>({}, {})".format(*op.detail, *args)
            case "call":
                functions = self.program.functions
                first = sum(each.statuses for each in functions[: functions.index(op.detail)])
                live = "Mask{keep}[slot]" + ("" if op.args[0] is TRUE else f" & {args[0]}")
                return f"calls.run({', '.join([op.detail.symbol, str(first), live, *args[1:]])})"
            case "gather":
                return f"convert<{op.dtype}>(literals.input{self.input[op.detail]}.at({args[0]}))"
            case "cast":
                return f"convert<{op.dtype}>({args[0]})"
            case "and" | "or":
                return _CONNECTIVES[op.kind].join(args)
            case "not":
                return f"!{args[0]}"
            case "choose":
                return "{} ? {} : {}".format(*args)
            case "float_bits":
                return f"bit_cast<i64>({args[0]})"
            case "flip_sign":
                return f"bit_cast<f64>(bit_cast<u64>({args[0]}) ^ 1ull << 63)"
            case "shift_right":
                return f"{args[0]} >> {op.detail}"
            case "low_bits":
                return f"{args[0]} & {2**op.detail - 1}ull"
        return f"{op.kind}({', '.join(args)})"


def table_type(key: Sequence[Op]) -> str:
    parts = ", ".join(op.dtype.name for op in key)
    return "WordTable" if ops.is_one_word(key) else f"TupleTable<{parts}>"


def _argument_type(op: Op) -> str:
    if op.kind == "parameter":
        return str(op.dtype)
    if op.kind == "position":
        return "u64"
    if op.kind in PROBES or op.kind in REPEATS:
        return str(op.detail.type)
    if op.kind in WITH_ITEMS:
        return f"Items<{op.dtype if op.kind == 'lookup' else op.args[0].dtype}>"
    if op.kind in ("match", "first"):
        return "Pattern" if op.kind == "match" else table_type(op.args[1:])
    return "TextRange" if op.args[0].dtype is TEXT else "Range"
