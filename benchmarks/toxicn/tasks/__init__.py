"""The registered quadruple tasks."""
