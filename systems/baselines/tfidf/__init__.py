"""Logistic regression on character n-grams. Needs no torch, and trains in seconds."""

from systems.baselines.tfidf.quadruples import TfidfQuadruples
from systems.baselines.tfidf.safety import TfidfGuard

SYSTEMS = (TfidfQuadruples, TfidfGuard)
