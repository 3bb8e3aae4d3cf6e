import pytest

from curemix.display import for_command


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("Use penalty='ridge', or baseline=.", "Use --penalty ridge, or --baseline."),
        ("Give drop_missing=True", "Give --drop-missing"),
        ("dayfirst=True or dayfirst=False.", "--dayfirst or --monthfirst."),
        ("Give decimal=',' to read it", "Give --decimal ',' to read it"),
    ],
)
def test_arguments_become_options(python, command):
    assert for_command(python) == command


@pytest.mark.parametrize("text", ["Column 'shape=' is", "I(tail=='a')", "Settings: penalty=0.3."])
def test_other_text_stays(text):
    assert for_command(text) == text
