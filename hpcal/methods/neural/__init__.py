"""npe, snpe, nle and nre: networks trained on simulated pairs. `rounds` is the method."""
