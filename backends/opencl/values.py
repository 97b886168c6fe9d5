"""Defines floats in an OpenCL kernel, for the formulas that CpuAcc shares."""

from __future__ import annotations

from netwright.backends.opencl.language import Kernel, lane, literal, vector_type


class ClValue:
    """A named vector of `width` floats, which is a `formulas.Value`. Each operation adds a line to the kernel."""

    def __init__(self, kernel: Kernel, expression: str, width: int) -> None:
        self.kernel, self.width = kernel, width
        self.name = kernel.let(vector_type(width), expression)

    def __str__(self) -> str:
        return self.name

    def emit(self, template: str, *others: ClValue | float) -> ClValue:
        """Name the result of a C expression. `template` has {0} for this value, and {1} and so on for the `others`."""
        kind = vector_type(self.width)
        texts = [each.name if isinstance(each, ClValue) else f"({kind}){literal(each)}" for each in others]
        return ClValue(self.kernel, template.format(self.name, *texts), self.width)

    def __add__(self, other: ClValue | float, /) -> ClValue:
        return self.emit("{0} + {1}", other)

    def __sub__(self, other: ClValue | float, /) -> ClValue:
        return self.emit("{0} - {1}", other)

    def __mul__(self, other: ClValue | float, /) -> ClValue:
        return self.emit("{0} * {1}", other)

    def __truediv__(self, other: ClValue | float, /) -> ClValue:
        quotient = self.emit("{0} / {1}", other)
        return quotient._refined("fma(-{0}, {2}, {1}) / {2}", self, other)

    def __rtruediv__(self, other: float, /) -> ClValue:
        return self.filled(other) / self

    def __neg__(self) -> ClValue:
        return self.emit("-{0}")

    def __abs__(self) -> ClValue:
        return self.emit("fabs({0})")

    def filled(self, other: float, /) -> ClValue:
        return self.emit("{1}", other)

    def multiply_add(self, factor: ClValue | float, addend: ClValue | float, /) -> ClValue:
        return self.emit("{0} * {1} + {2}", factor, addend)

    def floor(self) -> ClValue:
        return self.emit("floor({0})")

    def ceil(self) -> ClValue:
        return self.emit("ceil({0})")

    def round_even(self) -> ClValue:
        return self.emit("rint({0})")

    def sqrt(self) -> ClValue:
        return self.emit("sqrt({0})")._refined("fma(-{0}, {0}, {1}) / ({0} + {0})", self)

    def log(self) -> ClValue:
        return self.emit("log({0})")

    def exp(self) -> ClValue:
        return self.emit("exp({0})")

    def expm1(self) -> ClValue:
        return self.emit("expm1({0})")

    def sin(self) -> ClValue:
        return self._periodic("sin")

    def cos(self) -> ClValue:
        return self._periodic("cos")

    def tan(self) -> ClValue:
        return self._periodic("tan")

    def maximum(self, other: ClValue | float, /) -> ClValue:
        return self._extreme("<", other)

    def minimum(self, other: ClValue | float, /) -> ClValue:
        return self._extreme(">", other)

    def if_below(self, limit: float, then: ClValue | float, otherwise: ClValue | float, /) -> ClValue:
        return self.emit("{0} < {1} ? {2} : {3}", limit, then, otherwise)

    def if_above(self, limit: float, then: ClValue | float, otherwise: ClValue | float, /) -> ClValue:
        return self.emit("{0} > {1} ? {2} : {3}", limit, then, otherwise)

    def _periodic(self, function: str) -> ClValue:
        """Call a function lane by lane, since in PoCL a huge lane spoils the tiny ones."""
        lanes = ", ".join(f"{function}({lane(self.name, n, self.width)})" for n in range(self.width))
        return self.emit(f"({vector_type(self.width)})({lanes})")

    def _refined(self, correction: str, *others: ClValue | float) -> ClValue:
        """Add a Newton step where the device rounds loosely, to keep exact results exact, as `floor(x / x)` needs."""
        if self.kernel.tuning.rounds_correctly:
            return self
        return self.emit("isnormal({1}) ? {0} + {1} : {0}", self.emit(correction, *others))

    def _extreme(self, loses: str, other: ClValue | float) -> ClValue:
        """Take `other` where this value `loses` the comparison, keeping a NaN, which `fmax` and `fmin` would drop."""
        or_nan = " | ({1} != {1})" * (isinstance(other, ClValue) or other != other)
        return self.emit(f"(({{0}} {loses} {{1}}){or_nan}) ? {{1}} : {{0}}", other)
