"""Chinese hate-speech quadruples: STATE-ToxiCN and CCL25 Task 10."""
