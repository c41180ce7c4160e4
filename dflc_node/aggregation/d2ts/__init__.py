"""The default rule, dual-domain trust scoring with guests. docs/aggregation.md gives its formulas.

`evidence` measures a round's updates. The tests in `directions` and `discounts` judge them, and
`core` turns their scores into trust and weights. What the core leaves out goes to `guests`.
"""
