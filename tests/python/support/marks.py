"""Marking some cases of a parametrised test as `slow`, which leaves them to `scripts/test all`."""

import pytest


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def slow_for(cases, *chosen):
    """All the cases, of which the chosen ones are slow."""
    assert set(chosen) <= set(cases)
    return [slow(case) if case in chosen else case for case in cases]


def quick_for(cases, *chosen):
    """All the cases, of which only the chosen ones are quick."""
    assert set(chosen) <= set(cases)
    return [case if case in chosen else slow(case) for case in cases]
