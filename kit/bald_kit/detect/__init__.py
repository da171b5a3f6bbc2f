"""For detector researchers: load a release, export the detector's view, score, run baselines and report."""
