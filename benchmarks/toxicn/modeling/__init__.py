"""Training targets and decoding shared by quadruple systems."""
