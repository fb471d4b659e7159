from tests.docs.settings_page import COMMAND, PAGE, current_page


def test_the_page_has_every_option_as_it_is_declared():
    assert PAGE.read_text() == current_page(), f"docs/settings.md is out of date. Run: {COMMAND}"
