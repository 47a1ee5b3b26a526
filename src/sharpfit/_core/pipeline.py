"""A Numba compiler pipeline that skips work whose result is never used.

By default Numba optimises every callee and emits its machine code, then links the callee into each
caller and does both again. It also repeats the overload resolution of every operator, and loads all
of its typing registries to read one cached function. This module overrides private Numba methods.
"""

import gc
import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from typing import Any

import llvmlite.binding as llvm
from numba.core import (
    codegen,
    compiler,
    ir,
    lowering,
    serialize,
    targetconfig,
    typed_passes,
    untyped_passes,
)
from numba.core.analysis import must_use_alloca
from numba.core.compiler_machinery import register_pass
from numba.core.runtime import _nrt_python  # type: ignore[attr-defined]
from numba.core.types.functions import BaseFunction

_ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"
# These optimise closures, comprehensions and array expressions, which `_nrt=False` code lacks.
_ALLOCATION_PASSES = (untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites)


class _Library(codegen.JITCodeLibrary):
    """The code of one function. Unless Python calls it, it stays unoptimised IR for its callers."""

    _is_entry_point = False

    def add_ir_module(self, ir_module: Any) -> None:
        if ir_module.name == "wrapper":
            self._is_entry_point = True
            # The wrapper only unboxes arguments, but is often longer than the function.
            for function in ir_module.functions:
                if function.name.startswith("_ZN7cpython"):
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        if ir_module.name != "cfunc_wrapper":
            super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout
        manager = llvm.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_simplify_cfg_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
        manager.add_refprune_pass()
        manager.run(ll_module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        if not self._is_entry_point:
            return
        # Reference counts can be pruned only between inlining and vectorisation.
        manager, builder = self._codegen._module_pass_manager(
            opt=0, loop_vectorize=False, cost="cheap"
        )
        manager.run(self._final_module, builder)
        # Level 3, unrolling and interleaving cost a fifth of the compile time for no faster fits.
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        options.loop_interleaving = options.loop_unrolling = options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        manager = builder.getModulePassManager()
        manager.add_refprune_pass()
        manager.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        if self._is_entry_point:
            super()._finalize_final_module()
            return
        # Numba stores a pointer in each function's environment variable, so that must exist.
        names = (variable.name for variable in self._final_module.global_variables)
        lines = [f'@"{it}" = common global ptr null' for it in names if _ENVIRONMENT_PREFIX in it]
        self._codegen._add_module(llvm.parse_assembly("\n".join(lines)))
        self._codegen._engine.finalize_object()
        self._finalize_dynamic_globals()
        self._finalized = True


class _LoadedLibrary(codegen.JITCodeLibrary):
    """Cached machine code. Its bitcode is parsed only if a new caller is compiled."""

    _bitcode: bytes

    @classmethod
    def _unserialize(cls, generator: Any, state: Any) -> Any:
        name, _, (machine_code, bitcode) = state
        library = cls(generator, name)
        library._bitcode = bitcode
        library.enable_object_caching()
        library._set_compiled_object(machine_code)
        library._finalize_final_module()
        return library

    def _get_module_for_linking(self) -> Any:
        return llvm.parse_bitcode(self._bitcode)

    def get_pointer_to_function(self, name: str) -> int:
        return self._codegen._engine.get_function_address(name)


@cache
def _register_runtime_symbols() -> None:
    """Unlike `rtsys.initialize`, skip compiling the runtime's IR, which cached code contains."""
    for name, address in _nrt_python.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def serialize_result(result: Any) -> bytes:
    """Pickle a compile result, without the environments that would import Numba's overloads."""
    *state, environments = result._reduce()
    environments = [it for it in environments if not it.globals["__name__"].startswith("numba.")]
    return serialize.dumps((*state, environments))


def deserialize_result(context: Any, payload: bytes) -> Any:
    """Load a compile result into the target `context`, without Numba's typing registries."""
    _register_runtime_symbols()
    with _replace_attribute(context.codegen(), "_library_class", _LoadedLibrary):
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))


_resolve_call = BaseFunction.get_call_type
_calls_by_flags: dict[Any, dict[Any, Any]] = {}
_calls_by_flags_id: dict[int, tuple[Any, dict[Any, Any]]] = {}


def _resolve_call_once(function: Any, context: Any, args: Any, kws: Any) -> Any:
    """Memoise `BaseFunction.get_call_type`, whose result also depends on the compiler's flags."""
    flags = targetconfig.ConfigStack.top_or_none()
    # Comparing flags by value is slow. The stored reference keeps their id from being reused.
    if id(flags) not in _calls_by_flags_id:
        _calls_by_flags_id[id(flags)] = flags, _calls_by_flags.setdefault(flags, {})
    calls = _calls_by_flags_id[id(flags)][1]
    key = (function, tuple(args), tuple(dict(kws).items()))
    if key not in calls:
        signature: Any = _resolve_call(function, context, args, kws)
        calls[key] = signature, function._impl_keys[signature.args]
    signature, implementation = calls[key]
    function._impl_keys[signature.args] = implementation
    return signature


@contextmanager
def _replace_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


class _Lower(lowering.Lower):
    """Without reference counts, arguments need no stack slots, and `del` needs no code."""

    def _find_singly_assigned_variable(self) -> None:
        super()._find_singly_assigned_variable()
        if self.context.enable_nrt:
            return
        assignments = {
            label: [statement.target.name for statement in block.find_insts(ir.Assign)]
            for label, block in self.blocks.items()
        }
        counts = Counter(chain.from_iterable(assignments.values()))
        names = {name for name in assignments[self.firstblk] if counts[name] == 1}
        self._singly_assigned_vars |= names - must_use_alloca(self.blocks)

    def delvar(self, name: str) -> None:
        if self.context.enable_nrt:
            super().delvar(name)


@register_pass(mutates_CFG=True, analysis_only=False)
class _NativeLowering(typed_passes.BaseNativeLowering):
    _name: Any = "sharpfit_native_lowering"
    lowering_class = _Lower


class Compiler(compiler.Compiler):
    """Numba holds its global lock throughout, so the replacements reach no other thread's code."""

    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        skipped = () if self.state.flags.nrt else _ALLOCATION_PASSES
        manager.passes = [
            (_NativeLowering if step is typed_passes.NativeLowering else step, description)
            for step, description in manager.passes
            if step not in skipped
        ]
        manager.finalize()
        return [manager]

    def compile_extra(self, func: Any) -> Any:
        with ExitStack() as stack:
            generator = self.state.targetctx.codegen()
            stack.enter_context(_replace_attribute(generator, "_library_class", _Library))
            stack.enter_context(
                _replace_attribute(BaseFunction, "get_call_type", _resolve_call_once)
            )
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            return super().compile_extra(func)
