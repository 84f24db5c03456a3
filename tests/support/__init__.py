"""Fakes and generated models shared by the tests."""
