"""A gradient store: shards of unit rows, each with an index."""
