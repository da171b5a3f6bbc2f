"""The fast engine. transformers' own model code runs on one packed row of tokens, with no padding.

`plan` cuts the prompts into chunks, `scheduler` turns a chunk into steps, and `runner` runs a step. `attention` and
`recurrent` keep each row's past, and are all that knows where one row ends and the next begins.
"""
