"""Choosing the next config to try, and remembering those that were."""

SAMPLERS = ("cltune", "tpe", "random")
