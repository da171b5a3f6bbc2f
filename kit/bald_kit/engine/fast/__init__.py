"""The fast engine. transformers' own model code runs on one packed row of tokens, with no padding.

`plan` cuts the prompts into chunks, `scheduler` turns a chunk into steps, and `runner` runs a step. `attention` and
`recurrent` are all that knows where one row ends and the next begins. A decoding row's keys and values are in `pages`
on a CPU and in `lanes` on a GPU. `linears` and `fusions` give some modules a quicker forward.
"""

# Raised whenever a change can move a rounding, so that no run is resumed with other arithmetic than it began with.
ARITHMETIC_VERSION = 3
