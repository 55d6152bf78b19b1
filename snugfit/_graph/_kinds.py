"""JAX's primitives by what they do to their operands. "take_chunk" and "put_chunk" are ours."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


COMPARISONS = _names("eq ne lt le gt ge")
TRANSCENDENTAL = _names(
    """acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e bessel_i1e
    cbrt cos cosh cospi digamma erf erf_inv erfc exp exp2 exp2m1 expm1 igamma igamma_grad_a igammac
    lgamma log log1p log2 log2p1 logistic polygamma pow regularized_incomplete_beta sin sinh sinpi
    tan tanh tanpi zeta"""
)
ELEMENTWISE = (
    COMPARISONS
    | TRANSCENDENTAL
    | _names(
        """abs add add_any and bitcast_convert_type ceil clamp clz complex conj convert_element_type
        copy div eq_to floor fma fmuladd imag integer_pow is_finite le_to lt_to max min mul mulhi
        name neg nextafter not one_minus_square or polynomial population_count real
        reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic
        shift_right_logical sign sqrt square stop_gradient sub threefry2x32 xor"""
    )
)
"""Their operands are scalars or have the result's rank, and axes of length 1 are broadcast."""

VIEWS = _names("broadcast_in_dim iota reshape squeeze stop_gradient take_chunk transpose")
"""They compute nothing, so each user gets its own and their results take no memory."""

MOVES = _names("concatenate dynamic_slice gather pad rev slice split stack tile unstack")
"""They copy elements from place to place."""

UPDATES = _names("dynamic_update_slice put_chunk")
SCATTERS = _names("scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub")
"""These and `UPDATES` write into their first operand, in place if nothing else needs it."""

REDUCTIONS = _names(
    "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor"
)
TOTALS = REDUCTIONS - {"argmax", "argmin"}
"""Their parts combine by the same operation, in any order."""

PRODUCTS = _names("conv_general_dilated dot_general")
COLLECTIVES = _names("all_gather all_to_all pmax pmin ppermute psum reduce_scatter")

FUSIBLE = ELEMENTWISE | VIEWS | MOVES
"""XLA computes these inside the loop of the operation that uses them, where there is only one."""
