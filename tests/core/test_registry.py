"""Config sections that name code by `_target_` or `kind`."""

from datetime import timedelta
from fractions import Fraction

import pytest

from hybridcast.core.errors import UserError
from hybridcast.core.registry import Trust, Untrusted, instantiate

NESTED = {
    "_target_": "types.SimpleNamespace",
    "waits": [1, {"_target_": "datetime.timedelta", "minutes": 2}],
    "options": {"kind": "plain", "thirds": {"_target_": "fractions.Fraction", "denominator": 3, "_partial_": True}},
}


def built(section, *arguments, **defaults):
    with Trust({"things": [section]}).granted():
        return instantiate("things.0", section, {"fraction": "fractions:Fraction"}, *arguments, **defaults)


def test_sections_within_a_section_are_built_too():
    thing = built(NESTED)
    assert thing.waits == [1, timedelta(minutes=2)]
    assert thing.options["kind"] == "plain"
    assert thing.options["thirds"](2) == Fraction(2, 3)


def test_a_default_is_passed_only_where_the_code_names_it_and_the_section_does_not():
    assert built({"kind": "fraction"}, 1, denominator=4, other=1) == Fraction(1, 4)
    assert built({"kind": "fraction", "denominator": 5}, 1, denominator=4) == Fraction(1, 5)


def test_each_target_needs_trust_of_its_own():
    with pytest.raises(Untrusted, match=r"things\.0\.waits\.1\._target_=datetime\.timedelta"):
        Trust({"things": [NESTED | {"waits": []}]}).call(instantiate, "things.0", NESTED)
    assert Trust(stored=True).call(instantiate, "things.0", NESTED).waits[1] == timedelta(minutes=2)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("fractions.Fraction", r"things.0=fractions.Fraction names no code. Write it as \{_target_:module.name\}"),
        ({"target": "fractions.Fraction"}, "names no code"),
        ({"kind": "fracton"}, "Did you mean fraction"),
        ({"_target_": "fractions.Half"}, "things.0._target_=fractions.Half can't be imported"),
        ({"_target_": "math.pi"}, "neither a class nor a function"),
        ({"kind": "fraction", "numerater": 1}, "no key things.0.numerater for fraction. Did you mean numerator"),
        ({"kind": "fraction", "denominator": 0}, "things.0: fraction can't be built. ZeroDivisionError"),
    ],
)
def test_a_faulty_section_is_explained(section, message):
    with pytest.raises(UserError, match=message):
        built(section)
