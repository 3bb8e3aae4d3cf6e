import pytest

from curemix.cli.terminal import for_command


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("Use penalty='ridge', or baseline=.", "Use --penalty ridge, or --baseline."),
        ("Give drop_missing=True", "Give --drop-missing"),
        ("dayfirst=True or dayfirst=False.", "--dayfirst or --monthfirst."),
        ("Give decimal=',' to read it", "Give --decimal ',' to read it"),
        (
            "the event's value, or give trust='size (mm)'.",
            "the event's value, or give --trust 'size (mm)'.",
        ),
        (
            "set rounding= to 'up', or use cm.bootstrap.",
            "set --rounding to 'up', or use --bootstrap 200.",
        ),
    ],
)
def test_arguments_become_options(python, command):
    assert for_command(python) == command


@pytest.mark.parametrize(
    "text",
    [
        "Column 'shape=' is",
        "I(tail=='a')",
        "Settings: penalty=0.3.",
        "row 3 has 'a shape= b'",
        "Give fixed=.",
        "drop_missing=False",
    ],
)
def test_other_text_stays(text):
    assert for_command(text) == text


def test_a_life_tables_values_are_not_taken_for_the_arms_of_a_design():
    assert for_command("Give values='qx'.") == "Give --life-table-values qx."
