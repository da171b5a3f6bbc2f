"""Everything that touches a language model. It knows nothing of recipes, labels or releases."""
