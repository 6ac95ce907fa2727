"""Checks that an env, or a dataset file, keeps the promises that the library rests on."""
