"""From agreed updates to the next model, with the same bits on every machine.

Only these are used: matrix products of integers small enough to be exact; elementwise + - * /
and sqrt in a fixed order; comparisons; and correctly rounded sums. Nothing is ever subnormal, so
flush-to-zero changes nothing.
"""
